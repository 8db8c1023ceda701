"""RMSNorm, for which torch's CPU takes six operations."""

from typing import Any

import numpy as np
from numba import prange

from fairseq_ext.backends.kernels.compiling import kernel


@kernel("void(f4[:, ::1], f4[::1], f4, f4[:, ::1])")
def rms_norm(x: Any, weight: Any, eps: float, out: Any) -> None:
    for row in prange(len(x)):
        squares = np.float32(0)
        for place in range(len(weight)):
            squares += x[row, place] * x[row, place]
        scale = np.float32(1 / np.sqrt(squares / len(weight) + eps))
        for place in range(len(weight)):
            out[row, place] = x[row, place] * scale * weight[place]
