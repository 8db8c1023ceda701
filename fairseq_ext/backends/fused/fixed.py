"""A session whose tensors never move or change shape, so that its step can be a CUDA graph.

It borrows the state of ordinary sessions, one for each of its stacked members, takes some steps, and hands the
state back. Rows and slots that they lack are padding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends.fused.attention import Encoded
from fairseq_ext.backends.fused.backend import FusedSession
from fairseq_ext.backends.fused.layers import Stack
from fairseq_ext.backends.fused.masked import MaskedCrossKVCache, MaskedKVCache

FEWEST_SLOTS, SHORTEST_SOURCE = 128, 32


def bucket(size: int, least: int = 1) -> int:
    """A power of two, so that there are few graphs."""
    return max(least, 1 << (size - 1).bit_length())


class Shape(NamedTuple):
    rows: int  # of each member
    width: int
    slots: int
    source_length: int

    @staticmethod
    def of(sessions: Sequence[Any], rows: int, width: int, steps: int) -> "Shape":
        source = max(session.cross_cache.padding.size(1) if session.cross_cache else 0 for session in sessions)
        return Shape(
            rows, width, bucket(sessions[0].cache.used + steps * width, FEWEST_SLOTS), bucket(source, SHORTEST_SOURCE)
        )


class _FixedKVCache(MaskedKVCache):
    def __init__(self, like: MaskedKVCache, rows: int, shape: Shape) -> None:
        layers, _, _, groups, _, head = like.keys_values.shape
        self.keys_values = like.keys_values.new_zeros(layers, rows, 2, groups, shape.slots, head)
        self.ancestry = like.ancestry.new_zeros(rows, shape.width, shape.slots)
        self.scale, self.relative = like.scale, like.relative
        self.positions = like.positions.new_zeros(shape.slots)
        self.slots, self.new_positions = like.positions.new_zeros(2, shape.width)

    def append_children(self, parents: Tensor) -> None:
        self.slots += len(self.slots)
        self.new_positions += 1
        self.ancestry.copy_(self.inherited(parents))
        self._set_bias(self.ancestry, self.new_positions)


class FixedSession(FusedSession):
    cache: _FixedKVCache
    cross_cache: MaskedCrossKVCache | None

    def __init__(self, sessions: Sequence[Any], decoder: Stack, shape: Shape) -> None:
        """`decoder` is the sessions' decoders, stacked."""
        first, rows = sessions[0], len(sessions) * shape.rows
        self.shape, self.outputs = shape, [session.output for session in sessions]
        self.decoder, self.layers = decoder, decoder.layers[: len(first.layers)]
        self.attention_scale, self.position = first.attention_scale, first.position.new_zeros(rows, 1)
        self.cache, self.cross_cache = _FixedKVCache(first.cache, rows, shape), None
        if first.cross_cache:
            size = (rows, shape.source_length)
            blocks = [part.new_zeros(*size, *part.shape[2:]) for part in first.cross_cache.keys_values]
            encoded = Encoded(blocks, first.cross_cache.padding.new_zeros(size), first.cross_cache.heads)
            self.cross_cache = MaskedCrossKVCache(encoded, torch.arange(rows, device=self.position.device))

    def step_all(self, tokens: Tensor, parents: Tensor) -> list[Tensor]:
        """As `step`, with the logits of each member."""
        members = len(self.outputs)
        x = self.decoder.finish(self.advance(tokens.repeat(members, 1), parents.repeat(members, 1)))
        by_member = zip(self.outputs, x.chunk(members), strict=True)
        return [output(features).view(*tokens.shape, -1) for output, features in by_member]

    def borrow(self, sessions: Sequence[Any]) -> None:
        cache, first, source = self.cache, sessions[0].cache, self.cross_cache
        used = first.used
        torch.arange(used - self.shape.width, used, out=cache.slots)
        cache.new_positions.fill_(first.length - 1)
        cache.positions[:used] = first.positions[:used]
        cache.ancestry.fill_(-torch.inf)
        self.position.zero_()
        if source:
            source.padding.fill_(-torch.inf)[:, 0] = 0  # a row of padding must attend to something
        for rows, session in self._places(sessions):
            cache.keys_values[:, rows, ..., :used, :] = session.cache.keys_values[..., :used, :]
            cache.ancestry[rows, :, :used] = session.cache.ancestry[..., :used]
            self.position[rows] = session.position
            if source:
                length = session.cross_cache.padding.size(1)
                source.padding[rows, :length] = session.cross_cache.padding
                for block, part in zip(source.keys_values, session.cross_cache.keys_values, strict=True):
                    block[rows, :length] = part

    def hand_back(self, sessions: Sequence[Any], steps: int) -> None:
        for rows, session in self._places(sessions):
            lender = session.cache
            new = slice(lender.used, lender.used + steps * self.shape.width)
            lender.claim(new.stop - new.start)
            lender.keys_values[..., new, :] = self.cache.keys_values[:, rows, ..., new, :]
            lender.positions[new] = self.cache.positions[new]
            lender.ancestry = self.cache.ancestry[rows, :, : lender.ancestry.size(2)].clone()
            lender.length += steps
            session.position += steps

    def _places(self, sessions: Sequence[Any]) -> list[tuple[slice, Any]]:
        starts = range(0, len(self.position), self.shape.rows)
        return [(slice(start, start + len(s.position)), s) for start, s in zip(starts, sessions, strict=True)]
