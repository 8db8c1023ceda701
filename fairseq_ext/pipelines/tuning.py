"""Searches the decoding settings on a validation set, one kind of setting at a time, within a time budget."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.results import Result
from fairseq_ext.evaluation.scoring import ScoreOptions, score
from fairseq_ext.text.languages import base_language
from fairseq_ext.translator import Translator

logger = logging.getLogger(__name__)

PROBE_LINES = 64  # timed first, to see how many lines the budget allows
FEWEST_LINES = 100  # on fewer, a gain is mostly chance
PLANNED_DECODINGS = 80  # the cost of a whole search, in plain decodings
FAULT_COST = 10  # chrF2 points for all lines being off-target or oscillating, so 0.1 for one in a hundred
LEAST_GAIN = 0.1  # what a change must bring
SIGNIFICANCE = 0.1  # if the best setting's gain is likelier than this by chance, plain decoding is advised


@dataclass(frozen=True)
class Trial:
    method: MethodOptions
    output: Text
    result: Result
    seconds: float

    @property
    def chrf(self) -> float:
        return self.result.measures["chrf"].score

    @property
    def merit(self) -> float:
        faulty = {*self.result.off_target, *self.result.oscillating, *self.result.tng}
        return self.chrf - FAULT_COST * len(faulty) / self.result.lines


@dataclass(frozen=True)
class Outcome:
    plain: Trial
    best: Trial  # the plain one, unless another is clearly better
    p_value: float | None
    trials: Sequence[Trial]
    finished: bool  # within the budget


class Tuner:
    def __init__(
        self, translator: Translator, sources: Sequence[str], references: Sequence[str], seconds: float
    ) -> None:
        self.translator, self.deadline = translator, time.monotonic() + seconds
        self.given = translator.method
        self.plain = replace(self.given.without_contrast(), contrast_when="always", fit_max_len=False)
        self.options = ScoreOptions(
            source_lang=translator.languages.source, target_lang=translator.languages.target, resamples=0
        )
        self.trials: list[Trial] = []
        self.finished = True
        pairs = random.Random(0).sample(list(zip(sources, references, strict=True)), len(sources))
        self._use(pairs[:PROBE_LINES])
        per_line = self._decode(self.plain).seconds / len(self.source.lines)
        self._use(pairs[: max(FEWEST_LINES, int(seconds / PLANNED_DECODINGS / per_line))])
        logger.info("tuning on %d of %d lines", len(self.source.lines), len(sources))

    def run(self) -> Outcome:
        plain = best = self._try(self.plain)
        assert plain and best
        # The weights come twice: selective contrast repairs loops, so it can bear larger ones.
        weights = [self._languages, self._sources]
        for kind in [self._ensembles, *weights, self._selective, *weights, self._amateurs, self._selective]:
            incumbent = best
            for trial in filter(None, map(self._try, kind(incumbent.method))):
                # Leaving good sentences alone is safer and mostly faster, so it wins a near tie.
                needed = -LEAST_GAIN if kind == self._selective else LEAST_GAIN
                if trial.merit > incumbent.merit + needed and (best is incumbent or trial.merit > best.merit):
                    best = trial
        if best is plain:
            return Outcome(plain, plain, None, self.trials, self.finished)
        corpus = Corpus(self.source, [plain.output, best.output], self.reference)
        p_value = score(corpus, replace(self.options, resamples=1000))[1].measures["chrf"].p_value
        clear = best.chrf > plain.chrf and p_value is not None and p_value < SIGNIFICANCE
        return Outcome(plain, best if clear else plain, p_value, self.trials, self.finished)

    def _ensembles(self, method: MethodOptions) -> Iterator[MethodOptions]:
        members = range(len(self.translator.options.paths))
        if len(members) > 1:
            yield replace(method, ensemble_mode="logprob" if method.ensemble_mode == "prob" else "prob")
            for own, others in ((3, 1), (0, 1), (1, 0)):  # a member favoured, left out, and alone
                for member in members:
                    weights = ",".join(str(own if each == member else others) for each in members)
                    yield replace(method, ensemble_weights=weights)

    def _languages(self, method: MethodOptions) -> Iterator[MethodOptions]:
        for languages in ("en", "src"):
            for weight in (1.0, 0.9, 0.5, 0.1):
                source = min(method.source_contrast, round(1 - weight, 2))
                yield replace(method, language_contrast=weight, contrast_langs=languages, source_contrast=source)

    def _sources(self, method: MethodOptions) -> Iterator[MethodOptions]:
        for weight in (0.7, 0.9, 0.5, 0.3, 0.1):
            language = min(method.language_contrast, round(1 - weight, 2))
            yield replace(method, source_contrast=weight, language_contrast=language)

    def _amateurs(self, method: MethodOptions) -> Iterator[MethodOptions]:
        amateurs = [self.given.amateur, "decoder-only", "attention-scale:0.25", "early-exit:1"]
        for strength in ({}, {"amateur_weight": 0.2}):
            for amateur in filter(None, dict.fromkeys(amateurs)):
                yield replace(method, amateur=amateur, **strength)  # type: ignore[arg-type]

    def _selective(self, method: MethodOptions) -> Iterator[MethodOptions]:
        if method.has_contrast():
            yield replace(method, contrast_when="flagged")

    def _try(self, method: MethodOptions) -> Trial | None:
        """None if the models cannot do this, if it equals an earlier trial, or if time is up."""
        try:
            method = self._canonical(method)
        except InputError:
            return None
        if any(trial.method == method for trial in self.trials):
            return None
        if self.trials and time.monotonic() + max(trial.seconds for trial in self.trials) > self.deadline:
            self.finished = False
            return None
        self.trials.append(self._decode(method))
        logger.info("chrF2 %5.2f  %s", self.trials[-1].chrf, " ".join(method.as_flags()) or "plain")
        return self.trials[-1]

    def _canonical(self, method: MethodOptions) -> MethodOptions:
        """One spelling for settings that decode alike. Raises if the models cannot be run so."""
        source, target = map(base_language, self.translator.languages)
        wrong = source if method.contrast_langs == "src" else method.contrast_langs
        if not method.language_contrast or wrong == target:
            method = replace(method, language_contrast=0.0, contrast_langs=MethodOptions.contrast_langs)
        elif wrong == source:
            method = replace(method, contrast_langs="src")
        self.translator.with_method(method)
        return method

    def _use(self, pairs: Sequence[tuple[str, str]]) -> None:
        self.source, self.reference = (Text("validation", side) for side in zip(*pairs, strict=True))

    def _decode(self, method: MethodOptions) -> Trial:
        start = time.monotonic()
        output = Text("trial", self.translator.with_method(method).translate(self.source.lines))
        seconds = time.monotonic() - start
        return Trial(method, output, score(Corpus(self.source, [output], self.reference), self.options)[0], seconds)
