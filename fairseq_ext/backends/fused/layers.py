"""The transformer's arithmetic, on activations of shape (tokens, width)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.backends import kernels
from fairseq_ext.backends.fused.attention import Heads, capped
from fairseq_ext.backends.fused.positions import RelativeBias, Rotary

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Attention:
    """Self-attention's `project` gives q, k and v; cross-attention's gives only q."""

    norm: Transform
    project: Transform
    output: Transform
    heads: Heads
    head_norm: Transform | None = None  # of each head of the queries and keys


@dataclass(frozen=True)
class FeedForward:
    norm: Transform
    expand: Transform
    contract: Transform
    gate: Transform | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return self.contract(self.expand(x).mul_(self.gate(x)) if self.gate else self.expand(x))


@dataclass(frozen=True)
class Normed:
    """Gemma normalises what each block adds."""

    matmul: Transform
    norm: Transform

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(self.matmul(x))


@dataclass(frozen=True)
class Capped:
    matmul: Transform
    cap: float

    def __call__(self, x: Tensor) -> Tensor:
        return capped(self.matmul(x), self.cap)


@dataclass(frozen=True)
class Layer:
    pre_norm: bool
    self_attention: Attention
    feed_forward: FeedForward
    cross_attention: Attention | None = None
    project_source: Transform | None = None  # the encoder's output -> cross-attention's keys and values

    def __call__(
        self,
        x: Tensor,
        attend_self: Callable[[Tensor, Tensor], Tensor],
        attend_source: Transform | None = None,
        source_scale: float = 1.0,
        rotate: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        attn, cross, block = self.self_attention, self.cross_attention, self.feed_forward
        projected = attn.project(self._enter(x, attn.norm))
        if rotate:
            queries_keys = projected.view(x.shape[0], -1, attn.heads.width)[:, : -attn.heads.keys]
            rotate(queries_keys.copy_(attn.head_norm(queries_keys)) if attn.head_norm else queries_keys)
        x = self._leave(x, attn.output(attend_self(*attn.heads.split(projected))), attn.norm)
        if cross and attend_source and source_scale:
            queries = cross.project(self._enter(x, cross.norm)).view(x.shape[0], cross.heads.queries, -1)
            added = cross.output(attend_source(queries))
            x = self._leave(x, added if source_scale == 1 else added.mul_(source_scale), cross.norm)
        elif cross and not self.pre_norm:
            x = cross.norm(x)
        return self._leave(x, block(self._enter(x, block.norm)), block.norm)

    def _enter(self, x: Tensor, norm: Transform) -> Tensor:
        return norm(x) if self.pre_norm else x

    def _leave(self, x: Tensor, added: Tensor, norm: Transform) -> Tensor:
        total = added.add_(x) if added.dtype == x.dtype else added + x  # a residual in float32 stays so
        return total if self.pre_norm else norm(total)


@dataclass(frozen=True)
class Embedding:
    table: Tensor
    scale: float = 1
    positions: Tensor | None = None  # row 0 is the first position
    norm: Transform | None = None

    def __call__(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """(R, Q) and positions that broadcast to it -> (R * Q, width)."""
        x = F.embedding(tokens, self.table).mul_(self.scale)
        if self.positions is not None:
            x += F.embedding(positions, self.positions)
        x = x.flatten(0, 1)
        return self.norm(x) if self.norm else x


@dataclass(frozen=True)
class Stack:
    embedding: Embedding
    layers: list[Layer]
    final_norm: Transform | None
    relative_bias: RelativeBias | None = None
    rotary: Rotary | None = None
    near_rotary: Rotary | None = None  # for the layers with a sliding window, if theirs differs

    def rotations(self, positions: Tensor) -> list[Callable[[Tensor], None] | None]:
        """One for each layer."""
        far, near = (
            each and each.at(positions, self.embedding.table.dtype) for each in (self.rotary, self.near_rotary)
        )
        return [near if near and layer.self_attention.heads.window else far for layer in self.layers]

    def finish(self, x: Tensor) -> Tensor:
        return self.final_norm(x) if self.final_norm else x


class LayerNorm:
    def __init__(self, module: torch.nn.LayerNorm) -> None:
        self.shape, self.weight, self.bias, self.eps = module.normalized_shape, module.weight, module.bias, module.eps

    def __call__(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, self.shape, self.weight, self.bias, self.eps)


@dataclass(frozen=True)
class RMSNorm:
    weight: Tensor
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        if kernels.can_take(x) and x.dtype == self.weight.dtype == torch.float32:
            rows = x.numpy()
            out = kernels.empty(*rows.shape)
            kernels.norms.rms_norm.over(out.size)(rows, self.weight.numpy(), self.eps, out)
            return torch.from_numpy(out)
        # In float16, the input may be a float32 residual.
        return torch.rms_norm(x, self.weight.shape, self.weight.to(x.dtype), self.eps).to(self.weight.dtype)


@dataclass(frozen=True)
class HeadNorm:
    """RMSNorm of each head, (tokens, heads, D)."""

    weights: Tensor  # (heads, D)
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return torch.rms_norm(x, self.weights.shape[1:], None, self.eps).mul_(self.weights)
