"""What the model that wrote a translation says about it."""

import math
from typing import NamedTuple

from fairseq_ext.judging.judge import Verdict

LEAST_SUPPORT, GOOD_SUPPORT = 0.7, 0.8
DOUBT_OF_CONFIDENCE = 0.5  # the most that low confidence adds


class Evidence(NamedTuple):
    confidence: float  # the tokens' mean log-probability
    # The share of the translation's surprisal that its source explains: 1 - log p(y | x) / log p(y | no source).
    # It is a ratio, so it reads alike for sure and unsure models: near 1 for a translation, near 0 for an invention.
    support: float | None = None
    cut: bool = False  # the length limit ended it
    least_support: float = LEAST_SUPPORT  # below this it is detached

    def applied(self, verdict: Verdict, least_confidence: float | None = None) -> Verdict:
        """A user's `least_confidence` decides what is detached, in place of the support."""
        if least_confidence is None:
            is_detached = self.support is not None and self.support < self.least_support
        else:
            is_detached = self.confidence < least_confidence
        flags = [flag for flag, holds in (("cut", self.cut), ("detached", is_detached)) if holds]
        return verdict.with_evidence(flags, DOUBT_OF_CONFIDENCE * (1 - math.exp(min(self.confidence, 0))))


def support_of(with_source: float, without_source: float) -> float:
    """From a translation's two total log-probabilities."""
    return 1 - with_source / without_source if without_source < 0 else 0.0
