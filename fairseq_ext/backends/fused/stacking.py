"""Runs decoders of one shape as one, in batched matmuls. Activations are (M · tokens, width), member by member."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.backends.fused.layers import Embedding, LayerNorm, Stack
from fairseq_ext.backends.fused.linear import Linear


class _StackedLinear:
    def __init__(self, parts: Sequence[Linear]) -> None:
        self.activate, self.weights = parts[0].activate, torch.stack([part.weight for part in parts]).mT
        self.biases = torch.stack([p.weight.new_zeros(len(p.weight)) if p.bias is None else p.bias for p in parts])

    def __call__(self, x: Tensor) -> Tensor:
        by_member = x.unflatten(0, (len(self.weights), -1))
        return self.activate(torch.baddbmm(self.biases[:, None], by_member, self.weights).flatten(0, 1))


class _StackedNorm:
    def __init__(self, parts: Sequence[LayerNorm]) -> None:
        self.eps = parts[0].eps
        self.weights, self.biases = (
            torch.stack([getattr(p, name) for p in parts])[:, None] for name in ("weight", "bias")
        )

    def __call__(self, x: Tensor) -> Tensor:
        by_member = torch.layer_norm(x, x.shape[1:], eps=self.eps).unflatten(0, (len(self.weights), -1))
        return torch.addcmul(self.biases, by_member, self.weights).flatten(0, 1)


class _StackedEmbedding:
    """The tables are too large to copy, and reading them is cheap."""

    def __init__(self, parts: Sequence[Embedding]) -> None:
        self.parts, self.table = parts, parts[0].table

    def __call__(self, tokens: Tensor, positions: Tensor) -> Tensor:
        shares = zip(self.parts, tokens.chunk(len(self.parts)), positions.chunk(len(self.parts)), strict=True)
        return torch.cat([part(*inputs) for part, *inputs in shares])


STACKED = {Linear: _StackedLinear, LayerNorm: _StackedNorm, Embedding: _StackedEmbedding}


def shape_of(part: Any) -> Any:
    """Equal for the decoders that can be stacked."""
    if type(part) is Linear and not part.packed:
        return part.weight.shape, part.activate
    if type(part) is LayerNorm:
        return part.weight.shape, part.eps
    if type(part) is Embedding:
        return part.table.size(1)
    if is_dataclass(part):
        return tuple(shape_of(getattr(part, item.name)) for item in fields(part))
    if isinstance(part, list | tuple):
        return tuple(map(shape_of, part))
    return part if isinstance(part, int | float | None) else id(part)


def stacked(decoders: Sequence[Stack]) -> Stack:
    return decoders[0] if len(decoders) == 1 else _stack(decoders)


def _stack(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if type(first) in STACKED:
        return STACKED[type(first)](parts)
    if is_dataclass(first) and not isinstance(first, type):
        return replace(first, **{item.name: _stack([getattr(p, item.name) for p in parts]) for item in fields(first)})
    return [_stack(alike) for alike in zip(*parts, strict=True)] if isinstance(first, list) else first
