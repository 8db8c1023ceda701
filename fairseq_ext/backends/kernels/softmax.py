"""Passes over rows of logits, each of which stays in the CPU's cache."""

import math
from typing import Any

import numpy as np
from numba import prange

from fairseq_ext.backends.kernels.compiling import helper, kernel
from fairseq_ext.backends.kernels.vectors import LANES, exp, filled, has_above, largest, load, maximum, store, total

WIDE = 4 * LANES  # several registers at once hide an instruction's latency


@helper
def _peak(logits: Any, row: int) -> Any:
    whole, peaks = logits.shape[1] // WIDE * WIDE, filled(-math.inf, WIDE)
    for place in range(0, whole, WIDE):
        peaks = maximum(peaks, load(logits, (row, place), WIDE))
    peak = largest(peaks)
    for place in range(whole, logits.shape[1]):
        peak = max(peak, logits[row, place])
    return peak


@helper
def _exponentials(logits: Any, row: int, peak: float, out: Any) -> Any:
    """Their sum. They are kept if `out` has room."""
    whole, sums, keeps = logits.shape[1] // WIDE * WIDE, filled(0, WIDE), len(out) > 0
    for place in range(0, whole, WIDE):
        powers = exp(load(logits, (row, place), WIDE) - peak)
        sums = sums + powers
        if keeps:
            store(out, (place,), powers)
    found = total(sums)
    for place in range(whole, logits.shape[1]):
        power = np.exp(logits[row, place] - peak)
        found += power
        if keeps:
            out[place] = power
    return found


@kernel("void(f4[:, ::1], f4[::1])")
def log_normaliser(logits: Any, out: Any) -> None:
    for row in prange(len(logits)):
        peak = _peak(logits, row)
        out[row] = peak + np.log(_exponentials(logits, row, peak, out[:0]))


@kernel("void(f4[:, ::1], f4, b1, f4[:, ::1])")
def add_softmax(logits: Any, weight: float, is_first: bool, out: Any) -> None:
    """Adds weight · softmax to `out`, whose content does not count for the first."""
    for row in prange(len(logits)):
        powers = np.empty(logits.shape[1], np.float32)
        share = weight / _exponentials(logits, row, _peak(logits, row), powers)
        if is_first:
            for place in range(len(powers)):
                out[row, place] = share * powers[place]
        else:
            for place in range(len(powers)):
                out[row, place] += share * powers[place]


@kernel("void(f4[:, ::1], f4[:, ::1], f4[::1], f4, f4[:, ::1])")
def rescore(x: Any, weight: Any, bias: Any, margin: float, logits: Any) -> None:
    """Computes again those of x Wᵀ + b that are within `margin` of their row's best."""
    for row in prange(len(logits)):
        least, vocab_size = _peak(logits, row) - margin, logits.shape[1]
        for start in range(0, vocab_size, WIDE):
            if start + WIDE <= vocab_size and not has_above(load(logits, (row, start), WIDE), least):
                continue
            for token in range(start, min(start + WIDE, vocab_size)):
                if logits[row, token] > least:
                    exact = np.float32(0)
                    for place in range(x.shape[1]):
                        exact += x[row, place] * weight[token, place]
                    logits[row, token] = exact + bias[token]
