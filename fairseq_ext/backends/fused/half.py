"""Float32 matmuls with weights that are kept in 16 bits, on an x86 CPU.

Many models were saved in 16 bits, so this loses nothing. It halves the bytes that a step reads, and unlike oneDNN,
FBGEMM builds no kernel for each row count.
"""

import functools

import torch
from torch import Tensor

from fairseq_ext.backends.fused.linear import ACTIVATIONS, Linear

# The rounding error allowed, as a share of a row's norm: less than a float32 matmul's. It is not 0, because a few
# of bfloat16's smallest weights do not fit in float16.
NEGLIGIBLE = 2**-22
CHECKED_AT_ONCE = 1 << 16
# FBGEMM reads the whole matrix again for about every FEW_ROWS rows, which is slow unless it fits the CPU cache.
FEW_ROWS, CACHED_WEIGHTS = 16, 2_000_000


class HalfLinear(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> None:
        self.packed, self.activate = True, ACTIVATIONS[activation][0]
        self.weight = torch.ops.quantized.linear_prepack_fp16(weight.detach(), None if bias is None else bias.detach())
        self.multiply = torch.ops.quantized.linear_dynamic_fp16.default.op

    def __call__(self, x: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():  # the look-up of __torch_function__ costs more than a small matmul
            return self.activate(self.multiply(x, self.weight))


def half_pays(weight: Tensor, rows: float) -> bool:
    """Whether 16-bit weights are lossless and faster, for inputs of about `rows` rows."""
    return (rows <= FEW_ROWS or weight.numel() <= CACHED_WEIGHTS) and _fits_in_half(weight)


def _fits_in_half(weight: Tensor) -> bool:
    if not (weight.is_cpu and weight.dtype == torch.float32 and has_half_matmul()):
        return False
    return all(
        bool(((rows - rows.half()).norm(dim=1) <= NEGLIGIBLE * rows.norm(dim=1)).all())
        for rows in weight.detach().split(1 + CHECKED_AT_ONCE // weight.size(1))
    )


@functools.cache
def has_half_matmul() -> bool:
    """Whether FBGEMM's float16 matmul works on this CPU, and leaves the input in float32."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    x, weight = torch.full((2, 8), 1 + 2**-12), torch.arange(32.0).view(4, 8) % 5
    try:
        return torch.equal(HalfLinear(weight)(x), x @ weight.T)
    except (AttributeError, RuntimeError):
        return False
