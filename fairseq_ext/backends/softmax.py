"""Softmaxes over a vocabulary, in float32. On a CPU, our kernels are several times as fast as torch's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import kernels


def log_normaliser(logits: Tensor) -> Tensor | None:
    """log Σ exp, with the last dimension kept. None on a GPU, where `log_softmax` is one kernel."""
    if not kernels.can_take(logits):
        return None
    rows, out = _rows(logits), np.empty((*logits.shape[:-1], 1), np.float32)
    kernels.softmax.log_normaliser.over(rows.size)(rows, out.reshape(-1))
    return torch.from_numpy(out)


def mixture(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Σ weight · softmax. The weights add up to 1."""
    if kernels.can_take(logits[0]):
        mixed = torch.empty(logits[0].shape)
        for place, (rows, weight) in enumerate(zip(map(_rows, logits), weights, strict=True)):
            kernels.softmax.add_softmax.over(rows.size)(rows, weight, place == 0, _rows(mixed))
        return mixed
    mixed, seen = logits[0].softmax(-1, dtype=torch.float32), weights[0]
    for member_logits, weight in zip(logits[1:], weights[1:], strict=True):
        seen += weight
        mixed.lerp_(member_logits.softmax(-1, dtype=torch.float32), weight / seen)
    return mixed


def _rows(logits: Tensor) -> np.ndarray:
    return logits.float().contiguous().numpy().reshape(-1, logits.shape[-1])
