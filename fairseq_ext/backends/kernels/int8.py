"""The int8 matmul, with its quantising, scaling, bias and ReLU.

A row of inputs is cut into groups, each with its own scale, so that an outlier coarsens only its neighbours.

- Inputs: integers (rows, groups, size), their steps (rows, groups), and corrections for the weights' offset.
- Weights: unsigned bytes (blocks, groups, size / 4, COLUMNS * 4), and each column's scale and bias.
"""

import math
from typing import Any

import numpy as np
from numba import prange

from fairseq_ext.backends.kernels.compiling import helper, kernel
from fairseq_ext.backends.kernels.tiles import COLUMNS, DEPTH, INPUT_LEVELS, ROWS, multiply_tile
from fairseq_ext.backends.kernels.vectors import LANES, filled, larger_magnitude, largest_magnitude, load, store

WEIGHT_LEVELS, OFFSET = 127, 128
TINY = np.float32(1e-30)
PANEL_BYTES = 1 << 17  # of weights that a tile of rows passes, so that its outputs are written in long runs
CACHED_INPUTS = 1 << 18  # bytes that stay in a core's cache while the weights pass


def packed_shape(outputs: int, inputs: int, largest_group: int) -> tuple[int, int, int, int]:
    groups = math.ceil(inputs / largest_group)
    return math.ceil(outputs / COLUMNS), groups, math.ceil(inputs / groups / LANES) * LANES // DEPTH, COLUMNS * DEPTH


@helper
def _quantise(x: Any, row: int, start: int, levels: int, out: Any) -> Any:
    """Fills `out` with the integers from `x[row, start]` on, and returns their step."""
    count = max(min(len(out), x.shape[1] - start), 0)
    whole, peaks = count // LANES * LANES, filled(TINY, LANES)
    for place in range(0, whole, LANES):
        peaks = larger_magnitude(peaks, load(x, (row, start + place), LANES))
    for place in range(whole, count):
        peaks = larger_magnitude(peaks, x[row, start + place])
    step = largest_magnitude(peaks) / np.float32(levels)
    inverse = np.float32(1) / step
    for place in range(0, whole, LANES):
        store(out, (place,), load(x, (row, start + place), LANES) * inverse)
    for place in range(whole, len(out)):
        out[place] = np.rint(x[row, start + place] * inverse) if place < count else 0
    return step


@kernel("void(f4[:, ::1], u1[:, :, :, ::1], f4[::1])")
def pack(weight: Any, packed: Any, scales: Any) -> None:
    blocks, groups, quads, _ = packed.shape
    for block in prange(blocks):
        integers = np.zeros(groups * quads * DEPTH, np.int8)
        fours, out = integers.view(np.uint32), packed[block].reshape(groups * quads, -1).view(np.uint32)
        for column in range(COLUMNS):
            row = np.int64(block) * COLUMNS + column
            scales[row] = _quantise(weight, row, 0, WEIGHT_LEVELS, integers) if row < len(weight) else 0
            for quad in range(len(fours)):
                out[quad, column] = fours[quad] ^ 0x01010101 * OFFSET


@helper
def _quantise_row(x: Any, row: int, inputs: Any, place: int) -> None:
    integers, steps, corrections = inputs
    for group in range(integers.shape[1]):
        own, total = integers[place, group], np.int32(0)
        steps[place, group] = _quantise(x, row, group * len(own), INPUT_LEVELS, own)
        for index in range(len(own)):
            total = np.int32(total + own[index])
        corrections[place, group] = -OFFSET * total


@helper
def _multiply_panel(inputs: Any, weights: Any, first: int, count: int, floor: float, out: Any) -> None:
    """So many blocks from the `first` on."""
    for row in range(0, len(out), ROWS):
        for block in range(first, min(first + count, len(weights[0]))):
            left, places = len(out) - row, (row, block, block + count)
            if left >= ROWS:
                multiply_tile(ROWS, inputs, weights, out, places, floor)
            elif left == 1:
                multiply_tile(1, inputs, weights, out, places, floor)
            elif left == 2:
                multiply_tile(2, inputs, weights, out, places, floor)
            elif left == 3:
                multiply_tile(3, inputs, weights, out, places, floor)
            elif left == 4:
                multiply_tile(4, inputs, weights, out, places, floor)
            else:
                multiply_tile(5, inputs, weights, out, places, floor)


@kernel("void(f4[:, ::1], u1[:, :, :, ::1], f4[::1], f4[::1], f4, f4[:, ::1])")
def multiply(x: Any, packed: Any, scales: Any, bias: Any, floor: float, out: Any) -> None:
    blocks, groups, quads, _ = packed.shape
    most = max(CACHED_INPUTS // (groups * quads * DEPTH), 16 * ROWS) // ROWS * ROWS
    rows = min(len(x), most)
    count = 1 if rows <= ROWS else max(PANEL_BYTES // packed[0].size, 1)
    integers = np.empty((rows, groups, quads * DEPTH), np.int8)
    steps, corrections = np.empty((rows, groups), np.float32), np.empty((rows, groups), np.int32)
    for first in range(0, len(x), most):
        part = out[first : first + most]
        for place in prange(len(part)):
            _quantise_row(x, first + np.int64(place), (integers, steps, corrections), np.int64(place))
        for panel in prange(-(-blocks // count)):
            inputs, weights = (integers, steps, corrections), (packed, scales, bias)
            _multiply_panel(inputs, weights, np.int64(panel) * count, count, floor, part)
