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

from fairseq_ext.backends.softmax import softmax

FEW_QUERIES = 32  # below this, two batched matmuls beat the CPU's flash attention


def without_cudnn(device: torch.device) -> AbstractContextManager[None]:
    """Recent GPUs prefer cuDNN's attention, which builds a plan for every shape, and a search has many."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


class Heads(NamedTuple):
    queries: int
    keys: int
    width: int
    scale: float  # of the logits

    def split(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """(tokens, (H + 2 G) D) -> queries (tokens, H, D), and keys and values (tokens, 2, G, D)."""
        parts = projected.view(projected.shape[0], -1, self.width)
        return parts[:, : self.queries], parts[:, self.queries :].view(-1, 2, self.keys, self.width)


class Encoded(NamedTuple):
    keys_values: list[Tensor]  # for each decoder layer, (sources, N, 2, G, D)
    padding: Tensor  # a bias, (sources, N)
    heads: Heads


class KVCache(Protocol):
    """Self-attention's keys and values. They are appended and never reordered."""

    def begin_with(self, prefix: list[Tensor]) -> None:
        """Start every row with the same tokens: for each layer, (tokens, 2, G, D)."""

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


def attend(queries: Tensor, keys_values: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """(R Q, H, D), (R, N, 2, G, D) in any layout, and a bias that broadcasts to (R, H, Q, N) -> (R Q, H D)."""
    keys, values = keys_values.permute(2, 0, 3, 1, 4).unbind()
    rows, groups = keys.shape[:2]
    tokens, heads, width = queries.shape
    queries = queries.view(rows, -1, heads, width).transpose(1, 2)
    if queries.is_cpu and tokens < FEW_QUERIES * rows and groups == heads:
        mixed = attention_weights((queries @ keys.mT).mul_(scale), bias) @ values
    elif groups < heads and not queries.is_cpu:
        # CUDA's kernel for masks may take no grouped queries, so a group's heads become more queries of one.
        share, length = heads // groups, queries.size(2)
        if bias is not None:  # the families with groups have no bias for each head
            bias = bias.unsqueeze(-3).expand(*bias.shape[:-2], share, length, -1).flatten(-3, -2)
        folded = queries.reshape(rows, groups, -1, width)
        mixed = F.scaled_dot_product_attention(folded, keys, values, bias, scale=scale).reshape(queries.shape)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, bias, scale=scale, enable_gqa=groups < heads)
    return mixed.transpose(1, 2).reshape(tokens, heads * width)


def attention_weights(logits: Tensor, bias: Tensor | None) -> Tensor:
    biased = logits if bias is None else logits + bias
    quick = softmax(biased)
    return biased.softmax(-1) if quick is None else quick


def hiding(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """The bias that hides the marked keys."""
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
