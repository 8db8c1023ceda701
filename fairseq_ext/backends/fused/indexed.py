"""KV caches for the CPU: one table of keys and values, and for each query the rows that it reads.

Nothing is copied when hypotheses change places or sentences finish, and a query touches only its own
ancestors. Attention's two matmuls become a sampled matmul and a weighted embedding bag, which are three
times as fast as batched matmuls of this size.
"""

import functools
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.backends.fused.attention import Encoded, Heads, attend, attention_weights, hiding
from fairseq_ext.backends.fused.positions import RelativeBias

FIRST_CAPACITY = 40  # tokens for each row
MANY_QUERIES = 16  # above this many for one source, copying its keys for a dense matmul pays

with warnings.catch_warnings():  # PyTorch says once that the format is in beta
    warnings.simplefilter("ignore")
    torch.ones(1, 1).to_sparse_csr()


class Table:
    """One layer's keys and values, (tokens, 2, G, D), with the views of them that each step needs."""

    def __init__(self, tokens: Tensor) -> None:
        self.tokens, self.array = tokens, tokens.numpy()
        rows = tokens.view(-1, tokens.size(3))
        self.keys, self.values = rows.T, rows[tokens.size(2) :]


class Reads:
    """Which tokens of a table each query reads. One plan serves every layer."""

    def __init__(self, tokens: Tensor, bias: Tensor | None, heads: Heads, table: Table) -> None:
        """`tokens` is (queries, 1, N), and `bias` broadcasts to (queries, H, N)."""
        rows = torch.add(_key_heads(heads), tokens, alpha=2 * heads.keys)
        self.heads, self.bias, self.shape, self.rows = heads, bias, rows.shape, rows.view(-1)
        self.offsets = torch.arange(0, rows.numel() + 1, self.shape[2])
        size = (self.offsets.numel() - 1, table.keys.size(1))
        self.pattern = torch.sparse_csr_tensor(
            self.offsets, self.rows, torch.zeros(rows.numel()), size, check_invariants=False
        )

    def attend(self, queries: Tensor, table: Table) -> Tensor:
        """(queries, H, D) -> (queries, H D)."""
        flat = queries.reshape(-1, self.heads.width).float()
        torch.sparse.sampled_addmm(self.pattern, flat, table.keys, beta=0, alpha=self.heads.scale, out=self.pattern)
        weights = attention_weights(self.pattern.values().view(self.shape), self.bias).view(-1)
        mixed = torch.embedding_bag(table.values, self.rows, self.offsets, False, 0, False, weights, True)[0]
        return mixed.view(self.shape[0], -1).type(queries.dtype)


@functools.cache
def _key_heads(heads: Heads) -> Tensor:
    """The key head that each query head reads, (H, 1)."""
    return torch.arange(heads.queries)[:, None] // (heads.queries // heads.keys)


