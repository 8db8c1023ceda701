"""How a step's candidates are chosen: by beam search, or by sampling."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Beams
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.scores import Candidates, Scores

UNDERFLOW = -50  # a total log-probability below which nothing could be drawn


class Step(NamedTuple):
    number: int
    width: int  # how many hypotheses go on
    scores: Scores
    plain: Callable[[], Tensor]  # log p, (B, W, V)
    forced: Sequence[int | None]  # for each sentence, the only token that it may take


class BeamStrategy:
    """The best continuations: twice the width, since each hypothesis may end."""

    needs_full_width = False
    beams_are_independent = False

    def select(self, step: Step, beams: Beams) -> Candidates:
        return step.scores.top(step.scores.beside(beams.totals), 2 * step.width)

    def went_on_with(self, chosen: np.ndarray) -> None:
        """Hears which candidates became the next hypotheses."""

    def keep(self, rows: Tensor) -> None:
        """Hears which sentences are left."""


# From a batch's sentence ids, its packed constraints and the end token.
StrategyFactory = Callable[[Tensor, Tensor | None, int], BeamStrategy]


class SamplingStrategy(BeamStrategy):
    """With torch's generator, which gives fairseq's samples for a seed."""

    needs_full_width = beams_are_independent = True

    def __init__(self, options: SearchOptions, *, contrastive: bool) -> None:
        self.options, self.contrastive = options, contrastive

    def select(self, step: Step, beams: Beams) -> Candidates:
        # Top-p needs a distribution, which contrast does not leave; a forced token may underflow.
        scores = step.scores.dense()
        mass = scores.logsumexp(-1, keepdim=True)
        shift = mass if self.contrastive else mass.where(mass < UNDERFLOW, 0)
        probabilities, candidates = self._support(scores - shift)
        places = self._draw(probabilities, step.number)
        tokens = places if candidates is None else candidates.gather(2, places)
        totals = step.scores.beside(beams.totals) + scores.gather(2, tokens)[:, :, 0]
        parents = torch.arange(beams.width, device=tokens.device).repeat(len(tokens), 1)
        return Candidates(totals, tokens[:, :, 0], parents)

    def _support(self, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """The probabilities to draw from, and their tokens unless they are all."""
        if self.options.sampling_topp > 0:
            probabilities, tokens = scores.exp().sort(descending=True)
            last = (probabilities.cumsum(-1) < self.options.sampling_topp).sum(-1, keepdim=True)
            probabilities.masked_fill_(torch.arange(scores.size(2), device=scores.device) > last, 0)
            count = int(last.max()) + 1
            return probabilities[..., :count], tokens[..., :count]
        if self.options.sampling_topk > 0:
            best, tokens = scores.topk(min(self.options.sampling_topk, scores.size(2)))
            return best.exp(), tokens
        return scores.exp(), None

    def _draw(self, probabilities: Tensor, number: int) -> Tensor:
        """A place for each hypothesis, (B, W, 1)."""
        sentences, width, _ = probabilities.shape
        rows, draws = (probabilities[:, 0], width) if number == 0 else (probabilities.flatten(0, 1), 1)
        return torch.multinomial(rows, draws, replacement=True).view(sentences, width, 1)


class SeededSamplingStrategy(SamplingStrategy):
    """With random numbers of each sentence's own, so that its samples do not depend on its batch."""

    def __init__(self, options: SearchOptions, seeds: Sequence[Sequence[int]], *, contrastive: bool) -> None:
        super().__init__(options, contrastive=contrastive)
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def _draw(self, probabilities: Tensor, number: int) -> Tensor:
        sums = probabilities.cumsum(-1, dtype=torch.float64)
        shares = 1 - np.stack([each.random((probabilities.size(1), 1)) for each in self.generators])
        return torch.searchsorted(sums, torch.from_numpy(shares).to(sums.device) * sums[:, :, -1:])

    def keep(self, rows: Tensor) -> None:
        self.generators = [self.generators[row] for row in rows.tolist()]
