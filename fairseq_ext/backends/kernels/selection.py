"""Each sentence's best continuations, in one pass over its hypotheses' scores."""

import math
from typing import Any

import numpy as np
from numba import prange

from fairseq_ext.backends.kernels.compiling import helper, kernel
from fairseq_ext.backends.kernels.vectors import LANES, has_above, load


@helper
def _offer(
    values: Any, row: int, offset: float, logarithmic: bool, parent: int, best: Any, tokens: Any, parents: Any
) -> None:
    """Sorts a row's scores into the `best`. NaN comes first."""
    vocab_size, start = values.shape[1], 0
    while start < vocab_size:
        least = best[-1] - offset if logarithmic else np.exp(best[-1] - offset)
        while start + LANES <= vocab_size and not has_above(load(values, (row, start), LANES), least):
            start += LANES
        for token in range(start, min(start + LANES, vocab_size)):
            value = values[row, token]
            if value <= least:
                continue
            score, place = (value if logarithmic else np.log(value)) + offset, len(best)
            while place and not (score <= best[place - 1] or math.isnan(best[place - 1])):
                place -= 1
                if place + 1 < len(best):
                    best[place + 1], tokens[place + 1], parents[place + 1] = best[place], tokens[place], parents[place]
            if place < len(best):
                best[place], tokens[place], parents[place] = score, token, parent
        start += LANES


@kernel("void(f4[:, ::1], f4[::1], i8[::1], b1, f4[:, ::1], i8[:, ::1], i8[:, ::1])")
def top(values: Any, offsets: Any, firsts: Any, logarithmic: bool, best: Any, tokens: Any, parents: Any) -> None:
    """Sentence s has the rows from `firsts[s]` to the next one's. Scores are offsets plus (log) values."""
    for sentence in prange(len(best)):
        for place in range(best.shape[1]):
            best[sentence, place], tokens[sentence, place], parents[sentence, place] = -math.inf, 0, 0
        first = firsts[sentence]
        for row in range(first, firsts[sentence + 1]):
            if offsets[row] != -math.inf:
                _offer(
                    values,
                    row,
                    offsets[row],
                    logarithmic,
                    row - first,
                    best[sentence],
                    tokens[sentence],
                    parents[sentence],
                )
