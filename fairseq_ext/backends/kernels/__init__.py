"""Numba kernels for the CPU. Numba takes half a second to start, so `kernels.NAME` imports a module at first use."""

import importlib
from typing import Any

import numpy as np
import torch

from fairseq_ext.libraries import is_usable

ALIGNED_FLOATS = 1 << 14
# A copied folder may have no Numba. The CPU then takes a GPU's path, which is all in torch.
ARE_USABLE = is_usable("numba")


def can_take(x: torch.Tensor) -> bool:
    return x.is_cpu and ARE_USABLE


def empty(rows: int, columns: int) -> np.ndarray:
    """For a kernel's output. NumPy allocates sooner, but only torch aligns with the cache's lines."""
    return (
        np.empty((rows, columns), np.float32) if rows * columns < ALIGNED_FLOATS else torch.empty(rows, columns).numpy()
    )


def __getattr__(name: str) -> Any:
    if name not in ("attention", "int8", "norms", "pruning", "selection", "softmax", "tiles"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
