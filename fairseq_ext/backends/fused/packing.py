"""Turns a model's linear modules into matmuls, packing each set of weights once."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.backends.fused.half import HalfLinear, half_pays
from fairseq_ext.backends.fused.linear import Linear
from fairseq_ext.backends.fused.quantised import PreviewedOutput, QuantisedLinear


class Packer:
    def __init__(self, *, int8: bool = False, consume: bool = False, rows: float = math.inf) -> None:
        """With `consume`, the modules give up their weights, so that no weight is in memory twice.

        `rows` is how many hypotheses a step has at most.
        """
        self.int8, self.consume, self.rows = int8, consume, rows
        self._packed: dict[tuple[Tensor, ...], Linear] = {}  # by the weights, whose hashes are their identities

    def linear(self, weight: Tensor, bias: Tensor | None, activation: str = "none") -> Linear:
        kind = QuantisedLinear if self.int8 else HalfLinear if half_pays(weight, self.rows) else Linear
        return kind(weight, bias, activation)

    def output(self, weight: Tensor, bias: Tensor | None, scale: float = 1) -> Linear:
        if self.int8:
            return PreviewedOutput(weight, bias, scale)
        return self.linear(weight if scale == 1 else weight * scale, bias)

    def joined(self, modules: Sequence[Any], activation: str = "none") -> Linear:
        """One matmul that gives the outputs of several `nn.Linear` side by side."""
        key = tuple(module.weight for module in modules)
        if key not in self._packed:
            self._packed[key] = self.linear(*_side_by_side(modules))
            self.release(key)
        return self._packed[key] if activation == "none" else self._packed[key].activated(activation)

    def release(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters if self.consume else ():
            parameter.data = parameter.new_full((), torch.nan).expand_as(parameter)


def _side_by_side(modules: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    if len(modules) == 1:
        return modules[0].weight, modules[0].bias
    bias = torch.cat([m.weight.new_zeros(len(m.weight)) if m.bias is None else m.bias for m in modules])
    return torch.cat([module.weight for module in modules]), bias if bias.any() else None
