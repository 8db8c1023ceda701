"""Learns how to choose among systems' candidates, from a validation set.

A few hundred lines cannot fix a free weight for each system. So a weight follows from the system's own chrF, and only
its steepness and the signs' coefficients are searched for.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.judging.choosing import Candidate, Coefficients, Weighting, chrf_table, merits_of, shares, signs_of

STEEPNESSES = (0, 5, 10, 20, 40)  # at 10, a system that is 7 chrF behind the best has half its weight
COEFFICIENTS = (0.1, 0.2, 0.4, 0.8)
SCORE_COEFFICIENTS = (0, 0.025, 0.05, *COEFFICIENTS)
TEMPERATURE = 0.02  # of merit. Near ties are shared out, so that no setting wins by their luck
FOLDS = 5
LEAST_LINES = 20  # fewer can show no clear gain


class Learnt(NamedTuple):
    """chrF is the lines' mean with β = 1, by their references' lengths, from 0 to 100."""

    weighting: Weighting
    system_chrf: tuple[float, ...]  # of each system's first candidates
    gain: float  # of choosing over the best system, on lines held out in turn
    standard_error: float  # of that gain. Unless the gain is larger, `weighting` is the best system alone


def learn_weighting(lines: Sequence[Sequence[Candidate]], references: Sequence[str], systems: int) -> Learnt:
    """`lines` has each line's candidates, of systems numbered from 0. A system lists its own best first."""
    if not lines or len(lines) != len(references) or not all(lines):
        raise InputError("learning weights needs lines, each with a reference and at least one candidate")
    texts = ([each.text for each in line] for line in lines)
    chrf = [chrf_table(own, [reference])[:, 0] for own, reference in zip(texts, references, strict=True)]
    sizes = np.array([len(reference) + 1.0 for reference in references])
    sizes /= sizes.sum()
    alone = np.array([_first_of_each(line, own, systems) for line, own in zip(lines, chrf, strict=True)])
    quality = sizes @ alone
    best = int(quality.argmax())

    weights, coefficients = _settings(quality, lines)
    outcomes = np.array([_outcomes(line, own, weights, coefficients) for line, own in zip(lines, chrf, strict=True)])
    expected, chosen = outcomes[:, 0] * sizes[:, None], outcomes[:, 1]  # (lines, settings)
    folds, gains = np.arange(len(lines)) % FOLDS, np.zeros(len(lines))
    for fold in range(FOLDS):  # the best system is picked without the fold too, or it would have the luck of the draw
        held, rest = folds == fold, folds != fold
        gains[held] = chosen[held, expected[rest].sum(0).argmax()] - alone[held, (sizes[rest] @ alone[rest]).argmax()]
    gain = sizes @ gains
    error = np.sqrt(sizes**2 @ (gains - gain) ** 2)

    if len(lines) >= LEAST_LINES and gain > error:
        at = expected.sum(0).argmax()
        weighting = Weighting(tuple(weights[at].tolist()), Coefficients(*coefficients[at].tolist()))
    else:
        weighting = Weighting(tuple(float(each == best) for each in range(systems)), Coefficients(0, 0, 0), best)
    return Learnt(weighting, tuple((100 * quality).tolist()), 100 * float(gain), 100 * float(error))


def _first_of_each(line: Sequence[Candidate], chrf: np.ndarray, systems: int) -> list[float]:
    """The chrF of each system's first candidate, or 0 if it has none."""
    own = [each.system for each in line]
    return [chrf[own.index(system)] if system in own else 0.0 for system in range(systems)]


def _settings(quality: np.ndarray, lines: Sequence[Sequence[Candidate]]) -> tuple[np.ndarray, np.ndarray]:
    """(settings, systems) and (settings, signs). A sign that no candidate has gets no coefficient."""
    candidates = list(itertools.chain.from_iterable(lines))
    verdicts = [each.verdict for each in candidates if each.verdict]
    grid = np.array(
        list(
            itertools.product(
                STEEPNESSES,
                COEFFICIENTS if verdicts else [0],
                COEFFICIENTS if any(each.similarity is not None for each in verdicts) else [0],
                SCORE_COEFFICIENTS if any(each.score is not None for each in candidates) else [0],
            )
        ),
        float,
    )
    # Rounded here, so that weights that are printed and given again choose the same.
    return np.exp(grid[:, :1] * (quality - quality.max())).round(3), grid[:, 1:]


def _outcomes(line: Sequence[Candidate], chrf: np.ndarray, weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(2, settings): the chrF to expect of a slightly random choice, and that of the best merit."""
    texts, systems, verdicts, scores = zip(*line, strict=True)
    merits = merits_of(chrf_table(texts, texts), signs_of(verdicts, scores), shares(weights, systems), coefficients)
    odds = np.exp((merits - merits.max(1, keepdims=True)) / TEMPERATURE)
    return np.stack([odds @ chrf / odds.sum(1), chrf[merits.argmax(1)]])
