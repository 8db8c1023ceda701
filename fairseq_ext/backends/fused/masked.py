"""KV caches with static shapes, for accelerators: dense blocks, and a mask of what to read.

Each token of each hypothesis takes the next free slot of its row, and the mask says which slots are a
hypothesis's ancestors. Attention reads a window of slots that grows in fixed strides, so consecutive
steps have the same shapes, and `attend` reads no tensor on the host.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from fairseq_ext.backends.fused.attention import Encoded, Heads, attend, beyond_window, hiding
from fairseq_ext.backends.fused.positions import RelativeBias

WINDOW_STRIDE = 32


class MaskedKVCache:
    def __init__(self, like: Tensor, rows: int, heads: Sequence[Heads], relative: RelativeBias | None) -> None:
        """`heads` are each layer's."""
        self.keys_values = like.new_zeros(len(heads), rows, 2, heads[0].keys, 0, heads[0].width)
        self.ancestry = like.new_zeros(rows, 1, 0)  # a bias, (R, W, window)
        self.heads, self.relative, self.sliding_window = heads, relative, max(each.window for each in heads)
        self.padding: Tensor | None = None  # marks the first tokens, (R, some); kept only for a sliding window
        self.positions = like.new_zeros(0, dtype=torch.long)  # of each slot's token
        self.used = self.length = 0

    def begin_with(self, prefix: list[Tensor]) -> None:
        self.append_sequence(len(prefix[0]), None)
        self.keys_values[..., : self.used, :] = torch.stack(prefix).movedim(1, 3)[:, None]

    def as_prefix(self) -> list[Tensor]:
        return [*self.keys_values[:, 0, :, :, : self.used].movedim(3, 1)]

    def append_sequence(self, length: int, padding: Tensor | None) -> None:
        self.claim(length)
        if padding is not None and self.sliding_window:
            self.padding = torch.nn.functional.pad(padding, (self.length, 0))
        self.ancestry[:, 0, self.slots] = 0 if padding is None else hiding(padding, self.ancestry.dtype)
        future = torch.arange(self.ancestry.size(2), device=self.slots.device) > self.slots[:, None]
        self._set_bias(self.ancestry + hiding(future, self.ancestry.dtype), self.slots - self.slots[0] + self.length)
        self.length += length
        self._slide()

    def append_children(self, parents: Tensor) -> None:
        self.claim(parents.size(1))
        self.ancestry = self.inherited(parents)
        self._set_bias(self.ancestry, torch.full_like(self.slots, self.length))
        self.length += 1
        self._slide()

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        window = self.keys_values[layer].movedim(3, 1)[:, : self.ancestry.size(2)]
        window.index_copy_(1, self.slots, keys_values.unflatten(0, (len(window), -1)))
        heads = self.heads[layer]
        return attend(queries, window, self.near_bias if heads.window else self.bias, heads)

    def keep(self, rows: Tensor) -> None:
        self.keys_values, self.ancestry = self.keys_values[:, rows], self.ancestry[rows]
        self.padding = None if self.padding is None else self.padding[rows]

    def join(self, others: Sequence["MaskedKVCache"]) -> None:
        """Their rows come after its own."""
        self.keys_values = torch.cat([each.keys_values for each in (self, *others)], 1)
        self.ancestry = torch.cat([each.ancestry for each in (self, *others)])
        if self.padding is not None:  # members may have prompts of their own
            self.padding = torch.cat([cast(Tensor, each.padding) for each in (self, *others)])

    def inherited(self, parents: Tensor) -> Tensor:
        """The ancestry of children that take the newest slots."""
        ancestry = self.ancestry.gather(1, parents[:, :, None].expand(-1, -1, self.ancestry.size(2)))
        return ancestry.scatter_(2, self.slots[None, :, None].expand(len(parents), -1, -1), 0)

    def _set_bias(self, visible: Tensor, positions: Tensor) -> None:
        self.bias = self.near_bias = visible[:, None]
        if self.relative or self.sliding_window:
            self.positions.index_copy_(0, self.slots, positions)
        if self.relative:
            self.bias = self.bias + self.relative(positions, self.positions)

    def _slide(self) -> None:
        if self.outgrows_window(0):
            far = beyond_window(self.positions[self.slots], self.positions, self.sliding_window, self.padding)
            self.near_bias = self.bias + hiding(far, self.bias.dtype)

    def outgrows_window(self, steps: int) -> bool:
        """Whether a sliding window hides anything after so many more steps."""
        return 0 < self.sliding_window < self.length + steps

    def claim(self, count: int) -> None:
        self.slots = torch.arange(self.used, self.used + count, device=self.ancestry.device)
        self.used += count
        window = -(-self.used // WINDOW_STRIDE) * WINDOW_STRIDE
        capacity = self.keys_values.size(4)
        if window > capacity:  # with zeros: hidden slots still enter the matmuls, and must not be NaN
            self.keys_values = torch.nn.functional.pad(self.keys_values, (0, 0, 0, max(window - capacity, capacity)))
        if window > self.ancestry.size(2):
            self.positions = torch.nn.functional.pad(self.positions, (0, window - len(self.positions)))
            self.ancestry = torch.nn.functional.pad(
                self.ancestry, (0, window - self.ancestry.size(2)), value=-torch.inf
            )


class MaskedCrossKVCache:
    def __init__(self, encoded: Encoded, sources: Tensor | None = None) -> None:
        self.keys_values, self.padding, self.heads = encoded
        if sources is not None:
            self.keep(sources)

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        return attend(queries, self.keys_values[layer], self.padding[:, None, None], self.heads)

    def keep(self, rows: Tensor) -> None:
        self.keys_values, self.padding = [part[rows] for part in self.keys_values], self.padding[rows]

    def join(self, others: Sequence["MaskedCrossKVCache"]) -> None:
        """Their rows come after its own."""
        layers = zip(*(each.keys_values for each in (self, *others)), strict=True)
        self.keys_values = list(map(torch.cat, layers))
        self.padding = torch.cat([each.padding for each in (self, *others)])
