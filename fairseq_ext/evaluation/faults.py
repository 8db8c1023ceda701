"""Says, without a reference, why an output is no translation of its source."""

from fairseq_ext.evaluation.language_id import OffTargetDetector
from fairseq_ext.evaluation.oscillation import repeats_itself


def fault_of(source: str, output: str, detector: OffTargetDetector) -> str | None:
    if not output.strip():
        return "empty"
    if output.casefold().split() == source.casefold().split():
        return "copied"
    if repeats_itself(source, output):
        return "oscillating"
    return detector.classify(output) and "off-target"
