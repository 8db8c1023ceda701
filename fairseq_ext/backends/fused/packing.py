"""Turns a model's linear modules into products, each set of weights once."""

from collections.abc import Sequence
from typing import Any

import torch

from fairseq_ext.backends.fused.linear import Linear
from fairseq_ext.backends.fused.quantised import QuantisedLinear


class Packer:
    def __init__(self, *, int8: bool = False, consume: bool = False) -> None:
        """With `consume`, the modules give up their weights, so that memory holds each only once."""
        self.linear, self.consume = QuantisedLinear if int8 else Linear, consume
        self._packed: dict[tuple[Any, ...], Linear] = {}

    def joined(self, modules: Sequence[Any], first_scale: float = 1, activation: str = "none") -> Linear:
        """One product that gives the outputs of several `nn.Linear` side by side, the first one scaled."""
        key = (activation, *(id(module.weight) for module in modules))
        if key not in self._packed:
            self._packed[key] = self._join(modules, first_scale, activation)
            for module in modules if self.consume else ():
                module.weight.data = module.weight.new_full((), torch.nan).expand_as(module.weight)
        return self._packed[key]

    def _join(self, modules: Sequence[Any], first_scale: float, activation: str) -> Linear:
        if len(modules) == 1 and first_scale == 1:
            return self.linear(modules[0].weight, modules[0].bias, activation)
        weight = torch.cat([module.weight for module in modules])
        bias = torch.cat([m.weight.new_zeros(len(m.weight)) if m.bias is None else m.bias for m in modules])
        for tensor in (weight, bias):
            tensor[: len(modules[0].weight)] *= first_scale
        return self.linear(weight, bias if bias.any() else None, activation)
