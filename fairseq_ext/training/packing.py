"""Runs a language model on a batch as one sequence: the prompts' shared beginning once, then each row without padding.

Only attention sees the rows, so the matmuls compute no token twice. Shapes: N packed tokens, of which P are shared;
B rows of at most T tokens; K key heads, each with G query heads; D a head's width.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends.prefix import common_start
from fairseq_ext.text.layouts import Tokens

ATTENTION = "fairseq_ext_packed"


class Packing(NamedTuple):
    shared: int
    places: Tensor  # (B, T): each row's places in the sequence; past its end, its last one
    real: Tensor  # (N - P,): where in B × T the rows' tokens are


def continuation_states(
    decoder: Any, prompts: Sequence[Tokens], continuations: Sequence[Tokens], length: int, device: torch.device
) -> Tensor:
    """(B, length, width): the last layer's states from each prompt's last token on. Past a row's end, its last one."""
    from transformers import AttentionInterface

    shared = common_start([prompt[:-1] for prompt in prompts])
    rows = [prompt[len(shared) :] + own for prompt, own in zip(prompts, continuations, strict=True)]
    lengths = torch.tensor(list(map(len, rows)))[:, None]
    ends, steps = len(shared) + lengths.cumsum(0), torch.arange(int(lengths.max()))
    is_real = steps < lengths
    places = torch.minimum(ends - lengths + steps, ends - 1)
    positions = torch.cat([torch.arange(len(shared)), len(shared) + steps.expand_as(is_real)[is_real]])
    firsts = ends - 1 - torch.tensor(list(map(len, continuations)))[:, None]
    wanted = torch.minimum(firsts + torch.arange(length), ends - 1)

    AttentionInterface.register(ATTENTION, _attend)
    usual, decoder.config._attn_implementation = decoder.config._attn_implementation, ATTENTION
    try:
        states = decoder(
            input_ids=torch.tensor([[*shared, *itertools.chain(*rows)]], device=device),
            position_ids=positions[None].to(device),
            use_cache=False,
            packing=Packing(len(shared), places.to(device), is_real.flatten().nonzero()[:, 0].to(device)),
        ).last_hidden_state
    finally:
        decoder.config._attn_implementation = usual
    return _take(states[0], 0, wanted.to(device))


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packing: Packing, **options: Any
) -> tuple[Tensor, None]:
    """(1, heads, N, D) -> (1, N, heads, D), as transformers calls it."""
    shared, places, real = packing
    keys, values = key[0], value[0]
    queries = (query[0] * options["scaling"]).unflatten(0, (len(keys), -1)).transpose(1, 2)  # (K, N, G, D)
    prefix = keys[:, :shared], values[:, :shared]
    rows = _causal([_take(x, 1, places) for x in (queries, keys, values)], options["dropout"], prefix)
    output = rows.flatten(1, 2).index_select(1, real)
    if shared:
        own = _causal([x[:, None, :shared] for x in (queries, keys, values)], options["dropout"])
        output = torch.cat([own[:, 0], output], 1)
    return output.transpose(0, 1).flatten(1, 2)[None], None


def _causal(inputs: Sequence[Tensor], dropout: float, prefix: Sequence[Tensor] = ()) -> Tensor:
    """Queries (K, B, T, G, D) over their keys and values (K, B, T, D), and over the shared ones (K, P, D)."""
    queries, keys, values = inputs
    heads, rows, length, group, width = queries.shape
    future = queries.new_full((length, length), -math.inf).triu(1).repeat_interleave(group, 0)
    flat = queries.reshape(heads * rows, length * group, width)
    scores = torch.baddbmm(future, flat, keys.flatten(0, 1).mT).view(heads, -1, length)
    if prefix:
        scores = torch.cat([scores, flat.view(heads, -1, width) @ prefix[0].mT], 2)
    own, shared = torch.dropout(scores.softmax(2), dropout, True).split([length, scores.size(2) - length], 2)
    output = (own.reshape(heads * rows, -1, length) @ values.flatten(0, 1)).view(heads, -1, width)
    return (output.baddbmm(shared, prefix[1]) if prefix else output).view(queries.shape)


def _take(x: Tensor, dim: int, places: Tensor) -> Tensor:
    return x.index_select(dim, places.flatten()).unflatten(dim, places.shape)
