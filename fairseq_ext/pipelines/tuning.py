"""Searches the decoding settings on a validation set, within a time budget.

Each setting races the best so far on more and more lines, and is dropped as soon as it is behind.
"""

import itertools
import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.counts import score_of, sentence_counts
from fairseq_ext.evaluation.significance import paired_p_value
from fairseq_ext.judging.judge import NO_TRANSLATION
from fairseq_ext.pipelines.tuning_plan import Change, changes_to_try
from fairseq_ext.text.lines import plain_line
from fairseq_ext.translation.options import TextMethod
from fairseq_ext.translation.report import Translation
from fairseq_ext.translator import Translator

logger = logging.getLogger(__name__)

FIRST_LINES, GROWTH = 24, 3  # of a race's stages
CLEAR_LINES = 70  # from here on, a setting that is behind at all is dropped
FEWEST_LINES = 100  # on fewer, a gain is mostly chance
PLANNED_DECODINGS = 14  # what a whole search costs, in plain decodings of its lines
UNKNOWN_COST = 3  # of a setting that has not been timed yet, in plain decodings
FAULT_COST = 10  # chrF2 points for a line that is no translation, since a loop can raise chrF2
LEAST_GAIN = 0.1  # what a change must bring
SIGNIFICANCE = 0.1  # if the best setting's gain is likelier than this by chance, plain decoding is advised


@dataclass(eq=False)
class Trial:
    """One setting's translations of the first validation lines."""

    method: TextMethod
    lines: list[Translation] = field(default_factory=list)
    counts: list[np.ndarray] = field(default_factory=list)  # of chrF2
    seconds: float = 0.0

    @property
    def chrf(self) -> float:
        return score_of(np.sum(self.counts, 0))

    def flagged(self, *flags: str) -> np.ndarray:
        return np.array([any(flag in line.flags for flag in flags) for line in self.lines])

    def merit(self, count: int) -> float:
        return score_of(np.sum(self.counts[:count], 0)) - FAULT_COST * self.flagged(*NO_TRANSLATION)[:count].mean()


@dataclass(frozen=True)
class Outcome:
    plain: Trial
    best: Trial  # the plain one, unless another is clearly better
    p_value: float | None
    trials: Sequence[Trial]  # that came to an end
    untried: Sequence[str]  # for lack of time


class _OutOfTime(Exception):
    pass


class Tuner:
    def __init__(
        self, translator: Translator, sources: Sequence[str], references: Sequence[str], seconds: float
    ) -> None:
        self.translator, self.deadline = translator, time.monotonic() + seconds
        self.pairs = random.Random(0).sample(list(zip(sources, references, strict=True)), len(sources))
        self.plain = Trial(replace(translator.method.without_contrast(), contrast_when="always", fit_max_len=False))
        self._translate(self.plain, min(FIRST_LINES, len(sources)))
        affordable = int(seconds / self._seconds_a_line(self.plain))
        wanted = max(affordable // PLANNED_DECODINGS, min(FEWEST_LINES, affordable // (2 * UNKNOWN_COST)))
        del self.pairs[max(wanted, FIRST_LINES) :]
        logger.info("tuning on %d of %d lines", len(self.pairs), len(sources))
        self._translate(self.plain, len(self.pairs))
        self.trials = [self.plain]

    def run(self) -> Outcome:
        plain = best = self.plain
        untried = []
        for change in changes_to_try(self.translator, plain.lines):
            try:
                best = self._race(change, best)
            except _OutOfTime:
                untried.append(change.name)
        if best is plain:
            return Outcome(plain, plain, None, self.trials, untried)
        p_value = paired_p_value([np.array(plain.counts)], [np.array(best.counts)])
        is_clear = best.chrf > plain.chrf and p_value < SIGNIFICANCE
        return Outcome(plain, best if is_clear else plain, p_value, self.trials, untried)

    def _race(self, change: Change, best: Trial) -> Trial:
        """The winner. A setting that the models cannot run, or that has been tried, is passed over."""
        try:
            if change.learns:
                self._check_time(2 * len(self.pairs) * self._seconds_a_line(best))
            trial = Trial(change.apply(best.method, self.pairs))
            self.translator.with_method(trial.method)
        except InputError:
            return best
        if any(trial.method == earlier.method for earlier in self.trials):
            return best
        for count in (min(FIRST_LINES * GROWTH**stage, len(self.pairs)) for stage in itertools.count()):
            cost = self._seconds_a_line(trial) if trial.lines else UNKNOWN_COST * self._seconds_a_line(self.plain)
            self._check_time(cost * (count - len(trial.lines)))
            self._translate(trial, count)
            gain = trial.merit(count) - best.merit(count)
            if count == len(self.pairs) or gain < (0 if count >= CLEAR_LINES else -_standard_error(trial, best)):
                break
        self.trials.append(trial)
        logger.info("%+5.2f on %d lines: %s", gain, count, " ".join(trial.method.as_flags()))
        return trial if count == len(self.pairs) and gain > LEAST_GAIN else best

    def _translate(self, trial: Trial, count: int) -> None:
        if not (pairs := self.pairs[len(trial.lines) : count]):
            return
        start = time.monotonic()
        lines = list(self.translator.with_method(trial.method).report(source for source, _ in pairs))
        trial.seconds += time.monotonic() - start
        trial.lines += lines
        trial.counts.extend(sentence_counts([plain_line(x.text) for x in lines], [plain_line(x) for _, x in pairs]))

    def _seconds_a_line(self, trial: Trial) -> float:
        return trial.seconds / len(trial.lines)

    def _check_time(self, seconds: float) -> None:
        if time.monotonic() + seconds > self.deadline:
            raise _OutOfTime


def _standard_error(trial: Trial, other: Trial) -> float:
    """Of the difference in chrF2, on the trial's lines."""
    gains = [score_of(own) - score_of(theirs) for own, theirs in zip(trial.counts, other.counts, strict=False)]
    return float(np.std(gains) / np.sqrt(len(gains)))
