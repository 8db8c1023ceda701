"""sacreBLEU's paired bootstrap test, with its draws, in memory that does not grow with their number."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_ext.evaluation.counts import CHRF2, score_of

RESAMPLES = 1000
DRAWS_AT_ONCE, ROWS_AT_ONCE = 1 << 24, 1 << 14  # sentences


def seed() -> int | None:
    value = os.environ.get("SACREBLEU_SEED", "12345")
    return None if value.lower() == "none" else int(value)


def resampled_scores(
    systems: Sequence[tuple[np.ndarray, Any]], resamples: int, *, progress: bool = False
) -> np.ndarray:
    """(systems, resamples). Each system is its sentences' counts and their metric, and all get the same draws."""
    sentences, random = len(systems[0][0]), np.random.default_rng(seed())
    scores, step = np.empty((len(systems), resamples)), max(DRAWS_AT_ONCE // sentences, 1)
    for first in tqdm(range(0, resamples, step), "resampling", disable=not progress, leave=False):
        times = np.empty((min(step, resamples - first), sentences), np.uint8)  # that each sentence is drawn
        for row in times:
            row[:] = np.bincount(random.choice(sentences, sentences), minlength=sentences)
        for place, (counts, metric) in enumerate(systems):
            parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, sentences, ROWS_AT_ONCE))
            sums: Any = sum(times[:, part].astype(float) @ counts[part].astype(float) for part in parts)
            scores[place, first : first + step] = [score_of(row, metric) for row in sums]
    return scores


def p_value(observed: float, resampled: np.ndarray) -> float:
    """How often chance alone would make two scores differ as much. Both are differences."""
    if not observed:  # sacreBLEU gives its smallest p, which would read as significant
        return 1.0
    sizes = np.abs(resampled)
    return (int((sizes - sizes.mean() > abs(observed)).sum()) + 1) / (len(sizes) + 1)


def paired_p_value(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> float:
    """For the mean chrF2 of two groups of systems. Each is a system's counts."""
    scores = resampled_scores([(counts, CHRF2) for counts in (*before, *after)], RESAMPLES)
    first, second = (np.mean([score_of(counts.sum(0)) for counts in group]) for group in (before, after))
    return p_value(float(second - first), scores[len(before) :].mean(0) - scores[: len(before)].mean(0))
