"""Spares fairseq's loader what decoding does not need: reading the optimizer's state, and drawing random weights."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fairseq_ext.loading.checkpoints import read_checkpoint

RANDOM_FILLS = ("uniform_", "normal_", "kaiming_uniform_")

_to_map: list[str] = []


def map_when_loaded(paths: Iterable[str]) -> None:
    """Once each. Training must read its checkpoint, since it may keep the tensors while it overwrites the file."""
    _to_map[:] = paths


def mapper(path: str) -> Callable[..., Any] | None:
    """A `torch.load` that maps this checkpoint into memory, if that was asked for."""
    if path not in _to_map:
        return None
    _to_map.remove(path)
    return lambda *_, **__: read_checkpoint(path)


class WithoutRandomWeights(TorchFunctionMode):
    """For building a model whose parameters are about to be loaded."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) in RANDOM_FILLS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, torch.nn.Parameter):
                tensor.detach().zero_()
                return tensor
        return function(*args, **(kwargs or {}))
