"""One step's scores over the vocabulary. Shapes: B sentences, W hypotheses, V tokens in the vocabulary."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import kernels

BLOCK = 64


class Candidates(NamedTuple):
    """Continuations of a sentence's hypotheses, each (B, N)."""

    totals: Tensor
    tokens: Tensor
    parents: Tensor

    def packed(self) -> Tensor:
        """(3, B, N), so that the host needs one read. Float32 holds a token's number exactly."""
        return torch.stack([part.float() for part in self])

    @staticmethod
    def unpacked(packed: Tensor) -> "Candidates":
        return Candidates(packed[0], packed[1].long(), packed[2].long())

    def on_host(self) -> "Candidates":
        return self if self.totals.is_cpu else Candidates.unpacked(self.packed().cpu())


class Scores:
    """Scores (B, W, V), held as logarithms or as the numbers whose logarithms they are.

    A logarithm of every token costs more than the rest of the rule, and ranking needs only a few. Likewise, a model's
    logits can stand for its scores, with a `shift` (B, W, 1) to subtract. Bans write to `values`.
    """

    def __init__(self, values: Tensor, *, logarithmic: bool = True, shift: Tensor | None = None) -> None:
        self._values, self._logarithmic, self._shift = values.contiguous(), logarithmic, shift
        self._maxima: Tensor | None = None

    def beside(self, array: np.ndarray) -> Tensor:
        """As a tensor on the scores' device."""
        return torch.from_numpy(array).to(self._values.device)

    def dense(self) -> Tensor:
        """All scores as logarithms, -inf where impossible. The caller may change them in place."""
        self._values = self._shifted(self._values)
        self._logarithmic, self._shift, self._maxima = True, None, None
        return self._values

    def widen(self, width: int) -> None:
        """Give the scores of a sentence's only hypothesis to `width` copies of it."""
        if self._values.size(1) != width:
            self._values, self._maxima = self._values.repeat(1, width, 1), None

    def ban(self, *index: Tensor | slice | int) -> None:
        self._values[index] = -math.inf if self._logarithmic else 0.0
        self._maxima = None

    def ban_where(self, sentences: Tensor, tokens: Tensor) -> None:
        """Ban these tokens in the sentences of a (B,) mask, with shapes that do not depend on it."""
        own = self._values.index_select(2, tokens)
        own.masked_fill_(sentences[:, None, None], -math.inf if self._logarithmic else 0.0)
        self._values.index_copy_(2, tokens, own)
        self._maxima = None

    def penalise(self, token: int, penalty: float) -> None:
        if self._logarithmic or penalty < 0:
            self.dense()[..., token] -= penalty
        else:
            self._values[..., token] *= math.exp(-penalty)
            self._maxima = None

    def replace(self, hypotheses: Tensor, logarithms: Tensor) -> None:
        """Take the scores of the hypotheses marked in a (B, W) mask from `logarithms`."""
        self.dense()[hypotheses] = logarithms[hypotheses]

    def best_of_each(self) -> Tensor:
        """The best score of each hypothesis, (B, W). NaN if any of its scores is."""
        return self._block_maxima().amax(-1)

    def of(self, tokens: Tensor) -> Tensor:
        """The score of one token for each hypothesis, (B, W)."""
        return self._shifted(self._values.gather(2, tokens[:, :, None]))[:, :, 0]

    def normaliser(self) -> Tensor:
        """log Σ exp(score), (B, W)."""
        return self.dense().logsumexp(-1) if self._logarithmic else self._values.clamp(min=0).sum(-1).log()

    def top_of_each(self, count: int) -> tuple[Tensor, Tensor]:
        """Each hypothesis's best tokens and their scores, (B, W, count)."""
        shape = self._values.shape
        shift = None if self._shift is None else self._shift.view(-1, 1, 1)
        apart = Scores(self._values.view(-1, 1, shape[2]), logarithmic=self._logarithmic, shift=shift)
        best = apart.top(self._values.new_zeros(shape[0] * shape[1], 1), count)
        return best.tokens.view(*shape[:2], -1), best.totals.view(*shape[:2], -1)

    def top(self, totals: Tensor, count: int) -> Candidates:
        """Each sentence's `count` best continuations, best first, of hypotheses that score `totals` (B, W)."""
        sentences, width, vocab_size = self._values.shape
        if kernels.can_take(self._values):
            return self.top_of_rows(
                totals.numpy().ravel(), np.arange(sentences + 1) * width, min(count, width * vocab_size)
            )
        device, size = totals.device, min(BLOCK, vocab_size)
        # The best tokens lie in the blocks with the best maxima, so only those blocks are searched.
        maxima = self._block_maxima() + totals.unsqueeze(2)
        blocks = maxima.size(2)
        winners = maxima.view(sentences, -1).topk(min(count, width * blocks), sorted=False).indices
        parents, firsts = winners // blocks, winners % blocks * BLOCK
        starts = firsts.clamp(max=vocab_size - size)  # a short last block reaches back into the one before
        rows = torch.arange(sentences, device=device).unsqueeze(1)
        values = self._log(self._values.unfold(2, size, 1)[rows, parents, starts])
        totals = totals if self._shift is None else totals - self._shift.squeeze(2)
        values += totals.gather(1, parents).unsqueeze(2)
        if vocab_size % size:
            values.masked_fill_(torch.arange(size, device=device) < (firsts - starts).unsqueeze(2), -math.inf)
        best, chosen = values.view(sentences, -1).topk(min(count, winners.size(1) * size))
        block = chosen // size
        return Candidates(best, starts.gather(1, block) + chosen % size, parents.gather(1, block))

    def top_of_rows(self, totals: np.ndarray, firsts: np.ndarray, count: int) -> Candidates:
        """As `top` on a CPU, where sentence s has the hypotheses from number `firsts[s]` to the next one's first."""
        values = self._values.numpy().reshape(len(totals), -1)
        offsets = totals if self._shift is None else totals - self._shift.numpy().ravel()
        found = [np.empty((len(firsts) - 1, count), kind) for kind in (np.float32, np.int64, np.int64)]
        kernels.selection.top.over(values.size)(values, offsets, firsts, self._logarithmic, *found)
        return Candidates(*map(torch.from_numpy, found))

    def _block_maxima(self) -> Tensor:
        if self._maxima is None:
            vocab_size = self._values.size(2)
            maxima = self._values.unfold(2, min(BLOCK, vocab_size), BLOCK).amax(-1)
            if (whole := maxima.size(2) * BLOCK) < vocab_size:
                maxima = torch.cat([maxima, self._values[..., whole:].amax(-1, keepdim=True)], dim=2)
            self._maxima = self._shifted(maxima)
        return self._maxima

    def _shifted(self, values: Tensor) -> Tensor:
        """The scores of (B, W, some) of the values."""
        return self._log(values) if self._shift is None else values - self._shift

    def _log(self, values: Tensor) -> Tensor:
        return values if self._logarithmic else log_or_impossible(values)


def log_or_impossible(values: Tensor) -> Tensor:
    """The logarithm, and -inf at 0 and below. NaN stays NaN."""
    # The CPU's logarithm is many times slower on 0 and on negative numbers.
    return values.clamp(min=torch.finfo(values.dtype).tiny).log_().masked_fill_(values <= 0, -math.inf)
