"""Runs every metric and detector on a corpus."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.comet import measure_comet, require_comet
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.language_id import OffTargetDetector
from fairseq_ext.evaluation.metrics import Metrics, measure
from fairseq_ext.evaluation.oscillation import oscillating, tng
from fairseq_ext.evaluation.results import Result
from fairseq_ext.text.lines import plain_line

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    target_lang: str
    source_lang: str = ""
    chrf_thresholds: Sequence[float] = (10, 45.6)
    bleu_thresholds: Sequence[float] = ()
    bleu_tokenizer: str | None = None
    spbleu: str | None = None
    comet: Sequence[str] | None = None  # flags for comet-score; None does not run it
    resamples: int = 1000

    def __post_init__(self) -> None:
        for limit in (*self.chrf_thresholds, *self.bleu_thresholds):
            if not 0 <= limit <= 100:
                raise InputError(f"a threshold must be from 0 to 100, not {limit:g}")
        if self.resamples < 0:
            raise InputError(f"--resamples must be 0 or more, not {self.resamples}")
        if self.comet is not None:
            require_comet()


def score(corpus: Corpus, options: ScoreOptions) -> list[Result]:
    """One result for each system."""
    if not corpus.reference and (options.spbleu or options.bleu_thresholds):
        raise InputError("--spbleu and --bleu-thresholds need --ref")
    reference = corpus.reference and _plain(corpus.reference)
    corpus = Corpus(_plain(corpus.source), list(map(_plain, corpus.systems)), reference)
    metrics = Metrics(options.target_lang, options.bleu_tokenizer, options.spbleu) if corpus.reference else None
    detector = OffTargetDetector(options.source_lang, options.target_lang)
    if not detector.knows_target:
        logger.warning("the language identifier does not know %r: off-target output is unknown", options.target_lang)
    results = [_detect(system, corpus.source, detector) for system in corpus.systems]
    measures = {}
    if metrics and corpus.reference:
        for key, metric in metrics.by_key.items():
            measures[key] = measure(metric, corpus.systems, corpus.reference.lines, options.resamples)
        for result, system in zip(results, corpus.systems, strict=True):
            result.sentence_chrf = metrics.sentence_chrf(system.lines, corpus.reference.lines)
            result.chrf_below = _below(result.sentence_chrf, options.chrf_thresholds)
            if options.bleu_thresholds:
                sentence_bleu = metrics.sentence_bleu(system.lines, corpus.reference.lines)
                result.bleu_below = _below(sentence_bleu, options.bleu_thresholds)
    if options.comet is not None:
        measures["comet"] = measure_comet(corpus, options.comet)
    for index, result in enumerate(results):
        result.measures = {key: by_system[index] for key, by_system in measures.items()}
    return results


def _detect(system: Text, source: Text, detector: OffTargetDetector) -> Result:
    pairs = list(enumerate(zip(source.lines, system.lines, strict=True), 1))
    return Result(
        name=system.name,
        lines=len(pairs),
        target_known=detector.knows_target,
        off_target={number: kind for number, line in enumerate(system.lines, 1) if (kind := detector.classify(line))},
        oscillating=[number for number, pair in pairs if oscillating(*pair)],
        tng=[number for number, pair in pairs if tng(*pair)],
    )


def _plain(text: Text) -> Text:
    """Text that differs only in how its accents and spaces are encoded scores the same."""
    return Text(text.name, list(map(plain_line, text.lines)))


def _below(scores: Sequence[float], thresholds: Sequence[float]) -> dict[float, list[int]]:
    return {limit: [number for number, value in enumerate(scores, 1) if value < limit] for limit in sorted(thresholds)}
