"""A session whose tensors never move or change shape, so that its step can be a CUDA graph.

It borrows the state of an ordinary session, takes some steps, and hands the state back. Rows and slots that the
lender lacks are padding.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends.fused.attention import Encoded
from fairseq_ext.backends.fused.masked import MaskedCrossKVCache, MaskedKVCache
from fairseq_ext.backends.fused.stacking import StackedSession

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
    def of(lender: StackedSession, rows: int, width: int, steps: int) -> "Shape":
        source = lender.cross_cache.padding.size(1) if lender.cross_cache else 0
        slots = bucket(lender.cache.used + steps * width, FEWEST_SLOTS)
        return Shape(rows, width, slots, bucket(source, SHORTEST_SOURCE))

    def cache_bytes(self, lender: StackedSession) -> int:
        layers, _, _, groups, _, head = (cache := lender.cache.keys_values).shape
        tokens = self.slots + (self.source_length if lender.cross_cache else 0)
        return len(lender.outputs) * self.rows * tokens * layers * 2 * groups * head * cache.element_size()


class Scratch:
    """Memory for KV caches. A graph holds nothing between two loans, so all graphs use the same."""

    def __init__(self) -> None:
        self._buffers: dict[Any, Tensor] = {}

    def take(self, owner: Any, name: str, like: Tensor, size: Sequence[int]) -> Tensor:
        """Zeros, or what another graph left there."""
        key, count = (owner, name, like.dtype), math.prod(size)
        if key not in self._buffers or len(self._buffers[key]) < count:
            self._buffers[key] = like.new_zeros(bucket(count))  # so the outgrown ones add up to less than this
        return self._buffers[key][:count].view(size)


Allocator = Callable[[str, Tensor, Sequence[int]], Tensor]


class _FixedKVCache(MaskedKVCache):
    def __init__(self, like: MaskedKVCache, rows: int, shape: Shape, allocate: Allocator) -> None:
        layers, _, _, groups, _, head = like.keys_values.shape
        self.keys_values = allocate("self", like.keys_values, (layers, rows, 2, groups, shape.slots, head))
        self.ancestry = like.ancestry.new_zeros(rows, shape.width, shape.slots)
        self.heads, self.relative, self.sliding_window = like.heads, like.relative, like.sliding_window
        self.positions = like.positions.new_zeros(shape.slots)
        self.slots, self.new_positions = like.positions.new_zeros(2, shape.width)

    def append_children(self, parents: Tensor) -> None:
        self.slots += len(self.slots)
        self.new_positions += 1
        self.ancestry.copy_(self.inherited(parents))
        self._set_bias(self.ancestry, self.new_positions)


class FixedSession(StackedSession):
    cache: _FixedKVCache

    def __init__(self, like: StackedSession, shape: Shape, allocate: Allocator) -> None:
        rows = len(like.outputs) * shape.rows
        self.shape, self.outputs, self.decoder, self.layers = shape, like.outputs, like.decoder, like.layers
        self.attention_scale, self.position = like.attention_scale, like.position.new_zeros(rows, 1)
        self.cache, self.cross_cache = _FixedKVCache(like.cache, rows, shape, allocate), None
        if source := like.cross_cache:
            size, first = (rows, shape.source_length), source.keys_values[0]
            blocks = allocate("cross", first, (len(source.keys_values), *size, *first.shape[2:]))
            self.cross_cache = MaskedCrossKVCache(Encoded([*blocks], source.padding.new_zeros(size), source.heads))

    def borrow(self, lender: StackedSession) -> None:
        cache, theirs, used = self.cache, lender.cache, lender.cache.used
        torch.arange(used - self.shape.width, used, out=cache.slots)
        cache.new_positions.fill_(theirs.length - 1)
        cache.positions[:used] = theirs.positions[:used]
        self._fill(cache.keys_values[..., :used, :], theirs.keys_values[..., :used, :], dim=1)
        self._fill(cache.ancestry.fill_(-torch.inf)[..., :used], theirs.ancestry[..., :used])
        self._fill(self.position.zero_(), lender.position)
        if self.cross_cache and (source := lender.cross_cache):
            length = source.padding.size(1)
            self.cross_cache.padding.fill_(-torch.inf)[:, 0] = 0  # a row of padding must attend to something
            self._fill(self.cross_cache.padding[:, :length], source.padding)
            for block, part in zip(self.cross_cache.keys_values, source.keys_values, strict=True):
                self._fill(block[:, :length], part)

    def hand_back(self, lender: StackedSession, steps: int) -> None:
        cache, theirs, rows = self.cache, lender.cache, len(lender.position)
        new = slice(theirs.used, theirs.used + steps * self.shape.width)
        theirs.claim(new.stop - new.start)
        self._by_member(theirs.keys_values[..., new, :], 1).copy_(self._real(cache.keys_values[..., new, :], rows, 1))
        theirs.positions[new] = cache.positions[new]
        theirs.ancestry = self._real(cache.ancestry[..., : theirs.ancestry.size(2)], rows).clone().flatten(0, 1)
        theirs.length += steps
        lender.position += steps

    def _fill(self, own: Tensor, lent: Tensor, dim: int = 0) -> None:
        self._real(own, lent.size(dim), dim).copy_(self._by_member(lent, dim))

    def _real(self, own: Tensor, rows: int, dim: int = 0) -> Tensor:
        """Without the padding after each member's rows, of which all members have `rows`."""
        return self._by_member(own, dim).narrow(dim + 1, 0, rows // len(self.outputs))

    def _by_member(self, x: Tensor, dim: int) -> Tensor:
        return x.unflatten(dim, (len(self.outputs), -1))
