"""What is known of one system after scoring."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from fairseq_ext.evaluation.metrics import Measure
from fairseq_ext.judging.language_id import KINDS

METRIC_NAMES = {"chrf": "chrF2", "bleu": "BLEU", "spbleu": "spBLEU", "comet": "COMET"}
OTHER_FLAGS = ("empty", "copied", "too-short", "too-long", "numbers", "names", "spans")  # without their own fields


@dataclass
class Result:
    """Lists of integers are line numbers, from 1."""

    name: str
    lines: int
    target_known: bool
    off_target: dict[int, str]  # line number -> one of KINDS
    oscillating: list[int]
    tng: list[int]
    measures: dict[str, Measure] = field(default_factory=dict)
    sentence_chrf: list[float] = field(default_factory=list)
    chrf_below: dict[float, list[int]] = field(default_factory=dict)
    bleu_below: dict[float, list[int]] = field(default_factory=dict)
    flags: dict[int, tuple[str, ...]] = field(default_factory=dict)  # the judge's, of the lines that have any
    risk: list[float] = field(default_factory=list)  # of every line
    similarity: list[float] = field(default_factory=list)  # of every line, given an encoder

    def extend(self, later: "Result") -> None:
        """With what is known of the lines that follow."""
        self.lines += later.lines
        self.off_target.update(later.off_target)
        self.oscillating += later.oscillating
        self.tng += later.tng
        self.flags.update(later.flags)
        self.risk += later.risk
        self.similarity += later.similarity
        self.sentence_chrf += later.sentence_chrf
        for own, more in ((self.chrf_below, later.chrf_below), (self.bleu_below, later.bleu_below)):
            for limit, lines in more.items():
                own.setdefault(limit, []).extend(lines)

    def off_target_lines(self, kind: str) -> list[int]:
        return [number for number, found in self.off_target.items() if found == kind]

    def findings(self) -> dict[str, list[int]]:
        """The lines that each check picked, by its name for a reader."""
        others = (*OTHER_FLAGS, "detached") if self.similarity else OTHER_FLAGS
        return {
            "off-target": list(self.off_target),
            "oscillating": self.oscillating,
            "TNG": self.tng,
            **{flag: [number for number, flags in self.flags.items() if flag in flags] for flag in others},
            **{f"chrF2 < {limit:g}": lines for limit, lines in self.chrf_below.items()},
            **{f"BLEU < {limit:g}": lines for limit, lines in self.bleu_below.items()},
        }

    def flagged(self) -> dict[int, list[str]]:
        """Why each hard line is hard, in order. Of a metric's thresholds the lowest alone flags a line."""
        lowest = replace(
            self,
            chrf_below=dict(sorted(self.chrf_below.items())[:1]),
            bleu_below=dict(sorted(self.bleu_below.items())[:1]),
        )
        reasons = defaultdict(list)
        for name, lines in lowest.findings().items():
            for number in lines:
                reasons[number].append(name)
        return dict(sorted(reasons.items()))

    def to_json(self) -> dict[str, Any]:
        measures = self.measures.items()
        return {
            "hyp": self.name,
            "lines": self.lines,
            **{key: measure.score for key, measure in measures},
            "signatures": {key: measure.signature for key, measure in measures},
            "p_values": {key: measure.p_value for key, measure in measures if measure.p_value is not None},
            "intervals": {key: measure.interval for key, measure in measures if measure.interval is not None},
            "target_known": self.target_known,
            "off_target": list(self.off_target),
            "off_target_by_kind": {kind: self.off_target_lines(kind) for kind in KINDS},
            "oscillating": self.oscillating,
            "tng": self.tng,
            "chrf_below": self._shares(self.chrf_below),
            "bleu_below": self._shares(self.bleu_below),
            "risk": _rounded(self.risk),
            "flags": [self.flags.get(number, ()) for number in range(1, self.lines + 1)],
            **({"similarity": _rounded(self.similarity)} if self.similarity else {}),
        }

    def _shares(self, below: dict[float, list[int]]) -> dict[str, dict[str, Any]]:
        return {f"{limit:g}": {"share": len(lines) / self.lines, "lines": lines} for limit, lines in below.items()}


def _rounded(values: list[float]) -> list[float]:
    return [round(value, 5) for value in values]
