"""Reads torch's format from before 1.6, in which most public translation models were saved, without running code.

From 2.16, `torch.load` reads it only with its restrictions off. The file is five pickles (two marks, the machine, the
content, its storages' keys), and then each storage: its length, and its bytes.
The start-up hook runs this file by path, so it must not import the plugin.
"""

import os
from typing import Any, BinaryIO

import numpy as np
import torch
from torch._weights_only_unpickler import Unpickler  # the restricted one of `weights_only`
from torch.serialization import MAGIC_NUMBER, PROTOCOL_VERSION
from torch.serialization import load as torch_load


def load(file: Any, *args: Any, **options: Any) -> Any:
    """As `torch.load`, of a path or an open file. The old format is always read to the CPU, and restricted."""
    path = file if isinstance(file, str | os.PathLike) else file.name
    with open(path, "rb") as opened:
        if not opened.peek().startswith(b"PK"):
            return _Reader(opened).content()
    return torch_load(file, *args, **options)


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.room = file, os.fstat(file.fileno()).st_size
        self.tensors: dict[str, torch.Tensor] = {}

    def content(self) -> Any:
        if (self._unpickle(), self._unpickle()) != (MAGIC_NUMBER, PROTOCOL_VERSION):
            raise ValueError("it is not in a format of torch")
        _, content, keys = self._unpickle(), self._unpickle(), self._unpickle()
        if sorted(keys) != sorted(self.tensors):
            raise ValueError("it lacks the data of a tensor")
        for tensor in map(self.tensors.__getitem__, keys):
            length, data = int.from_bytes(self.file.read(8), "little"), tensor.view(torch.uint8).numpy()
            if length != len(tensor) or self.file.readinto(data) != len(data):  # type: ignore[attr-defined]
                raise EOFError("it is cut off")
        return content

    def _unpickle(self) -> Any:
        unpickler: Any = Unpickler(self.file, encoding="utf-8")
        unpickler.persistent_load = self._storage
        return unpickler.load()

    def _storage(self, reference: tuple[Any, ...]) -> Any:
        _, kind, key, _, length, view = reference
        dtype = torch.uint8 if kind is torch.UntypedStorage else kind.dtype
        if view is not None:
            raise ValueError("it was saved before torch 0.4")
        if key not in self.tensors:
            self.room -= length * dtype.itemsize
            if self.room < 0:
                raise EOFError("it is cut off")
            # NumPy's memory cannot be resized, so no tensor can claim more than the file has given.
            memory = torch.from_numpy(np.zeros(max(length, 1) * dtype.itemsize, np.uint8))
            self.tensors[key] = memory.view(dtype)[:length]
        return torch.storage.TypedStorage(wrap_storage=self.tensors[key].untyped_storage(), dtype=dtype, _internal=True)
