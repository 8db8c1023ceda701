"""How a step's candidates are chosen: our own beam search, or one of fairseq's rarer strategies."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq import search
from fairseq.token_generation_constraints import OrderedConstraintState
from torch import Tensor

from fairseq_ext.decoding.beams import Beams
from fairseq_ext.decoding.scores import Candidates, Scores
from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)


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


class FairseqStrategy(BeamStrategy):
    needs_full_width = True

    def __init__(self, strategy: Any, ids: Tensor) -> None:
        self.strategy, self.ids = strategy, ids

    def select(self, step: Step, beams: Beams) -> Candidates:
        history = step.scores.beside(beams.running_totals[:, :, 1:])
        tokens = step.scores.beside(beams.tokens).flatten(0, 1)
        return Candidates(*self.strategy.step(step.number, step.scores.dense(), history, tokens, self.ids))

    def keep(self, rows: Tensor) -> None:
        self.ids = self.ids[rows]


class SamplingStrategy(FairseqStrategy):
    beams_are_independent = True

    def __init__(self, strategy: Any, ids: Tensor, *, contrastive: bool) -> None:
        super().__init__(strategy, ids)
        self.contrastive = contrastive

    def select(self, step: Step, beams: Beams) -> Candidates:
        # Top-p needs a distribution, which contrast does not leave; a forced token may underflow.
        scores = step.scores.dense()
        mass = scores.logsumexp(-1)
        shift = mass if self.contrastive else mass.where(mass < -50, 0)
        scores -= shift[:, :, None]
        totals, tokens, parents = self._draw(step, beams)
        return Candidates(totals + shift.gather(1, parents), tokens, parents)

    def _draw(self, step: Step, beams: Beams) -> Candidates:
        return super().select(step, beams)


class SeededSamplingStrategy(SamplingStrategy):
    """Samples from the same distributions as fairseq, with random numbers of each sentence's own."""

    def __init__(self, strategy: Any, ids: Tensor, seed: int, *, contrastive: bool) -> None:
        super().__init__(strategy, ids, contrastive=contrastive)
        self.generators = [np.random.default_rng([seed, number]) for number in ids.tolist()]

    def _draw(self, step: Step, beams: Beams) -> Candidates:
        scores, candidates = step.scores.dense(), None
        if self.strategy.sampling_topp > 0:
            probabilities, candidates = self.strategy._sample_topp(scores.clone())
        elif self.strategy.sampling_topk > 0:
            best, candidates = scores.topk(self.strategy.sampling_topk)
            probabilities = best.exp()
        else:
            probabilities = scores.exp()
        sums = probabilities.cumsum(-1, dtype=torch.float64)
        shares = step.scores.beside(1 - np.stack([each.random((beams.width, 1)) for each in self.generators]))
        places = torch.searchsorted(sums, shares * sums[:, :, -1:])
        tokens = places if candidates is None else candidates.gather(2, places)
        totals = step.scores.beside(beams.totals) + scores.gather(2, tokens)[:, :, 0]
        return Candidates(
            totals, tokens[:, :, 0], torch.arange(beams.width, device=tokens.device).repeat(len(tokens), 1)
        )

    def keep(self, rows: Tensor) -> None:
        super().keep(rows)
        self.generators = [self.generators[row] for row in rows.tolist()]


class ConstraintStrategy(FairseqStrategy):
    def __init__(self, strategy: Any, ids: Tensor, constraints: Tensor, beam_size: int) -> None:
        super().__init__(strategy, ids)
        strategy.init_constraints(constraints, beam_size)

    def select(self, step: Step, beams: Beams) -> Candidates:
        alive = (beams.totals > -math.inf).tolist()
        for row, states in enumerate(self.strategy.constraint_states):
            if step.forced[row] is None:
                self._allow_next_tokens(step, row, states)
                unmet = [beam for beam, state in enumerate(states) if not state.finished]
                for beam in unmet if len(beams.ends) > 1 else ():  # fairseq holds back only the first
                    step.scores.ban(row, beam, step.scores.beside(beams.ends))
            elif step.forced[row] == beams.end and not any(
                state.finished and live for state, live in zip(states, alive[row], strict=True)
            ):
                logger.warning("a sentence reached its length limit before it met all its constraints")
                states[:] = [OrderedConstraintState.create(torch.zeros(1, dtype=torch.long))] * len(states)
        return super().select(step, beams)

    def went_on_with(self, chosen: np.ndarray) -> None:
        self.strategy.update_constraints(torch.from_numpy(chosen))

    def keep(self, rows: Tensor) -> None:
        super().keep(rows)
        self.strategy.prune_sentences(rows)

    @staticmethod
    def _allow_next_tokens(step: Step, row: int, states: Sequence[Any]) -> None:
        """A constraint is forced on the model, so it scores log p where the rule made it impossible."""
        scores = step.scores.dense()
        for beam, state in enumerate(states):
            for token in state.next_tokens():
                if scores[row, beam, token] == -math.inf:
                    scores[row, beam, token] = step.plain()[row, beam, token]


def choose_strategy(
    stock: Any,
    *,
    ids: Tensor,
    constraints: Tensor | None,
    beam_size: int,
    end: int,
    seed: int | None,
    contrastive: bool,
) -> BeamStrategy:
    """The strategy for one batch, from the one that fairseq would use."""
    if constraints is not None and not getattr(stock, "supports_constraints", False):
        raise InputError("a batch has constraints, and the generator was built without --constraints")
    # Matching the source's length is a pair of length limits, which the search applies itself.
    if stock is None or type(stock) in (search.BeamSearch, search.LengthConstrainedBeamSearch):
        return BeamStrategy()
    stock.eos = end
    if isinstance(stock, search.Sampling) and seed is not None:
        return SeededSamplingStrategy(stock, ids, seed, contrastive=contrastive)
    if isinstance(stock, search.Sampling):
        return SamplingStrategy(stock, ids, contrastive=contrastive)
    if stock.supports_constraints:
        if constraints is None:
            raise InputError("--constraints are read by fairseq-interactive, after a tab on each line")
        return ConstraintStrategy(stock, ids, constraints, beam_size)
    return FairseqStrategy(stock, ids)
