"""sacreBLEU's paired bootstrap test of chrF2, widened from one system to the mean of several."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import CHRF

RESAMPLES, SEED = 1000, 12345  # as in sacreBLEU
_CHRF = CHRF()


def chrf_statistics(hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """A row of counts for each sentence."""
    return np.array(_CHRF._extract_corpus_statistics(hypotheses, [references]))


def chrf_of(counts: np.ndarray) -> float:
    return float(_CHRF._compute_score_from_stats(counts.tolist()).score)


def paired_p_value(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> float:
    """How often chance alone would make the two groups' mean scores differ as much. Each is a system's statistics."""

    def difference(rows: np.ndarray | slice) -> float:
        first, second = (np.mean([chrf_of(system[rows].sum(0)) for system in group]) for group in (before, after))
        return abs(float(second - first))

    observed, sentences, random = difference(slice(None)), len(before[0]), np.random.default_rng(SEED)
    if not observed:
        return 1.0
    resampled = np.array([difference(random.choice(sentences, sentences)) for _ in range(RESAMPLES)])
    return (int((resampled - resampled.mean() > observed).sum()) + 1) / (RESAMPLES + 1)
