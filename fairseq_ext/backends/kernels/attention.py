"""Attention in which each query reads its own tokens of one table. Shapes are as in `fused.attention`."""

import functools
import math
from typing import Any

import numpy as np
from numba import prange

from fairseq_ext.backends.kernels.compiling import Kernel, helper, kernel
from fairseq_ext.backends.kernels.vectors import LANES, exp, filled, largest, load, maximum, store, total


@helper
def _to_weights(logits: Any, head: int, length: int) -> None:
    """A softmax without its division, in place, over a row with room for whole vectors."""
    peaks = filled(-math.inf, LANES)
    for place in range(0, length, LANES):
        peaks = maximum(peaks, load(logits, (head, place), LANES))
    peak = largest(peaks)
    for place in range(0, length, LANES):
        store(logits, (head, place), exp(load(logits, (head, place), LANES) - peak))


@functools.cache
def attention_for(width: int, table_type: np.dtype) -> Kernel:
    """A head is one vector, so there is a kernel for each width."""

    @kernel(f"void(f4[:, :, :], {table_type}[:, :, :, :], i8[:, :, :], i8[:, :], f4[:, :, :, :], f4, f4, f4[:, ::1])")
    def attend(
        queries: Any, table: Any, tokens: Any, lengths: Any, bias: Any, scale: float, cap: float, out: Any
    ) -> None:
        """Query q of row r reads `table[tokens[r, q, : lengths[r, q]]]`. An axis of size 1 stands for all."""
        heads, per_row = queries.shape[1], lengths.shape[1]
        share = heads // table.shape[2]
        for number in prange(len(queries)):
            row, query = divmod(np.int64(number), per_row)
            length, own = lengths[row, query], tokens[row, min(query, tokens.shape[1] - 1)]
            own_bias = bias[min(row, len(bias) - 1), :, min(query, bias.shape[2] - 1)]
            logits = np.empty((heads, length + LANES), np.float32)
            for head in range(heads):
                vector, group = load(queries, (number, head, 0), width) * scale, head // share
                for place in range(length):
                    logits[head, place] = total(vector * load(table, (own[place], 0, group, 0), width))
                for place in range(length if cap else 0):
                    logits[head, place] = cap * np.tanh(logits[head, place] / cap)
                for place in range(min(length, bias.shape[3])):
                    logits[head, place] += own_bias[min(head, bias.shape[1] - 1), place]
                store(logits, (head, length), filled(-math.inf, LANES))
            for head in range(heads):
                _to_weights(logits, head, length)
            for head in range(heads):
                # Summed in order, so that a batch's padding changes no bit. Rounding to int8 would magnify that.
                mixed, weights, group = filled(0, width), filled(0, 1), head // share
                for place in range(length):
                    mixed = mixed + load(table, (own[place], 1, group, 0), width) * logits[head, place]
                    weights = weights + logits[head, place]
                store(out, (number, head * width), mixed * (np.float32(1) / total(weights)))

    return attend
