"""Process-wide settings that make a CPU faster. Only a command or a worker may change them, never a guest."""

import ctypes
import functools
import os
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
KEPT_BYTES = 1 << 30


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's logits back to the kernel, only to fault them in again."""
    tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # what loading freed is in pieces too small to reuse
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def multiply_with_onednn() -> None:
    """Send float32 products to oneDNN, which is twice as fast as MKL on AMD's cores, unless it would round them.

    PyTorch does so only when it is allowed bfloat16 arithmetic, and most CPUs make no use of that permission.
    """
    products = getattr(torch.backends.mkldnn, "matmul", None)
    if products is None or products.fp32_precision != "none":
        return
    products.fp32_precision = "bf16"
    x = torch.full((512, 512), 1 + 2**-12)  # which is 1 in bfloat16
    if not torch.equal(x @ torch.ones_like(x), x * len(x)):
        products.fp32_precision = "none"
    else:
        torch.backends.cuda.enable_flash_sdp(False)  # the CPU's too: its many tiny products are slow in oneDNN
