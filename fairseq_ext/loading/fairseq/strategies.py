"""fairseq's rarer searches, behind our decoder's interface: diverse beams, constraints and allowed prefixes."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq import search
from fairseq.token_generation_constraints import OrderedConstraintState
from torch import Tensor

from fairseq_ext.decoding.beams import Beams
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.scores import Candidates
from fairseq_ext.decoding.strategies import BeamStrategy, Step, StrategyFactory
from fairseq_ext.errors import InputError
from fairseq_ext.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


def stock_strategy(
    options: SearchOptions, tokenizer: Tokenizer, constrained: str | None = None, allowed_tokens: Any = None
) -> StrategyFactory | None:
    """None if our own search serves. `constrained` is the value of `--constraints`."""
    if options.sampling or options.match_source_len or not (options.is_diverse or constrained or allowed_tokens):
        return None

    def build(ids: Tensor, constraints: Tensor | None, end: int) -> BeamStrategy:
        vocabulary = _Vocabulary(tokenizer, end)
        if options.diverse_beam_groups > 0:
            stock = search.DiverseBeamSearch(vocabulary, options.diverse_beam_groups, options.diverse_beam_strength)
        elif options.is_diverse:
            stock = search.DiverseSiblingsSearch(vocabulary, options.diversity_rate)
        elif not constrained:
            stock = search.PrefixConstrainedBeamSearch(vocabulary, allowed_tokens)
        elif constraints is None:
            raise InputError("--constraints are read by fairseq-interactive, after a tab on each line")
        else:
            stock = search.LexicallyConstrainedBeamSearch(vocabulary, constrained)
            stock.init_constraints(constraints, min(options.beam, tokenizer.vocab_size - 1))
            return ConstraintStrategy(stock, ids)
        return FairseqStrategy(stock, ids)

    return build


class _Vocabulary:
    """What fairseq's searches ask of a dictionary."""

    def __init__(self, tokenizer: Tokenizer, end: int) -> None:
        self.size, special = tokenizer.vocab_size, tokenizer.special
        self.pad, self.unk, self.eos = lambda: special.pad, lambda: special.unk, lambda: end

    def __len__(self) -> int:
        return self.size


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


class ConstraintStrategy(FairseqStrategy):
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
