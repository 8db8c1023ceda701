"""Attention memories for the CPU: one table of keys and values, and for each query the rows that it reads.

Nothing is copied when hypotheses change places or sentences finish, and a query touches only its own
ancestors. The two products are a sampled matrix product and a weighted embedding bag, which are three
times as fast as batched products of this size.
"""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.backends.fused.attention import Encoded, Heads, attend, hiding, short_softmax
from fairseq_ext.backends.fused.positions import RelativeBias

FIRST_CAPACITY = 128  # tokens for each row
MANY_QUERIES = 16  # above this many for one source, copying its keys for a dense product pays

with warnings.catch_warnings():  # PyTorch says once that the format is in beta
    warnings.simplefilter("ignore")
    torch.ones(1, 1).to_sparse_csr()


class Reads:
    """Which tokens of a table each query reads. One plan serves every layer."""

    def __init__(self, tokens: Tensor, bias: Tensor | None, heads: Heads, table_tokens: int) -> None:
        """`tokens` is (queries, N), and `bias` broadcasts to (queries, H, N)."""
        queries, self.length = tokens.shape
        key_heads = torch.arange(heads.queries) // (heads.queries // heads.keys)
        self.rows = torch.add(key_heads[:, None], tokens[:, None], alpha=2 * heads.keys).view(-1)
        self.offsets = torch.arange(0, len(self.rows) + 1, self.length)
        self.bias = None if bias is None else bias.float().expand(queries, heads.queries, -1).reshape(-1, self.length)
        self.logits = torch.zeros(queries * heads.queries, self.length)
        shape = (len(self.logits), table_tokens * 2 * heads.keys)
        self.pattern = torch.sparse_csr_tensor(
            self.offsets, self.rows, self.logits.view(-1), shape, check_invariants=False
        )

    def attend(self, queries: Tensor, table: Tensor) -> Tensor:
        """(queries, H, D) and (tokens, 2, G, D) -> (queries, H D)."""
        groups, width = table.shape[2:]
        keys = table.view(-1, width)
        torch.sparse.sampled_addmm(self.pattern, queries.reshape(-1, width).float(), keys.T, beta=0, out=self.pattern)
        logits = self.pattern.values().view(-1, self.length)
        weights = short_softmax(logits if self.bias is None else logits + self.bias).view(-1)
        mixed = torch.embedding_bag(keys[groups:], self.rows, self.offsets, False, 0, False, weights, True)[0]
        return mixed.view(queries.shape[0], -1).to(queries.dtype)


class IndexedOwnMemory:
    def __init__(self, like: Tensor, layers: int, rows: int, heads: Heads, relative: RelativeBias | None) -> None:
        self.heads, self.relative = heads, relative
        self.tables = [torch.empty(0, 2, heads.keys, heads.width)] * layers
        self.ancestors = torch.empty(rows, 1, 0, dtype=torch.long)  # (R, W, T)
        self.padding: Tensor | None = None  # a bias over the first ancestors, (R, some)
        self.new = slice(0, 0)
        self.reads: Reads | None = None

    def begin_with(self, prefix: list[Tensor]) -> None:
        shared = self._claim(len(prefix[0]))
        self.ancestors = shared.expand(len(self.ancestors), 1, -1)
        for table, keys_values in zip(self.tables, prefix, strict=True):
            table[self.new] = keys_values

    def append_sequence(self, length: int, padding: Tensor | None) -> None:
        rows, _, earlier = self.ancestors.shape
        new = self._claim(rows * length).view(rows, 1, length)
        self.ancestors = torch.cat([self.ancestors, new], dim=2)
        if padding is not None:
            self.padding = F.pad(hiding(padding, torch.float32), (earlier, 0))
        keys = torch.arange(earlier + length)
        bias = self._bias(keys[earlier:])
        if length == 1:
            self._plan_reads(bias)
        else:
            future = hiding(keys > keys[earlier:, None], torch.float32)
            self.reads, self.bias = None, future if bias is None else bias + future

    def append_children(self, parents: Tensor) -> None:
        new = self._claim(parents.numel()).view(*parents.shape, 1)
        inherited = self.ancestors.gather(1, parents[:, :, None].expand(-1, -1, self.ancestors.size(2)))
        self.ancestors = torch.cat([inherited, new], dim=2)
        self._plan_reads(self._bias(torch.tensor([inherited.size(2)])))

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        table = self.tables[layer]
        table[self.new] = keys_values
        if self.reads:
            return self.reads.attend(queries, table)
        return attend(queries.float(), table[self.ancestors[:, 0]], self.bias).to(queries.dtype)

    def keep(self, rows: Tensor) -> None:
        self.ancestors = self.ancestors[rows]
        self.padding = None if self.padding is None else self.padding[rows]

    def _bias(self, positions: Tensor) -> Tensor | None:
        """For queries at these positions, in a shape that broadcasts to (R, H, Q, T)."""
        length = self.ancestors.size(2)
        if self.relative:
            return self.relative(positions, torch.arange(length))[None].float()
        return None if self.padding is None else F.pad(self.padding, (0, length - self.padding.size(1)))[:, None, None]

    def _plan_reads(self, bias: Tensor | None) -> None:
        rows, width, _ = self.ancestors.shape
        if bias is not None:
            bias = bias[:, :, 0].expand(rows, -1, -1).repeat_interleave(width, dim=0)
        self.reads = Reads(self.ancestors.flatten(0, 1), bias, self.heads, len(self.tables[0]))

    def _claim(self, count: int) -> Tensor:
        if self.new.stop + count > len(self.tables[0]):
            self._make_room(count)
        self.new = slice(self.new.stop, self.new.stop + count)
        return torch.arange(self.new.start, self.new.stop)

    def _make_room(self, count: int) -> None:
        """Move to new tables, leaving behind the tokens that no live hypothesis descends from."""
        order, self.ancestors = self.ancestors.unique(return_inverse=True)
        live = len(order)
        capacity = max(2 * (live + count), FIRST_CAPACITY * len(self.ancestors))
        for layer, old in enumerate(self.tables):
            self.tables[layer] = old.new_empty(capacity, *old.shape[1:])
            torch.index_select(old, 0, order, out=self.tables[layer][:live])
        self.new = slice(live, live)


class IndexedSourceMemory:
    def __init__(self, encoded: Encoded, sources: Tensor) -> None:
        self.tables = [part.flatten(0, 1).float() for part in encoded.keys_values]
        self.padding, self.sources = encoded.padding, sources
        self.reads: Reads | None = None

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        table = self.tables[layer]
        per_row, length = queries.shape[0] // self.sources.shape[0], self.padding.size(1)
        if per_row > MANY_QUERIES:
            keys_values = table.unflatten(0, (-1, length))[self.sources]
            bias = self.padding[self.sources, None, None].float()
            return attend(queries.float(), keys_values, bias).to(queries.dtype)
        if self.reads is None or self.reads.logits.shape[0] != queries.size(0) * queries.size(1):
            sources = self.sources.repeat_interleave(per_row)
            padding = self.padding[sources]
            length_used = int((padding == 0).sum(1).max())
            tokens = sources[:, None] * length + torch.arange(length_used)
            heads = Heads(queries.size(1), *table.shape[2:])
            self.reads = Reads(tokens, padding[:, None, :length_used], heads, len(table))
        return self.reads.attend(queries, table)

    def keep(self, rows: Tensor) -> None:
        self.sources, self.reads = self.sources[rows], None
