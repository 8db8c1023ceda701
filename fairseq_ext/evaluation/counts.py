"""The counts behind a sacreBLEU score, which can be summed over sentences. Its methods for them are private."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import CHRF

CHRF2 = CHRF()


def sentence_counts(hypotheses: Sequence[str], references: Sequence[str], metric: Any = CHRF2) -> np.ndarray:
    """A row for each sentence."""
    return counts_of_systems([hypotheses], references, metric)[0]


def counts_of_systems(systems: Sequence[Sequence[str]], references: Sequence[str], metric: Any) -> np.ndarray:
    """(systems, sentences, counts). Each reference is read once, and not kept."""
    counts = []
    for reference, *hypotheses in zip(references, *systems, strict=False):
        (wanted,) = metric._cache_references([[reference]])
        counts.append([metric._compute_segment_statistics(metric._preprocess_segment(x), wanted) for x in hypotheses])
    return np.array(counts, np.int32).swapaxes(0, 1)


def score_of(counts: Sequence[int] | np.ndarray, metric: Any = CHRF2) -> float:
    return float(metric._compute_score_from_stats(list(map(int, counts))).score)
