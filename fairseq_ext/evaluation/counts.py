"""The counts behind a sacreBLEU score, which can be summed over sentences. Its methods for them are private."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import CHRF

_CHRF = CHRF()


def sentence_counts(hypotheses: Sequence[str], references: Sequence[str], metric: Any = _CHRF) -> np.ndarray:
    """A row for each sentence."""
    return np.array(metric._extract_corpus_statistics(hypotheses, [references]))


def score_of(counts: Sequence[int] | np.ndarray, metric: Any = _CHRF) -> float:
    return float(metric._compute_score_from_stats(list(map(int, counts))).score)
