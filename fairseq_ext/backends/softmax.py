"""Quicker softmaxes for a CPU: exp2 is four times as fast as exp, and no maximum is subtracted.

That is right unless a sum leaves float32's range. Then, and wherever there is nothing to gain, `mixture` takes torch's
own kernel, and the others return None.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)
SAFE_SUMS = 1e-15, 1e30
FEWEST_ROWS, FEWEST_LOGITS = 128, 1 << 16  # reaching either one repays the extra operations
CACHED_LOGITS = 1 << 17  # fit one thread's CPU cache, with room for their exponentials


def pays(logits: Tensor) -> bool:
    return logits.is_cpu and logits.numel() >= min(FEWEST_LOGITS, FEWEST_ROWS * logits.shape[-1])


def softmax(logits: Tensor) -> Tensor | None:
    if not pays(logits):
        return None
    powers, sums = _exponentials(logits)
    return powers.div_(sums).type(logits.dtype) if _safe(sums) else None


def log_normaliser(logits: Tensor) -> Tensor | None:
    """log Σ exp, with the last dimension kept."""
    if not pays(logits):
        return None
    sums = torch.cat([_exponentials(part)[1] for (part,) in _cached_parts(logits)])
    return sums.log_() if _safe(sums) else None


def mixture(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Σ weight · softmax, in float32. The weights add up to 1."""
    mixed = _quick_mixture(logits, weights)
    if mixed is None:
        mixed, seen = logits[0].softmax(-1, dtype=torch.float32), weights[0]
        for member_logits, weight in zip(logits[1:], weights[1:], strict=True):
            seen += weight
            mixed.lerp_(member_logits.softmax(-1, dtype=torch.float32), weight / seen)
    return mixed


def _quick_mixture(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor | None:
    if not pays(logits[0]):
        return None
    mixed, all_sums = torch.empty(logits[0].shape), []
    for out, *parts in _cached_parts(mixed, *logits):
        for place, (part, weight) in enumerate(zip(parts, weights, strict=True)):
            powers, sums = _exponentials(part)
            all_sums.append(sums)
            if place:
                out.addcmul_(powers, sums.reciprocal(), value=weight)
            else:
                torch.mul(powers, weight / sums, out=out)
    return mixed if _safe(torch.cat(all_sums)) else None


def _exponentials(logits: Tensor) -> tuple[Tensor, Tensor]:
    powers = logits.float().mul(LOG2_E).exp2_()
    return powers, powers.sum(-1, keepdim=True)


def _safe(sums: Tensor) -> bool:
    least, most = sums.aminmax()
    return least.item() > SAFE_SUMS[0] and most.item() < SAFE_SUMS[1]


def _cached_parts(*alike: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(1, CACHED_LOGITS * torch.get_num_threads() * len(alike[0]) // alike[0].numel())
    return zip(*(tensor.split(rows) for tensor in alike), strict=True)
