"""The tokens that the rule has to score. Plausibility leaves only a few of each hypothesis's, on a trained model."""

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import softmax

SPARSE = 32  # picking pays if it keeps one token in so many


class AllTokens:
    """All of them, in tensors (B, W, V)."""

    def pick(self, values: Tensor) -> Tensor:
        """Their values, out of any that broadcast to (B, W, V)."""
        return values

    def log_softmax(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def spread(self, values: Tensor, others: float) -> Tensor:
        """Undoes `pick`."""
        return values


class FewTokens(AllTokens):
    def __init__(self, places: np.ndarray, shape: torch.Size) -> None:
        self.index, self.shape = tuple(map(torch.from_numpy, np.unravel_index(places, shape))), shape

    def pick(self, values: Tensor) -> Tensor:
        return values.expand(self.shape)[self.index]

    def log_softmax(self, logits: Tensor) -> Tensor:
        normaliser = softmax.log_normaliser(logits)
        return self.pick(logits.log_softmax(-1)) if normaliser is None else self.pick(logits) - self.pick(normaliser)

    def spread(self, values: Tensor, others: float) -> Tensor:
        return values.new_full(self.shape, others).index_put_(self.index, values)


ALL = AllTokens()


def at_least(probabilities: Tensor, least: Tensor) -> AllTokens:
    """Tokens that include those which reach their hypothesis's `least`."""
    if not probabilities.is_cpu:
        return ALL
    reaching = probabilities.numpy() >= least.numpy()  # NumPy's masks are ten times as fast as torch's
    if not least.isfinite().all() or np.count_nonzero(reaching) * SPARSE > reaching.size:
        return ALL
    return FewTokens(np.flatnonzero(reaching), probabilities.shape)
