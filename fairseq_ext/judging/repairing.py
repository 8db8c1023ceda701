"""Decides which translations are worth repairing, and whether a candidate is a repair."""

from collections.abc import Sequence
from typing import NamedTuple

from fairseq_ext.judging.evidence import GOOD_SUPPORT, Evidence
from fairseq_ext.judging.judge import Verdict
from fairseq_ext.judging.untranslated import content_words

SHORTISH = -0.55  # a length deviation: no flag yet, but often a lost phrase
# What each sign counts for in a candidate's merit, and by how much a repair must lead.
RISK_WEIGHT, LENGTH_WEIGHT, SUPPORT_WEIGHT, CONFIDENCE_WEIGHT, UNTRANSLATED_WEIGHT = 0.4, 0.2, 0.5, 0.1, 0.05
SIMILARITY_WEIGHT = 0.5
LANGUAGE_WEIGHT = 1.0  # it must outweigh the model's own evidence, which is on the side of the wrong language
LEAST_GAIN = 0.06
SUPPORT_SLACK, SIMILARITY_SLACK = 0.05, 0.02


class Reviewed(NamedTuple):
    verdict: Verdict  # with the model's evidence applied
    evidence: Evidence

    @property
    def merit(self) -> float:
        verdict, evidence = self
        return (
            SUPPORT_WEIGHT * min(evidence.support or 0, GOOD_SUPPORT)  # beyond that, copying scores best
            + SIMILARITY_WEIGHT * (0 if verdict.off_target else verdict.similarity or 0)
            + CONFIDENCE_WEIGHT * evidence.confidence
            - (LANGUAGE_WEIGHT if is_in_another_language(verdict) else 0)
            - RISK_WEIGHT * verdict.risk
            - LENGTH_WEIGHT * abs(verdict.length_deviation)
            - UNTRANSLATED_WEIGHT * len(verdict.untranslated)
        )

    def is_as_faithful_as(self, plain: "Reviewed") -> bool:
        """A candidate that is only free of symptoms has traded a visible failure for an invisible one."""
        own, theirs = self.verdict, plain.verdict
        if own.fidelity.is_changed and not theirs.fidelity.is_changed:
            return False
        if is_in_another_language(theirs):  # a copy keeps every name and is as close to its source as can be
            return True
        return (
            set(own.fidelity.lost) <= set(theirs.fidelity.lost)
            and (self.evidence.support or 0) >= min(plain.evidence.support or 0, GOOD_SUPPORT) - SUPPORT_SLACK
            and (own.similarity or 0) >= (theirs.similarity or 0) - SIMILARITY_SLACK
        )


def is_in_another_language(verdict: Verdict) -> bool:
    return bool({"copied", "off-target", "untranslated"}.intersection(verdict.flags))


def is_suspect(verdict: Verdict) -> bool:
    """Flagged, or with a sign that is too weak for a flag."""
    return bool(verdict.flags or content_words(verdict.untranslated) or verdict.length_deviation < SHORTISH)


def ranked(candidates: Sequence[Reviewed]) -> list[int]:
    """Their places: the repairs by merit, then the plain translation, which comes first here, then the rest."""
    plain = candidates[0]
    others = sorted(range(1, len(candidates)), key=lambda place: -candidates[place].merit)
    repairs = [
        place
        for place in others
        if candidates[place].merit > plain.merit + LEAST_GAIN and candidates[place].is_as_faithful_as(plain)
    ]
    return [*repairs, 0, *(place for place in others if place not in repairs)]
