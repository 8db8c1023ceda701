"""Marks the candidates of a beam search that are not worth going on with."""

import math
from typing import Any

from numba import prange

from fairseq_ext.backends.kernels.compiling import kernel


@kernel("void(f4[:, :], i8[:, :], b1[:], f4[:], f4, f4, f4)")
def prune(
    totals: Any, tokens: Any, is_end: Any, best_finished: Any, normaliser: float, margin: float, finished_margin: float
) -> None:
    """Sets their totals to -inf. Each sentence's are sorted, and the ends among the first half will finish.

    `best_finished` is a total times the `normaliser` of its length, and is brought up to date.
    """
    for row in prange(len(totals)):
        least = -math.inf
        for place in range(totals.shape[1]):
            total = totals[row, place]
            if total < least or (total + finished_margin) * normaliser < best_finished[row]:
                totals[row, place] = -math.inf
            elif not is_end[tokens[row, place]]:  # an end sets no such bar: the others may still add a sentence
                least = max(least, total - margin)
            elif 2 * place < totals.shape[1]:
                best_finished[row] = max(best_finished[row], total * normaliser)
