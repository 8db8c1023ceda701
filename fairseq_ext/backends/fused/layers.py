"""The transformer's arithmetic, on activations of shape (rows * queries, width).

Shapes: R rows, Q queries a row, N keys a row, H heads, D the width of a head.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.backends.fused.linear import Linear

Transform = Callable[[Tensor], Tensor]
FEW_QUERIES = 32  # below this, two batched products beat the CPU's flash attention


@dataclass(frozen=True)
class Attention:
    """Queries come already scaled. Self-attention's `project` gives q, k and v; cross-attention's only q."""

    norm: Transform
    project: Linear
    output: Linear
    heads: int
    head_width: int

    def split(self, x: Tensor, rows: int) -> Tensor:
        """(R * Q, parts * H * D) -> (parts, R, H, Q, D)."""
        return x.view(rows, len(x) // rows, -1, self.heads, self.head_width).permute(2, 0, 3, 1, 4)

    def attend(self, queries: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        """(R, H, Q, D), (2, R, H, N, D) and an additive mask that broadcasts to (R, H, Q, N)."""
        keys, values = keys_values.unbind()
        if queries.is_cpu and queries.size(2) < FEW_QUERIES:
            weights = queries @ keys.mT
            mixed = (weights if mask is None else weights.add_(mask)).softmax(-1) @ values
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, scale=1.0)
        return self.output(mixed.transpose(1, 2).reshape(-1, self.heads * self.head_width))


@dataclass(frozen=True)
class FeedForward:
    norm: Transform
    expand: Linear
    contract: Linear

    def __call__(self, x: Tensor) -> Tensor:
        return self.contract(self.expand(x))


@dataclass(frozen=True)
class Source:
    """What one layer's cross-attention reads."""

    keys_values: Tensor  # (2, R, H, N, D), once for each row: its hypotheses are the queries
    mask: Tensor | None
    scale: float


@dataclass(frozen=True)
class Layer:
    pre_norm: bool
    self_attention: Attention
    feed_forward: FeedForward
    cross_attention: Attention | None = None
    project_source: Linear | None = None  # the encoder's output -> cross-attention's keys and values

    def __call__(
        self,
        x: Tensor,
        rows: int,
        mask: Tensor | None,
        remember: Transform | None = None,
        source: Source | None = None,
    ) -> Tensor:
        """`remember` stores this step's keys and values and returns all that self-attention may see."""
        attention = self.self_attention
        parts = attention.split(attention.project(self._enter(x, attention.norm)), rows)
        keys_values = remember(parts[1:]) if remember else parts[1:]
        x = self._leave(x, attention.attend(parts[0], keys_values, mask), attention.norm)
        if self.cross_attention and source:
            x = self._read_source(x, rows, self.cross_attention, source)
        block = self.feed_forward
        return self._leave(x, block(self._enter(x, block.norm)), block.norm)

    def _read_source(self, x: Tensor, rows: int, attention: Attention, source: Source) -> Tensor:
        if source.scale == 0:
            return x if self.pre_norm else attention.norm(x)
        queries = attention.split(attention.project(self._enter(x, attention.norm)), rows)[0]
        added = attention.attend(queries, source.keys_values, source.mask)
        return self._leave(x, added if source.scale == 1 else added.mul_(source.scale), attention.norm)

    def _enter(self, x: Tensor, norm: Transform) -> Tensor:
        return norm(x) if self.pre_norm else x

    def _leave(self, x: Tensor, added: Tensor, norm: Transform) -> Tensor:
        return added.add_(x) if self.pre_norm else norm(added.add_(x))


@dataclass(frozen=True)
class Embedding:
    words: Tensor
    scale: float
    positions: Tensor | None  # row 0 is the first position
    norm: Transform | None

    def __call__(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """(R, Q) and positions that broadcast to it -> (R * Q, width)."""
        x = F.embedding(tokens, self.words).mul_(self.scale)
        if self.positions is not None:
            x += F.embedding(positions, self.positions)
        x = x.flatten(0, 1)
        return self.norm(x) if self.norm else x


@dataclass(frozen=True)
class Stack:
    embedding: Embedding
    layers: list[Layer]
    final_norm: Transform | None
    max_length: int

    def finish(self, x: Tensor) -> Tensor:
        return self.final_norm(x) if self.final_norm else x


def layer_norm(module: torch.nn.LayerNorm) -> Transform:
    shape, weight, bias, eps = module.normalized_shape, module.weight, module.bias, module.eps
    return lambda x: torch.layer_norm(x, shape, weight, bias, eps)


def additive_mask(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
