"""One batched search over views. With one plain view it finds what fairseq's generator finds."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Beams, Hypothesis
from fairseq_ext.decoding.graphs import STEPS, Graphs
from fairseq_ext.decoding.masks import Masks
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.rule import LEAST_LOGARITHM, Logits, Rule, WeightedLogits
from fairseq_ext.decoding.scores import Candidates, Scores
from fairseq_ext.decoding.strategies import BeamStrategy, Step
from fairseq_ext.decoding.views import Views
from fairseq_ext.text.layouts import Tokens
from fairseq_ext.text.tokenizer import SpecialTokens


class Limits(NamedTuple):
    """What one sentence's translation must obey. Lengths count leading tags but not the end token."""

    forced: Tokens  # the leading tags, then any prefix
    shortest: int
    longest: int
    may_open_quote: bool = True
    banned: Tokens = ()


@dataclass
class Search:
    views: Views
    rule: Rule
    strategy: BeamStrategy
    options: SearchOptions
    limits: Sequence[Limits]
    special: SpecialTokens
    end: int
    graphs: Graphs | None = None

    def run(self) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first. There is always at least one."""
        self._begin()
        newest = self._choose()
        while (parents := self._keep_unfinished(newest)) is not None:
            replayed = self._replay(parents)
            if replayed is None and self.number > len(self.views.lead):  # the models have read the tags already
                self.views.step(self.beams.tokens[:, :, -1], parents)
            newest = self._choose() if replayed is None else replayed
        return self.beams.results()

    def _begin(self) -> None:
        pad, unk, other_ends, *_ = self.special
        self.masks = Masks(pad, unk, self.options.unkpen, (self.end, *other_ends))
        self.ends = torch.tensor(self.masks.ends, device=self.views.device)
        self.beams = Beams(
            len(self.limits),
            self.options.beam if self.strategy.needs_full_width else 1,
            start=self.views.start[0],
            ends=self.masks.ends,
            options=self.options,
        )
        has_bans = self.options.no_repeat_ngram_size or any(limits.banned for limits in self.limits)
        self.is_plain = type(self.strategy) is BeamStrategy and not has_bans  # it needs only the rule and the masks
        self.number = self.graphs_from = 0  # the next step, and the first that a graph may take
        self.scored: Any = self.beams  # the hypotheses that a step scores, a row of them for each of `limits`

    def _choose(self) -> np.ndarray:
        """One step. Returns the parents of the hypotheses that go on."""
        step = self._score(self.number)
        # Plain beam search has no side effects, so its candidates can tell whether anything is stuck.
        candidates = self._select(step) if self.is_plain else None
        if candidates is None or not np.isfinite(candidates.totals.numpy()[:, 0]).all():
            self._unstick(step)
            candidates = self._select(step)
        if self.graphs:
            self.graphs.check_trial(candidates)
        return self._advance(candidates, step.width)

    def _select(self, step: Step) -> Candidates:
        return self.strategy.select(step, self.beams).on_host()

    def _advance(self, candidates: Candidates, width: int) -> np.ndarray:
        chosen, parents = self.beams.advance(candidates, width)
        self.strategy.went_on_with(chosen)
        self.number += 1
        return parents

    def _keep_unfinished(self, parents: np.ndarray) -> np.ndarray | None:
        unfinished = self.beams.unfinished_rows()
        if len(unfinished) in (0, parents.shape[0]):
            return parents if unfinished else None
        self.limits = [self.limits[row] for row in unfinished]
        self.beams.keep(unfinished)
        rows = torch.tensor(unfinished, device=self.views.device)
        self.strategy.keep(rows)
        self.views.keep(rows)
        return parents[unfinished]

    def _replay(self, parents: np.ndarray) -> np.ndarray | None:
        """As `_choose`, for several steps in which no token is forced. None if there are none to take."""
        if not (self.graphs and self.is_plain):
            return None
        steps = min(STEPS, *(limits.longest - self.number for limits in self.limits))
        last_forced = max(len(limits.forced) for limits in self.limits)
        if steps < 1 or self.number <= last_forced or self.number < self.graphs_from:
            return None
        too_short_for = [limits.shortest - self.number for limits in self.limits]
        found = self.graphs.run(self.views, self.rule, self.masks, self.beams, parents, too_short_for, steps)
        if found is None:
            self.graphs_from = self.number + (1 if self.graphs.trial else steps)
            return None
        for candidates in found:
            _, parents = self.beams.advance(candidates, self.beams.width)
        self.number += steps
        return parents

    def _score(self, number: int) -> Step:
        logits = self._lead_logits(number) if number < len(self.views.lead) else self.views.logits()
        forced = [self._forced_token(limits, number) for limits in self.limits]
        all_forced, some_forced = None not in forced, any(token is not None for token in forced)
        plain = functools.cache(lambda: self._prepare(Scores(self.rule.plain(logits))).dense())
        if all_forced:
            scores = Scores(torch.empty_like(plain()))
        else:
            # Most steps never need `plain`, and spare a copy by masking the logits themselves.
            needs_plain = some_forced or not self.is_plain
            scores = self._mask(self._prepare(self.rule.score(logits, keep_logits=needs_plain)), number)
        if some_forced:
            tokens = torch.tensor([-1 if token is None else token for token in forced], device=self.views.device)
            self._force(scores, tokens[:, None].expand(-1, self.scored.width), plain())
        # One hypothesis is enough until there is a choice.
        return Step(number, self.beams.width if all_forced else self.options.beam, scores, plain, forced)

    def _unstick(self, step: Step) -> None:
        """Hypotheses that contrast leaves no token get plain scores, and those that the masks leave none must end."""
        scores = step.scores
        stuck = self._stuck(scores)
        if stuck is not None:
            scores.replace(stuck, self._mask(Scores(step.plain().clone()), step.number).dense())
            stuck = self._stuck(scores)
        if stuck is not None:
            self._force(scores, torch.where(stuck, self.end, -1), step.plain())

    def _lead_logits(self, number: int) -> Logits:
        parts = self.views.lead_logits()
        return Logits(*([WeightedLogits(x[:, :, number : number + 1], weight) for x, weight in part] for part in parts))

    def _forced_token(self, limits: Limits, number: int) -> int | None:
        if number >= limits.longest:
            return self.end
        return limits.forced[number] if number < len(limits.forced) else None

    def _prepare(self, scores: Scores) -> Scores:
        scores.widen(self.scored.width)
        self.masks.penalise(scores)
        return scores

    def _mask(self, scores: Scores, number: int) -> Scores:
        self.masks.ban(scores, self.ends, self._marked([number < limits.shortest for limits in self.limits]))
        unquoted = self._marked([not limits.may_open_quote for limits in self.limits]) if number == 0 else None
        if unquoted is not None:
            scores.ban_where(unquoted, torch.tensor([*self.special.quotes], device=self.views.device))
        if banned := [(row, token) for row, limits in enumerate(self.limits) for token in limits.banned]:
            rows, tokens = torch.tensor(banned, device=self.views.device).unbind(1)
            scores.ban(rows, slice(None), tokens)
        if 0 < self.options.no_repeat_ngram_size <= number:
            scores.ban(
                *repeating_tokens(scores.beside(self.scored.tokens[:, :, 1:]), self.options.no_repeat_ngram_size)
            )
        return scores

    def _marked(self, sentences: list[bool]) -> Tensor | None:
        return torch.tensor(sentences, device=self.views.device) if any(sentences) else None

    def _force(self, scores: Scores, tokens: Tensor, plain: Tensor) -> None:
        """Leave each hypothesis only its token of `tokens` (B, W), or leave it alone where that is -1."""
        rows, beams = (tokens >= 0).nonzero(as_tuple=True)
        tokens = tokens[rows, beams]
        values = plain[rows, beams, tokens].clamp_(min=LEAST_LOGARITHM)
        if self.options.match_source_len:
            values[(tokens == self.end) & ~values.isnan()] = 0  # as in fairseq
        dense = scores.dense()
        dense[rows, beams] = -math.inf
        dense[rows, beams, tokens] = values

    def _stuck(self, scores: Scores) -> Tensor | None:
        """A (B, W) mask of the hypotheses that need other scores to go on, if there are any."""
        best = scores.best_of_each().cpu().numpy()
        if not self.strategy.beams_are_independent:
            best = self._best_reachable(best)
        if best.min() > -math.inf:
            return None
        if np.isnan(best).any():
            raise self.views.nan_error()
        return scores.beside(best == -math.inf).expand(-1, self.scored.width)

    def _best_reachable(self, best: np.ndarray) -> np.ndarray:
        """The best total that each row's sentence can go on with, given each hypothesis's best score."""
        return (best + self.beams.totals).max(1, keepdims=True)


def repeating_tokens(tokens: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (sentence, hypothesis, token) triples that would repeat an n-gram of `tokens` (B, W, T)."""
    ngrams = tokens.unfold(2, size, 1)  # (B, W, T - size + 1, size)
    context = tokens[:, :, None, tokens.size(2) - size + 1 :]
    rows, beams, places = (ngrams[..., :-1] == context).all(-1).nonzero(as_tuple=True)
    return rows, beams, ngrams[rows, beams, places, -1]
