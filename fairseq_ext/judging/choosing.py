"""Chooses among translations of one source by minimum Bayes risk (Kumar and Byrne 2004), and by the judge."""

import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_ext.judging.judge import Verdict
from fairseq_ext.libraries import require

BETA = 1.0  # chrF2 would favour the longest candidate
LEAST_VOTE = 0.01  # of its weight, that the riskiest candidate keeps
TIE_BREAK = 1e-9  # for the heavier candidate


class Coefficients(NamedTuple):
    """What each sign counts for, beside a consensus that goes from 0 to 1."""

    risk: float = 0.2
    similarity: float = 0.1
    score: float = 0.4  # on the scale of a mean log-probability


DEFAULT_COEFFICIENTS = Coefficients()


class Candidate(NamedTuple):
    text: str
    system: int  # its place in `Weighting.systems`
    verdict: Verdict | None = None
    score: float | None = None  # higher is better


@dataclass(frozen=True)
class Weighting:
    """How to choose among several systems' candidates. Each system lists its own best first."""

    systems: tuple[float, ...]  # a weight each, which its candidates share
    coefficients: Coefficients = DEFAULT_COEFFICIENTS
    alone: int | None = None  # a system whose first candidate always wins

    def merits(self, candidates: Sequence[Candidate]) -> np.ndarray:
        texts, systems, verdicts, scores = zip(*candidates, strict=True)
        values = merits(texts, shares(np.array(self.systems), systems), verdicts, scores, self.coefficients)
        if self.alone in systems:
            values[systems.index(self.alone)] = values.max() + 1
        return values

    def choose(self, candidates: Sequence[Candidate]) -> int:
        """The best one's place."""
        return int(self.merits(candidates).argmax())


def merits(
    texts: Sequence[str],
    weights: Sequence[float] | np.ndarray,
    verdicts: Sequence[Verdict | None] | None = None,
    scores: Sequence[float | None] | None = None,
    coefficients: Coefficients = DEFAULT_COEFFICIENTS,
) -> np.ndarray:
    """For each candidate, its weighted mean chrF against all of them, and its signs. Higher is better."""
    missing = [None] * len(texts)
    signs = signs_of(missing if verdicts is None else verdicts, missing if scores is None else scores)
    return merits_of(chrf_table(texts, texts), signs, np.asarray(weights, float), np.array(coefficients))


def merits_of(agreement: np.ndarray, signs: np.ndarray, weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(..., candidates), for weights (..., candidates) and coefficients (..., signs)."""
    # Otherwise two systems that both copy the source, or both write nothing, would outvote one that translates.
    votes = weights * np.maximum(1 + signs[:, 0], LEAST_VOTE)
    votes /= np.maximum(votes.sum(-1, keepdims=True), np.finfo(float).tiny)
    return votes @ agreement.T + coefficients @ signs.T + TIE_BREAK * votes


def signs_of(verdicts: Sequence[Verdict | None], scores: Sequence[float | None]) -> np.ndarray:
    """(candidates, signs), in the order of `Coefficients`. A candidate without a score counts as the worst with one."""
    worst = min((score for score in scores if score is not None and np.isfinite(score)), default=0.0)
    rows = [
        (
            -verdict.risk if verdict else 0.0,
            (verdict and verdict.similarity) or 0.0,
            score if score is not None and np.isfinite(score) else worst,
        )
        for verdict, score in zip(verdicts, scores, strict=True)
    ]
    return np.array(rows, float)


def shares(weights: np.ndarray, systems: Sequence[int]) -> np.ndarray:
    """(..., systems) -> (..., candidates), so that a system gains no say by listing more."""
    counts = Counter(systems)
    return weights[..., list(systems)] / [counts[system] for system in systems]


def chrf_table(hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """(hypotheses, references), from 0 to 1. Equal texts score 1, even empty ones."""
    rows, columns = ({text: at for at, text in enumerate(dict.fromkeys(each))} for each in (hypotheses, references))
    table = np.array(_pairwise_chrf(list(rows), list(columns))) / 100
    for text in rows.keys() & columns.keys():
        table[rows[text], columns[text]] = 1
    return table[np.ix_([rows[text] for text in hypotheses], [columns[text] for text in references])]


def _pairwise_chrf(hypotheses: list[str], references: list[str]) -> list[list[float]]:
    require("choosing among translations", "fastchrf")
    from fastchrf import pairwise_chrf

    if _first_user() == os.getpid():
        return pairwise_chrf([hypotheses], [references], beta=BETA)[0]
    # A fork does not copy fastchrf's threads, and would wait for them for ever. One pair needs none.
    return [[pairwise_chrf([[one]], [[other]], beta=BETA)[0][0][0] for other in references] for one in hypotheses]


@functools.cache
def _first_user() -> int:
    return os.getpid()
