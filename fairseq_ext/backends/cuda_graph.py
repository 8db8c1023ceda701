"""Records a function's kernels, so that one launch runs them all again."""

from collections.abc import Callable

import torch


class Capturer:
    """Its graphs share their scratch memory, so none may leave a result there."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, step: Callable[[], None]) -> Callable[[], None]:
        """`step` works in place, on tensors that outlive the result. It runs once here."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            step()  # libraries make their handles and workspaces at first use, which cannot be recorded
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Other threads may use the GPU meanwhile, as fairseq's data loader does to pin memory.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            step()
        return graph.replay


def total_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
