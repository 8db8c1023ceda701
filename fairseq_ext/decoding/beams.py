"""The search's bookkeeping: live and finished hypotheses. Shapes: B sentences, W hypotheses, T steps."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.scores import Candidates


class Hypothesis(NamedTuple):
    tokens: np.ndarray  # with any leading tag, and the end token
    token_scores: np.ndarray
    score: float
    top: tuple[np.ndarray, np.ndarray] | None = None  # tokens and log-probabilities after the tags, (T, k)
    faults: tuple[str, ...] = ()  # what the detectors found in its text, if they were asked


def survivors(candidates: Candidates, ends: Tensor, width: int) -> tuple[Tensor, Tensor, Candidates]:
    """Which candidates end, then the places of the first `width` others, and those themselves."""
    possible = candidates.totals > -math.inf
    ending = possible & (candidates.tokens[:, :, None] == ends).any(-1)
    stops = ending | ~possible
    chosen = stops.to(torch.uint8).argsort(dim=1, stable=True)[:, :width]
    totals = candidates.totals.masked_fill(stops, -math.inf)
    return ending, chosen, Candidates(*(x.gather(1, chosen) for x in (totals, *candidates[1:])))


class Beams:
    """A hypothesis whose total is -inf is dead: it only fills its place."""

    def __init__(self, sentences: int, width: int, *, start: int, ends: Tensor, options: SearchOptions) -> None:
        """Any of `ends` finishes a hypothesis. The first is the one that is forced at a limit."""
        self.options, self.ends, self.end, device = options, ends, int(ends[0]), ends.device
        self.sentences = list(range(sentences))  # which sentence each row is
        self.finished: list[list[Hypothesis]] = [[] for _ in range(sentences)]
        # Column 0 of both is the start.
        self.tokens = torch.full((sentences, width, 1), start, device=device)
        self.running_totals = torch.zeros(sentences, width, 1, device=device)

    @property
    def totals(self) -> Tensor:
        return self.running_totals[:, :, -1]

    @property
    def width(self) -> int:
        return self.tokens.size(1)

    def advance(self, candidates: Candidates, width: int) -> tuple[Tensor, Tensor]:
        """Finish the leading candidates that end, and go on with the first `width` of the others.

        Returns which candidates go on and their parents, both (B, width).
        """
        ending, chosen, (totals, tokens, parents) = survivors(candidates, self.ends, width)
        self._finish(candidates, ending[:, :width])
        history = parents[:, :, None].expand(-1, -1, self.tokens.size(2))
        self.tokens = torch.cat([self.tokens.gather(1, history), tokens[:, :, None]], dim=2)
        self.running_totals = torch.cat([self.running_totals.gather(1, history), totals[:, :, None]], dim=2)
        return chosen, parents

    def unfinished_rows(self) -> list[int]:
        best = self.totals[:, 0].tolist()  # live hypotheses come first
        return [
            row
            for row, sentence in enumerate(self.sentences)
            if best[row] > -math.inf and len(self.finished[sentence]) < self.options.beam_size
        ]

    def keep(self, rows: Tensor) -> None:
        self.sentences = [self.sentences[row] for row in rows.tolist()]
        self.tokens, self.running_totals = self.tokens[rows], self.running_totals[rows]

    def move_to(self, device: torch.device | str) -> None:
        self.tokens, self.running_totals, self.ends = (
            x.to(device) for x in (self.tokens, self.running_totals, self.ends)
        )

    def results(self) -> list[list[Hypothesis]]:
        return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in self.finished]

    def _finish(self, candidates: Candidates, ends: Tensor) -> None:
        rows, places = ends.nonzero(as_tuple=True)
        if not len(rows):
            return
        parents = candidates.parents[rows, places]
        tokens = self.tokens[rows, parents].roll(-1, dims=1)
        tokens[:, -1] = candidates.tokens[rows, places]
        totals = candidates.totals[rows, places]
        token_scores = self.running_totals[rows, parents].diff(dim=1, append=totals[:, None])
        if self.options.normalize_scores:
            totals = totals / tokens.size(1) ** self.options.len_penalty
        found = map(Hypothesis, tokens.cpu().numpy(), token_scores.cpu().numpy(), totals.tolist())
        for row, hypothesis in zip(rows.tolist(), found, strict=True):
            finished = self.finished[self.sentences[row]]
            if len(finished) < self.options.beam_size:
                finished.append(hypothesis)
