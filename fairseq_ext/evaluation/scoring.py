"""Runs every metric and the judge on a corpus."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from fairseq_ext import processes
from fairseq_ext.errors import InputError, JobError
from fairseq_ext.evaluation.comet import measure_comet, require_comet
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.counts import counts_of_systems, score_of
from fairseq_ext.evaluation.metrics import Metrics
from fairseq_ext.evaluation.results import Result
from fairseq_ext.judging.judge import Judge, Verdict, load_judge
from fairseq_ext.judging.oscillation import oscillating, tng
from fairseq_ext.text.lines import plain_line

logger = logging.getLogger(__name__)

PART_LINES = 1000
LONG_JOB = 5  # parts; from here on, all cores are used and progress is shown
TOKENISED_LINES = 100  # that end in " .", for a warning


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
    similarity_model: str | None = None

    def __post_init__(self) -> None:
        for limit in (*self.chrf_thresholds, *self.bleu_thresholds):
            if not 0 <= limit <= 100:
                raise InputError(f"a threshold must be from 0 to 100, not {limit:g}")
        if self.resamples < 0:
            raise InputError(f"--resamples must be 0 or more, not {self.resamples}")
        if self.comet is not None:
            require_comet()


class _Part(NamedTuple):
    """Some consecutive lines."""

    first: int  # their first one's number
    source: Sequence[str]
    systems: Sequence[Sequence[str]]
    reference: Sequence[str]


class _Findings(NamedTuple):
    results: list[Result]  # of each system, without measures
    counts: dict[str, np.ndarray]  # by metric: (systems, lines, counts)


@dataclass(frozen=True)
class _Scorer:
    options: ScoreOptions
    metrics: Metrics | None
    judge: Judge

    def __call__(self, part: _Part) -> _Findings:
        # Text that differs only in how its accents and spaces are encoded scores the same.
        source, reference, *systems = (list(map(plain_line, x)) for x in (part.source, part.reference, *part.systems))
        judged = zip(systems, self.judge.assess_systems(source, systems), strict=True)
        results = [self._judged(part.first, source, system, verdicts) for system, verdicts in judged]
        if not self.metrics:
            return _Findings(results, {})
        counts = {key: counts_of_systems(systems, reference, metric) for key, metric in self.metrics.by_key.items()}

        def sentence_scores(key: str, system: int) -> list[float]:
            assert self.metrics
            rows = zip(counts[key][system].tolist(), systems[system], reference, strict=True)
            metric = self.metrics.for_sentences[key]
            return [score_of(row, metric) if line or wanted else 100.0 for row, line, wanted in rows]

        for system, result in enumerate(results):
            result.sentence_chrf = sentence_scores("chrf", system)
            result.chrf_below = _below(part.first, result.sentence_chrf, self.options.chrf_thresholds)
            if self.options.bleu_thresholds:
                result.bleu_below = _below(part.first, sentence_scores("bleu", system), self.options.bleu_thresholds)
        return _Findings(results, counts)

    def _judged(self, first: int, source: Sequence[str], system: Sequence[str], verdicts: Sequence[Verdict]) -> Result:
        numbered = list(enumerate(verdicts, first))
        # The judge's one flag stands for two rules, which are also reported apart.
        loops = {n: (source[n - first], system[n - first]) for n, verdict in numbered if "oscillating" in verdict.flags}
        return Result(
            name="",
            lines=len(verdicts),
            target_known=self.judge.detector.knows_target,
            off_target={number: verdict.off_target for number, verdict in numbered if verdict.off_target},
            oscillating=[number for number, pair in loops.items() if oscillating(*pair)],
            tng=[number for number, pair in loops.items() if tng(*pair)],
            flags={number: verdict.flags for number, verdict in numbered if verdict.flags},
            risk=[verdict.risk for verdict in verdicts],
            similarity=[verdict.similarity for verdict in verdicts if verdict.similarity is not None],
        )


def score(corpus: Corpus, options: ScoreOptions, *, progress: bool = False) -> list[Result]:
    """One result for each system."""
    if not corpus.reference and (options.spbleu or options.bleu_thresholds):
        raise InputError("--spbleu and --bleu-thresholds need --ref")
    metrics = Metrics(options.target_lang, options.bleu_tokenizer, options.spbleu) if corpus.reference else None
    judge = load_judge(options.source_lang, options.target_lang, options.similarity_model)
    for system in corpus.systems if metrics else ():
        if sum(line.endswith(" .") for line in system.lines) >= TOKENISED_LINES:
            logger.warning("%s looks tokenised, which lowers its scores: detokenise it", system.name)
    lines = len(corpus.source.lines)
    is_long = lines >= LONG_JOB * PART_LINES
    results = [Result(system.name, 0, judge.detector.knows_target, {}, [], []) for system in corpus.systems]
    counts: dict[str, np.ndarray] = {}
    with tqdm(total=lines, unit=" lines", disable=not (progress and (is_long or judge.encoder)), leave=False) as bar:
        # An encoder uses all cores itself, and neither its threads nor its GPU would survive a fork.
        in_parallel = is_long and options.similarity_model is None
        for found in _score_parts(_Scorer(options, metrics, judge), corpus, in_parallel=in_parallel):
            done = results[0].lines
            for key, own in found.counts.items():
                if key not in counts:
                    counts[key] = np.empty((len(own), lines, own.shape[2]), own.dtype)
                counts[key][:, done : done + own.shape[1]] = own
            for result, more in zip(results, found.results, strict=True):
                result.extend(more)
            bar.update(results[0].lines - done)
    measures = metrics.measure(counts, options.resamples, progress=progress and is_long) if metrics else {}
    if options.comet is not None:
        reference = corpus.reference and _plain(corpus.reference)
        plain = Corpus(_plain(corpus.source), list(map(_plain, corpus.systems)), reference)
        measures["comet"] = measure_comet(plain, options.comet)
    for index, result in enumerate(results):
        result.measures = {key: by_system[index] for key, by_system in measures.items()}
    return results


def _score_parts(scorer: _Scorer, corpus: Corpus, *, in_parallel: bool) -> Iterator[_Findings]:
    reference = corpus.reference.lines if corpus.reference else ()
    cuts = (slice(start, start + PART_LINES) for start in range(0, len(corpus.source.lines), PART_LINES))
    parts = (
        _Part(cut.start + 1, corpus.source.lines[cut], [each.lines[cut] for each in corpus.systems], reference[cut])
        for cut in cuts
    )
    cores = len(os.sched_getaffinity(0)) if in_parallel and processes.can_fork() else 1
    if cores == 1:
        yield from map(scorer, parts)
        return
    workers = processes.Pool(cores, scorer)
    try:
        yield from workers.map(parts)
    except BrokenProcessPool:
        raise JobError("a scoring process was killed, perhaps for memory") from None
    finally:
        workers.close()


def _plain(text: Text) -> Text:
    return Text(text.name, list(map(plain_line, text.lines)))


def _below(first: int, scores: Sequence[float], thresholds: Sequence[float]) -> dict[float, list[int]]:
    return {limit: [n for n, value in enumerate(scores, first) if value < limit] for limit in sorted(thresholds)}