class IndexedKVCache:
    """A new token takes the place of one that no live hypothesis descends from, so the tables fit the CPU cache."""

    def __init__(self, like: Tensor, layers: int, rows: int, heads: Heads, relative: RelativeBias | None) -> None:
        self.heads, self.relative = heads, relative
        self.tables = [Table(torch.empty(FIRST_CAPACITY * rows, 2, heads.keys, heads.width)) for _ in range(layers)]
        self.ancestors = np.empty((rows, 1, 0), np.int64)  # (R, W, T)
        self.padding: Tensor | None = None  # a bias over the first ancestors, (R, some)
        self.reads: Reads | None = None

    def begin_with(self, prefix: list[Tensor]) -> None:
        self.ancestors = np.tile(self._claim(len(prefix[0])), (len(self.ancestors), 1, 1))
        for table, keys_values in zip(self.tables, prefix, strict=True):
            self._store(table, keys_values)

    def append_sequence(self, length: int, padding: Tensor | None) -> None:
        earlier = self.ancestors.shape[2]
        self._append(length)
        if padding is not None:
            self.padding = F.pad(hiding(padding, torch.float32), (earlier, 0))
        bias = self._bias(length)
        if length == 1:
            self._plan_reads(bias)
        else:
            keys = torch.arange(earlier + length)
            future = hiding(keys > keys[earlier:, None], torch.float32)
            self.reads, self.bias = None, future if bias is None else bias + future

    def append_children(self, parents: Tensor) -> None:
        self.ancestors = self.ancestors[np.arange(len(self.ancestors))[:, None], parents.numpy()]
        self._append(1)
        self._plan_reads(self._bias(1))

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        table = self.tables[layer]
        self._store(table, keys_values)
        if self.reads:
            return self.reads.attend(queries, table)
        visible = torch.from_numpy(table.array[self.ancestors[:, 0]])
        return attend(queries.float(), visible, self.bias, self.heads.scale).to(queries.dtype)

    def keep(self, rows: Tensor) -> None:
        self.ancestors = self.ancestors[rows.numpy()]
        self.padding = None if self.padding is None else self.padding[rows]

    def _append(self, length: int) -> None:
        rows, width, _ = self.ancestors.shape
        new = self._claim(rows * width * length).reshape(rows, width, length)
        self.ancestors = np.concatenate([self.ancestors, new], axis=2)

    def _store(self, table: Table, keys_values: Tensor) -> None:
        table.array[self.new] = keys_values.float().numpy()  # NumPy copies whole rows, and torch single numbers

    def _bias(self, newest: int) -> Tensor | None:
        """The bias for the `newest` last tokens as queries, in a shape that broadcasts to (R, H, Q, T)."""
        length = self.ancestors.shape[2]
        if self.relative:
            return self.relative(torch.arange(length - newest, length), torch.arange(length))[None].float()
        return None if self.padding is None else F.pad(self.padding, (0, length - self.padding.size(1)))[:, None, None]

    def _plan_reads(self, bias: Tensor | None) -> None:
        _, width, length = self.ancestors.shape
        if bias is not None:
            bias = bias[:, :, 0] if len(bias) == 1 else bias[:, :, 0].repeat_interleave(width, dim=0)
        self.reads = Reads(torch.from_numpy(self.ancestors.reshape(-1, 1, length)), bias, self.heads, self.tables[0])

    def _claim(self, count: int) -> np.ndarray:
        capacity = len(self.tables[0].array)
        taken = np.zeros(capacity + count, bool)
        taken[self.ancestors] = True
        self.new = np.flatnonzero(~taken)[:count]
        if self.new[-1] >= capacity:
            for layer, old in enumerate(self.tables):
                self.tables[layer] = Table(old.tokens.new_empty(2 * capacity + count, *old.tokens.shape[1:]))
                self.tables[layer].tokens[:capacity] = old.tokens
        return self.new


class IndexedCrossKVCache:
    def __init__(self, encoded: Encoded, sources: Tensor) -> None:
        self.tables = [Table(part.flatten(0, 1).float()) for part in encoded.keys_values]
        self.padding, self.heads, self.sources = encoded.padding.float(), encoded.heads, sources
        self.lengths = (self.padding == 0).sum(1)
        self.reads: Reads | None = None

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        table = self.tables[layer]
        if self.reads is None or self.reads.shape[0] != queries.shape[0]:
            per_row, length = queries.shape[0] // self.sources.shape[0], self.padding.size(1)
            if per_row > MANY_QUERIES:
                keys_values = table.tokens.unflatten(0, (-1, length))[self.sources]
                bias = self.padding[self.sources, None, None]
                return attend(queries.float(), keys_values, bias, self.heads.scale).to(queries.dtype)
            sources = self.sources.repeat_interleave(per_row)
            shortest, longest = map(int, self.lengths[self.sources].aminmax())
            padding = None if shortest == longest else self.padding[sources, None, :longest]
            self.reads = Reads(sources[:, None, None] * length + torch.arange(longest), padding, self.heads, table)
        return self.reads.attend(queries, table)

    def keep(self, rows: Tensor) -> None:
        self.sources, self.reads = self.sources[rows], None
