"""Attention over whole sequences, and the interfaces of the decoder's KV caches.

Shapes: R rows, Q queries a row, N keys a row, H query heads, G key heads, D the width of a head.
A bias is added to the scaled attention logits: -inf hides a key.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def without_cudnn(device: torch.device) -> AbstractContextManager[None]:
    """Recent GPUs prefer cuDNN's attention, which builds a plan for every shape, and a search has many."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


class Heads(NamedTuple):
    queries: int
    keys: int
    width: int
    scale: float  # of the logits
    cap: float = 0  # they become cap · tanh(logits / cap), as in Gemma 2
    window: int = 0  # a query sees only so many tokens, itself included; 0 is all

    def split(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """(tokens, (H + 2 G) D) -> queries (tokens, H, D), and keys and values (tokens, 2, G, D)."""
        queries, rest = projected.view(projected.shape[0], -1, self.width).split_with_sizes(
            [self.queries, 2 * self.keys], 1
        )
        return queries, rest.view(-1, 2, self.keys, self.width)


class Encoded(NamedTuple):
    keys_values: list[Tensor]  # for each decoder layer, (sources, N, 2, G, D)
    padding: Tensor  # a bias, (sources, N)
    heads: Heads


class KVCache(Protocol):
    """Self-attention's keys and values. They are appended and never reordered."""

    def begin_with(self, prefix: list[Tensor]) -> None:
        """Start every row with the same tokens: for each layer, (tokens, 2, G, D)."""

    def as_prefix(self) -> list[Tensor]:
        """What its only row has read, for `begin_with`."""

    def append_sequence(self, length: int, padding: Tensor | None) -> None:
        """Make room for more tokens of each row's only hypothesis. `padding` (R, length) marks those to hide."""

    def append_children(self, parents: Tensor) -> None:
        """Make room for a child of each of `parents` (R, W)."""

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Store the new keys and values, and attend to each query's ancestors. -> (R Q, H D)."""

    def keep(self, rows: Tensor) -> None: ...


class CrossKVCache(Protocol):
    """Cross-attention's keys and values: once for each source, with the hypotheses as queries."""

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """(R Q, H, D) -> (R Q, H D)."""

    def keep(self, rows: Tensor) -> None: ...


def attend(queries: Tensor, keys_values: Tensor, bias: Tensor | None, like: Heads) -> Tensor:
    """(R Q, H, D), (R, N, 2, G, D) in any layout, and a bias that broadcasts to (R, H, Q, N) -> (R Q, H D)."""
    keys, values = keys_values.permute(2, 0, 3, 1, 4).unbind()
    rows, groups = keys.shape[:2]
    (tokens, heads, width), scale = queries.shape, like.scale
    queries = queries.view(rows, -1, heads, width).transpose(1, 2)
    if like.cap or (groups < heads and not queries.is_cpu):
        # CUDA's kernel for masks may take no grouped queries, so a group's heads become more queries of one.
        share, length = heads // groups, queries.size(2)
        if bias is not None:  # the families with groups have no bias for each head
            bias = bias.unsqueeze(-3).expand(*bias.shape[:-2], share, length, -1).flatten(-3, -2)
        folded = queries.reshape(rows, groups, -1, width)
        if like.cap:
            logits = capped((folded @ keys.mT).mul_(scale), like.cap)
            mixed = (logits if bias is None else logits + bias).softmax(-1) @ values
        else:
            mixed = F.scaled_dot_product_attention(folded, keys, values, bias, scale=scale)
        mixed = mixed.reshape(queries.shape)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, bias, scale=scale, enable_gqa=groups < heads)
    return mixed.transpose(1, 2).reshape(tokens, heads * width)


def capped(logits: Tensor, cap: float) -> Tensor:
    return logits.div_(cap).tanh_().mul_(cap)


def beyond_window(queries: Tensor, keys: Tensor, window: int, padding: Tensor | None = None) -> Tensor:
    """Which keys lie too far back, (R or 1, 1, Q, N). Both are places in a row, of which `padding` marks the first."""
    if padding is not None:
        skipped = padding.cumsum(1)
        queries, keys = (places - skipped[:, places.clamp(max=skipped.size(1) - 1)] for places in (queries, keys))
    return (queries[..., :, None] - keys[..., None, :] >= window).view(-1, 1, queries.size(-1), keys.size(-1))


def hiding(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """The bias that hides the marked keys."""
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
