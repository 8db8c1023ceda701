"""sacreBLEU's paired bootstrap test of chrF2, widened from one system to the mean of several."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.evaluation.counts import score_of

RESAMPLES, SEED = 1000, 12345  # as in sacreBLEU


def paired_p_value(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> float:
    """How often chance alone would make the two groups' mean scores differ as much. Each is a system's counts."""

    def difference(rows: np.ndarray | slice) -> float:
        first, second = (np.mean([score_of(system[rows].sum(0)) for system in group]) for group in (before, after))
        return abs(float(second - first))

    observed, sentences, random = difference(slice(None)), len(before[0]), np.random.default_rng(SEED)
    if not observed:
        return 1.0
    resampled = np.array([difference(random.choice(sentences, sentences)) for _ in range(RESAMPLES)])
    return (int((resampled - resampled.mean() > observed).sum()) + 1) / (RESAMPLES + 1)
