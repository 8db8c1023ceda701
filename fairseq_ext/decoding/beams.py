"""The search's bookkeeping: live and finished hypotheses. Shapes: B sentences, W hypotheses, T steps.

It is in NumPy, whose operations on small arrays cost less than torch's.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.scores import Candidates
from fairseq_ext.judging.evidence import Evidence
from fairseq_ext.judging.judge import Verdict


class Hypothesis(NamedTuple):
    tokens: np.ndarray  # with any leading tag, and the end token
    token_scores: np.ndarray
    score: float
    top: tuple[np.ndarray, np.ndarray] | None = None  # tokens and log-probabilities after the tags, (T, k)
    cut: bool = False  # the length limit ended it
    repaired: bool = False  # it has replaced one that looked wrong
    verdict: Verdict | None = None  # on its text alone, if it was screened
    evidence: Evidence | None = None  # likewise


def survivors(candidates: Sequence[Any], ends: Any, width: int, library: Any = np) -> tuple[Any, Any, list[Any]]:
    """Which candidates end, then the places of the first `width` others, and those themselves.

    A CUDA graph has to choose the same, so this takes tensors too, with torch as the `library`.
    """
    totals, tokens, parents = candidates
    possible = totals > -math.inf
    ending = possible & (tokens[:, :, None] == ends).any(-1)
    stops = ending | ~possible
    ones = library.ones_like(tokens)
    chosen = (stops * tokens.shape[1] + ones.cumsum(1)).argsort(1)[:, :width]
    rows = ones[:, :1].cumsum(0) - 1
    return ending, chosen, [x[rows, chosen] for x in (library.where(stops, -math.inf, totals), tokens, parents)]


class Beams:
    """A hypothesis whose total is -inf is dead: it only fills its place."""

    def __init__(self, sentences: int, width: int, *, start: int, ends: Sequence[int], options: SearchOptions) -> None:
        """Any of `ends` finishes a hypothesis. The first is the one that is forced at a limit."""
        self.options, self.ends, self.end = options, np.array(ends), ends[0]
        self.sentences = list(range(sentences))  # which sentence each row is
        self.finished: list[list[Hypothesis]] = [[] for _ in range(sentences)]
        self.over: set[int] = set()  # the sentences whose search has stopped
        # Column 0 of both is the start.
        self.tokens = np.full((sentences, width, 1), start, np.int64)
        self.running_totals = np.zeros((sentences, width, 1), np.float32)

    @property
    def totals(self) -> np.ndarray:
        return self.running_totals[:, :, -1]

    @property
    def width(self) -> int:
        return self.tokens.shape[1]

    def advance(self, candidates: Candidates, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Finish the leading `candidates` that end, and go on with the first `width` of the others.

        Returns which candidates go on and their parents, both (B, width).
        """
        arrays = [part.numpy() for part in candidates]
        ending, chosen, (totals, tokens, parents) = survivors(arrays, self.ends, width)
        rows, places = ending[:, :width].nonzero()
        if len(rows):
            self._finish(rows, *(part[rows, places] for part in arrays))
        history = np.arange(len(parents))[:, None], parents
        self.tokens = np.concatenate([self.tokens[history], tokens[:, :, None]], axis=2)
        self.running_totals = np.concatenate([self.running_totals[history], totals[:, :, None]], axis=2)
        self._stop_sentences()
        return chosen, parents

    def unfinished_rows(self) -> list[int]:
        return [row for row, sentence in enumerate(self.sentences) if sentence not in self.over]

    def keep(self, rows: list[int]) -> None:
        self.sentences = [self.sentences[row] for row in rows]
        self.tokens, self.running_totals = self.tokens[rows], self.running_totals[rows]

    def results(self) -> list[list[Hypothesis]]:
        return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in self.finished]

    def _finish(self, rows: np.ndarray, totals: np.ndarray, ends: np.ndarray, parents: np.ndarray) -> None:
        tokens = np.concatenate([self.tokens[rows, parents, 1:], ends[:, None]], axis=1)
        running = np.concatenate([self.running_totals[rows, parents], totals[:, None]], axis=1)
        found = map(Hypothesis, tokens, running[:, 1:] - running[:, :-1], self._normalised(totals, tokens.shape[1]))
        for row, hypothesis in zip(rows.tolist(), found, strict=True):
            finished = self.finished[self.sentences[row]]
            if self.sentences[row] in self.over:  # a CUDA graph runs on for some steps
                continue
            if len(finished) < self.options.beam:
                finished.append(hypothesis)
            elif self.options.no_early_stop:
                finished[:] = sorted([*finished, hypothesis], key=_score, reverse=True)[:-1]

    def _stop_sentences(self) -> None:
        """fairseq stops at a full beam of finished hypotheses; transformers goes on while a live one beats any."""
        leaders = self._normalised(self.totals[:, 0], self.tokens.shape[2] - 1)  # live hypotheses come first
        for sentence, leader in zip(self.sentences, leaders, strict=True):
            finished = self.finished[sentence]
            if leader == -math.inf or (
                len(finished) == self.options.beam
                and not (self.options.no_early_stop and leader > min(map(_score, finished)))
            ):
                self.over.add(sentence)

    def _normalised(self, totals: np.ndarray, length: int) -> list[float]:
        return self.options.normalised(totals, length).tolist()


def _score(hypothesis: Hypothesis) -> float:
    return hypothesis.score
