"""KV caches for the CPU: one table of keys and values, and for each query the tokens of it that it reads.

Nothing is copied when hypotheses change places or sentences finish, and a query touches only its own ancestors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import kernels
from fairseq_ext.backends.fused.attention import Encoded, Heads, beyond_window, hiding
from fairseq_ext.backends.fused.positions import RelativeBias

FIRST_CAPACITY = 40  # tokens for each row
NO_BIAS = np.zeros((1, 1, 1, 0), np.float32)


def as_table(keys_values: Tensor) -> np.ndarray:
    """Of float32, or of bfloat16 as the kernel takes it."""
    return (keys_values.view(torch.int16) if keys_values.dtype == torch.bfloat16 else keys_values.float()).numpy()


class Reads(NamedTuple):
    """Which tokens of a table each query reads. One plan serves every layer, and an axis of size 1 stands for all."""

    tokens: np.ndarray  # (R, Q, N)
    lengths: np.ndarray  # how many of those, (R, Q)
    bias: np.ndarray = NO_BIAS  # over the first of them, (R, H, Q, some)

    @staticmethod
    def of_sources(sources: np.ndarray, lengths: np.ndarray, width: int, queries: int) -> "Reads":
        """Row r's queries read source `sources[r]`, in a table that gives each source `width` tokens."""
        return Reads(sources[:, None, None] * width + np.arange(width), lengths[sources, None].repeat(queries, 1))

    def attend(self, queries: Tensor, table: np.ndarray, heads: Heads) -> Tensor:
        """(R Q, H, D) and (tokens, 2, G, D) -> (R Q, H D)."""
        mixed = kernels.empty(self.lengths.size, heads.queries * heads.width)
        kernel = kernels.attention.attention_for(heads.width, table.dtype).over(mixed.size * self.tokens.shape[2])
        is_float = queries.dtype == torch.float32
        kernel((queries if is_float else queries.float()).numpy(), table, *self, heads.scale, heads.cap, mixed)
        return torch.from_numpy(mixed) if is_float else torch.from_numpy(mixed).type(queries.dtype)


class IndexedKVCache:
    """A new token takes the place of one that no live hypothesis descends from, so the tables fit the CPU cache."""

    def __init__(self, like: Tensor, rows: int, heads: Sequence[Heads], relative: RelativeBias | None) -> None:
        """`heads` are each layer's."""
        self.heads, self.relative, self.dtype = heads, relative, like.dtype
        self.tables = [self._table(FIRST_CAPACITY * rows) for _ in heads]
        self.sliding_window = max(each.window for each in heads)
        self.ancestors = np.empty((rows, 1, 0), np.int64)  # (R, W, T)
        self.padding: np.ndarray | None = None  # a bias over the first ancestors, (R, some)

    def begin_with(self, prefix: list[Tensor]) -> None:
        self.ancestors = np.tile(self._claim(len(prefix[0])), (len(self.ancestors), 1, 1))
        for layer, keys_values in enumerate(prefix):
            self._store(layer, keys_values)

    def as_prefix(self) -> list[Tensor]:
        prefix = [torch.from_numpy(table[self.ancestors[0, 0]]) for table in self.tables]
        return [each.view(self.dtype) if each.dtype == torch.int16 else each for each in prefix]

    def append_sequence(self, length: int, padding: Tensor | None) -> None:
        rows, _, earlier = self.ancestors.shape
        self._append(length)
        if padding is not None:
            self.padding = np.pad(hiding(padding, torch.float32).numpy(), ((0, 0), (earlier, 0)))
        self._plan(np.tile(earlier + 1 + np.arange(length), (rows, 1)), length)

    def append_children(self, parents: Tensor) -> None:
        self.ancestors = self.ancestors[np.arange(len(self.ancestors))[:, None], parents.numpy()]
        self._append(1)
        self._plan(np.full(self.ancestors.shape[:2], self.ancestors.shape[2]), 1)

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        self._store(layer, keys_values)
        heads = self.heads[layer]
        return (self.near_reads if heads.window else self.reads).attend(queries, self.tables[layer], heads)

    def keep(self, rows: Tensor) -> None:
        self.ancestors = self.ancestors[rows.numpy()]
        self.padding = None if self.padding is None else self.padding[rows.numpy()]

    def _table(self, tokens: int) -> np.ndarray:
        return as_table(torch.empty(tokens, 2, self.heads[0].keys, self.heads[0].width, dtype=self.dtype))

    def _append(self, length: int) -> None:
        rows, width, _ = self.ancestors.shape
        new = self._claim(rows * width * length).reshape(rows, width, length)
        self.ancestors = np.concatenate([self.ancestors, new], axis=2)

    def _store(self, layer: int, keys_values: Tensor) -> None:
        self.tables[layer][self.new] = as_table(keys_values.type(self.dtype))

    def _plan(self, lengths: np.ndarray, newest: int) -> None:
        """For the `newest` last tokens as queries."""
        length = self.ancestors.shape[2]
        bias = NO_BIAS if self.padding is None else self.padding[:, None, None]
        if self.relative:
            bias = self.relative(torch.arange(length - newest, length), torch.arange(length)).float().numpy()[None]
        self.reads = self.near_reads = Reads(self.ancestors, lengths, bias)
        if 0 < self.sliding_window < length:
            padding = None if self.padding is None else torch.from_numpy(self.padding < 0)
            far = beyond_window(
                torch.arange(length - newest, length), torch.arange(length), self.sliding_window, padding
            )
            near = hiding(far, torch.float32).numpy()
            near[..., : bias.shape[3]] += bias
            self.near_reads = self.reads._replace(bias=near)

    def _claim(self, count: int) -> np.ndarray:
        capacity = len(self.tables[0])
        taken = np.zeros(capacity + count, bool)
        taken[self.ancestors] = True
        self.new = np.flatnonzero(~taken)[:count]
        if self.new[-1] >= capacity:
            for layer, old in enumerate(self.tables):
                self.tables[layer] = self._table(2 * capacity + count)
                self.tables[layer][:capacity] = old
        return self.new


class IndexedCrossKVCache:
    def __init__(self, encoded: Encoded, sources: Tensor) -> None:
        self.tables = [as_table(part.flatten(0, 1)) for part in encoded.keys_values]
        self.heads, self.sources, self.width = encoded.heads, sources.numpy(), encoded.padding.size(1)
        self.lengths = (encoded.padding == 0).sum(1).numpy()
        self.reads: Reads | None = None

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        count = queries.shape[0]
        if self.reads is None or self.reads.lengths.size != count:
            self.reads = Reads.of_sources(self.sources, self.lengths, self.width, count // len(self.sources))
        return self.reads.attend(queries, self.tables[layer], self.heads)

    def keep(self, rows: Tensor) -> None:
        self.sources, self.reads = self.sources[rows.numpy()], None
