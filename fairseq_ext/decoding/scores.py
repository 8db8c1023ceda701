"""One step's scores over the vocabulary. Shapes: B sentences, W hypotheses, V words."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 64


class Candidates(NamedTuple):
    """Continuations of a sentence's hypotheses, each (B, N)."""

    totals: Tensor
    tokens: Tensor
    parents: Tensor


class Scores:
    """Scores (B, W, V), held as logarithms or as the numbers whose logarithms they are.

    A logarithm of every word costs more than the rest of the rule, and ranking needs only a few.
    """

    def __init__(self, values: Tensor, *, logarithmic: bool = True) -> None:
        self._values = values.contiguous()
        self._logarithmic = logarithmic
        self._maxima: Tensor | None = None

    def dense(self) -> Tensor:
        """All scores as logarithms, -inf where impossible. The caller may change them in place."""
        self._values, self._logarithmic, self._maxima = self._log(self._values), True, None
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
        return self._log(self._values.gather(2, tokens[:, :, None]))[:, :, 0]

    def normaliser(self) -> Tensor:
        """log Σ exp(score), (B, W)."""
        return self._values.logsumexp(-1) if self._logarithmic else self._values.clamp(min=0).sum(-1).log()

    def top_of_each(self, count: int) -> tuple[Tensor, Tensor]:
        """Each hypothesis's best tokens and their scores, (B, W, count)."""
        shape = self._values.shape
        apart = Scores(self._values.view(-1, 1, shape[2]), logarithmic=self._logarithmic)
        best = apart.top(self._values.new_zeros(shape[0] * shape[1], 1), count)
        return best.tokens.view(*shape[:2], -1), best.totals.view(*shape[:2], -1)

    def top(self, totals: Tensor, count: int) -> Candidates:
        """Each sentence's `count` best continuations, best first, of hypotheses that score `totals` (B, W)."""
        sentences, width, words = self._values.shape
        device = totals.device
        # The best words lie in the blocks with the best maxima, so only those blocks are searched.
        maxima = self._block_maxima() + totals[:, :, None]
        blocks = maxima.size(2)
        winners = maxima.view(sentences, -1).topk(min(count, width * blocks), sorted=False).indices
        parents = winners // blocks
        tokens = (winners % blocks * BLOCK)[:, :, None] + torch.arange(BLOCK, device=device)
        beyond = tokens >= words  # the last block may be short
        places = (parents * words)[:, :, None] + tokens.clamp_(max=words - 1)
        values = self._log(self._values.view(sentences, -1).gather(1, places.view(sentences, -1)))
        values = values.view_as(tokens).add_(totals.gather(1, parents)[:, :, None]).masked_fill_(beyond, -math.inf)
        best, chosen = values.view(sentences, -1).topk(min(count, tokens[0].numel()))
        return Candidates(best, tokens.view(sentences, -1).gather(1, chosen), parents.gather(1, chosen // BLOCK))

    def _block_maxima(self) -> Tensor:
        if self._maxima is None:
            words = self._values.size(2)
            whole = words - words % BLOCK
            parts = [self._values[..., :whole].unflatten(2, (whole // BLOCK, BLOCK)).amax(-1)]
            if whole < words:
                parts.append(self._values[..., whole:].amax(-1, keepdim=True))
            self._maxima = self._log(torch.cat(parts, dim=2))
        return self._maxima

    def _log(self, values: Tensor) -> Tensor:
        return values if self._logarithmic else log_or_impossible(values)


def log_or_impossible(values: Tensor) -> Tensor:
    """The logarithm, and -inf at 0 and below. NaN stays NaN."""
    # The CPU's logarithm is many times slower on 0 and on negative numbers.
    return values.clamp(min=torch.finfo(values.dtype).tiny).log_().masked_fill_(values <= 0, -math.inf)
