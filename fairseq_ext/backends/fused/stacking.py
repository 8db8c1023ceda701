"""Runs decoders of one shape as one, in batched matmuls. Activations are (M · tokens, width), member by member."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.backends.fused.backend import FusedSession
from fairseq_ext.backends.fused.layers import Embedding, LayerNorm, Stack
from fairseq_ext.backends.fused.linear import Linear
from fairseq_ext.backends.fused.masked import MaskedCrossKVCache, MaskedKVCache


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


class StackedSession(FusedSession):
    """The sessions of one or more members, whose steps are taken together. Its rows go member by member."""

    cache: MaskedKVCache
    cross_cache: MaskedCrossKVCache | None

    def __init__(self, sessions: Sequence[Any], decoder: Stack) -> None:
        """It takes over their caches. `decoder` is their decoders, stacked."""
        first, self.outputs = sessions[0], [session.output for session in sessions]
        self.decoder, self.layers = decoder, decoder.layers[: len(first.layers)]
        self.attention_scale, self.position = first.attention_scale, first.position
        self.cache, self.cross_cache = first.cache, first.cross_cache
        if len(sessions) > 1:
            self.position = torch.cat([session.position for session in sessions])
            self.cache.join([session.cache for session in sessions[1:]])
            if self.cross_cache:
                self.cross_cache.join([session.cross_cache for session in sessions[1:]])

    def step_all(self, tokens: Tensor, parents: Tensor) -> list[Tensor]:
        """As `step`, with the logits of each member."""
        members = len(self.outputs)
        x = self.advance(*(each.expand(members, -1, -1).flatten(0, 1) for each in (tokens, parents)))
        by_member = zip(self.outputs, self.decoder.finish(x).chunk(members), strict=True)
        return [output(features).view(*tokens.shape, -1) for output, features in by_member]

    def keep(self, rows: Tensor) -> None:
        every = torch.arange(len(self.position), device=rows.device).view(len(self.outputs), -1)
        super().keep(every[:, rows].flatten())


class Stacker:
    """Keeps the stacked copies of decoders' weights."""

    def __init__(self) -> None:
        self._kinds: dict[int, int] = {}  # a number for each decoder, equal for those that stack
        self._shapes: dict[Any, int] = {}
        self._stacks: dict[tuple[int, ...], Stack] = {}

    def kind(self, session: Any) -> Any:
        """Equal for the sessions that can be joined. None for one that runs in another way."""
        if not isinstance(getattr(session, "cache", None), MaskedKVCache):
            return None
        if id(session.decoder) not in self._kinds:
            self._kinds[id(session.decoder)] = self._shapes.setdefault(shape_of(session.decoder), len(self._shapes))
        cache, source = session.cache, session.cross_cache and session.cross_cache.padding.shape
        return self._kinds[id(session.decoder)], cache.used, cache.keys_values.shape, source

    def join(self, sessions: Sequence[Any]) -> StackedSession:
        decoders = [session.decoder for session in sessions]
        if (key := tuple(map(id, decoders))) not in self._stacks:
            self._stacks[key] = decoders[0] if len(decoders) == 1 else _stack(decoders)
        return StackedSession(sessions, self._stacks[key])


def _stack(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if type(first) in STACKED:
        return STACKED[type(first)](parts)
    if is_dataclass(first) and not isinstance(first, type):
        return replace(first, **{item.name: _stack([getattr(p, item.name) for p in parts]) for item in fields(first)})
    return [_stack(alike) for alike in zip(*parts, strict=True)] if isinstance(first, list) else first
