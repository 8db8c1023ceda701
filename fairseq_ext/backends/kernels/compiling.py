"""Compiles kernels once for a machine, and runs them on as many threads as torch uses."""

import functools
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core.codegen import get_host_cpu_features

# What Numba compiles for, which its environment variables may set to less than this CPU has.
FEATURES = frozenset(
    (get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")
)
THREADED_WORK = 200_000  # floats to pass over; less does not repay waking the threads

# Multiplications and additions may be fused and reordered, but NaN and infinity keep their meaning.
OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
helper = numba.njit(forceinline=True, **OPTIONS)


class Kernel:
    """A function whose outer loop is a `numba.prange`."""

    def __init__(self, function: Any, signature: str) -> None:
        self.function, self.signature = function, signature

    def over(self, work: int) -> Callable[..., Any]:
        """The compiled function, for a call that does about this much work."""
        threads = torch.get_num_threads() if work >= THREADED_WORK else 1
        if threads == 1 or not _has_safe_threads():
            return self._alone
        if threads != numba.config.NUMBA_NUM_THREADS:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        return self._threaded

    @functools.cached_property
    def _alone(self) -> Any:
        return self._compiled(parallel=False)

    @functools.cached_property
    def _threaded(self) -> Any:
        return self._compiled(parallel=True)

    def _compiled(self, *, parallel: bool) -> Any:
        own = self.function
        copy = types.FunctionType(own.__code__, own.__globals__, closure=own.__closure__)
        # Numba's cache misses changes in other files, and can mix up variants of one name that are saved at once.
        variant = (
            self.signature,
            parallel,
            [cell.cell_contents for cell in own.__closure__ or ()],
            sorted(FEATURES),
            _source(),
        )
        copy.__qualname__ = f"{own.__name__}_{zlib.crc32(repr(variant).encode()):08x}"
        try:
            return numba.njit(self.signature, parallel=parallel, cache=True, **OPTIONS)(copy)
        except (RuntimeError, OSError):  # there is no folder to keep it in
            return numba.njit(self.signature, parallel=parallel, **OPTIONS)(copy)


def kernel(signature: str) -> Callable[[Any], Kernel]:
    return lambda function: Kernel(function, signature)


@functools.cache
def _source() -> list[int]:
    return [zlib.crc32(file.read_bytes()) for file in sorted(Path(__file__).parent.glob("*.py"))]


@functools.cache
def _has_safe_threads() -> bool:
    """Without OpenMP or TBB, Numba ends the process if two of a program's threads call kernels at once."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)  # Numba has set OpenMP's count as it started
    return numba.threading_layer() != "workqueue"
