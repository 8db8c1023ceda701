"""Keeps an int8 backend in a file. Mapping that is far quicker than building a network and quantising it."""

import contextlib
import zlib
from pathlib import Path

import torch

from fairseq_ext.backends import kernels
from fairseq_ext.backends.fused import layers, positions
from fairseq_ext.backends.fused.attention import Heads
from fairseq_ext.backends.fused.backend import CausalBackend, FusedBackend
from fairseq_ext.backends.fused.quantised import PreviewedOutput, QuantisedLinear
from fairseq_ext.errors import InputError
from fairseq_ext.text.outputs import atomic_file

# Nothing else may be built from the file.
PARTS = (
    *(layers.Stack, layers.Embedding, layers.Layer, layers.Attention, layers.FeedForward),
    *(
        layers.LayerNorm,
        layers.RMSNorm,
        layers.HeadNorm,
        layers.Normed,
        layers.Capped,
        positions.RelativeBias,
        positions.Rotary,
    ),
    *(Heads, PreviewedOutput, QuantisedLinear),
)


class SavedBackend:
    """It is only a cache: a file that is stale, damaged or unwritable costs time and nothing else."""

    def __init__(self, folder: Path, key: object) -> None:
        """`key` tells this model from the others that have had the folder."""
        code = [zlib.crc32(file.read_bytes()) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
        layout = f"int8-{kernels.tiles.COLUMNS}"  # machines that share the folder may differ
        self.file = folder / layout / f"{zlib.crc32(repr((key, code)).encode()):08x}.pt"
        self.key = repr(key)

    def load(self) -> tuple[FusedBackend | CausalBackend, int] | None:
        """With its number of parameters."""
        with contextlib.suppress(Exception), torch.serialization.safe_globals(list(PARTS)):
            key, stacks, rest, parameters = torch.load(self.file, weights_only=True, mmap=True)
            if key == self.key:
                return (FusedBackend if len(stacks) == 2 else CausalBackend)(*stacks, *rest), parameters
        return None

    def save(self, backend: FusedBackend | CausalBackend, parameters: int) -> None:
        stacks = [backend.encoder, backend.decoder] if isinstance(backend, FusedBackend) else [backend.decoder]
        limits = backend.max_source_length, backend.max_target_length
        with contextlib.suppress(OSError, RuntimeError, InputError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            for stale in self.file.parent.glob("*.pt"):
                stale.unlink()
            with atomic_file(self.file) as draft:
                torch.save((self.key, stacks, (backend.output, limits), parameters), draft)
