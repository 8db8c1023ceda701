"""Beam search that drops hypotheses which are far behind (Freitag and Al-Onaizan 2017), and computes only the others.

To the models and the rule, each live hypothesis is a sentence with a beam of one. It is for the CPU, where time goes by
rows and not by kernels.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from fairseq_ext.backends import kernels
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.scores import Candidates
from fairseq_ext.decoding.search import Search
from fairseq_ext.decoding.strategies import Step

MARGIN = 1.5  # nats behind the best live hypothesis
FINISHED_MARGIN = 2.0  # behind the best finished one, if that were as long


class Live(NamedTuple):
    """The live hypotheses, shaped like `Beams` of width 1."""

    tokens: np.ndarray
    totals: np.ndarray
    width: int = 1


class PrunedSearch(Search):
    def run(self) -> list[list[Hypothesis]]:
        self._begin()
        beams, limits = self.beams, self.limits
        self.is_end = np.zeros(self.views.logits().members[0].logits.size(-1), bool)
        self.is_end[beams.ends] = True
        self.best_finished = np.full(len(limits), -math.inf, np.float32)
        self.scored, self.firsts = Live(beams.tokens, beams.totals), np.arange(len(limits) + 1)
        while True:
            parents = self._choose() + self.firsts[:-1, None]
            if len(unfinished := beams.unfinished_rows()) < len(parents):
                if not unfinished:
                    return beams.results()
                beams.keep(unfinished)
                parents, self.best_finished = parents[unfinished], self.best_finished[unfinished]
            is_live = beams.totals > -math.inf  # which come first in their beam
            live = is_live.nonzero()
            self.firsts = live[0].searchsorted(np.arange(len(parents) + 1))
            self.scored = Live(beams.tokens[live][:, None], beams.totals[live][:, None])
            self.limits = [limits[beams.sentences[row]] for row in live[0].tolist()]
            if self.number > len(self.views.lead):  # the models have read the tags already
                newest = self.scored.tokens[:, :, -1]
                self.views.keep(torch.from_numpy(parents[live]))
                self.views.step(newest, newest * 0)

    def _select(self, step: Step) -> Candidates:
        return step.scores.top_of_rows(self.scored.totals.ravel(), self.firsts, 2 * step.width)

    def _advance(self, candidates: Candidates, width: int) -> np.ndarray:
        totals, tokens = candidates.totals.numpy(), candidates.tokens.numpy()
        normaliser = self.options.normalised(1.0, self.number + 1)
        prune = kernels.pruning.prune.over(totals.size)
        prune(totals, tokens, self.is_end, self.best_finished, normaliser, MARGIN, FINISHED_MARGIN)
        return super()._advance(candidates, width)

    def _best_reachable(self, best: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(best + self.scored.totals, self.firsts[:-1]).repeat(np.diff(self.firsts), 0)
