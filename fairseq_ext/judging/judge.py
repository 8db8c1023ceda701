"""Says, without a reference, what looks wrong with a translation, and how far to distrust it."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import regex

from fairseq_ext.judging.fidelity import Fidelity, compare_spans
from fairseq_ext.judging.language_id import OffTargetDetector, load_identifier
from fairseq_ext.judging.length import length_deviation
from fairseq_ext.judging.names import compare_names
from fairseq_ext.judging.numbers import compare_numbers
from fairseq_ext.judging.oscillation import repeats_itself, repetition
from fairseq_ext.judging.similarity import Encoder, load_encoder
from fairseq_ext.judging.untranslated import is_partly_untranslated, untranslated_words
from fairseq_ext.text.spans import LETTER, without_spans

logger = logging.getLogger(__name__)

# Every flag, in the order of reports, and the least risk of a line that has it.
RISKS = {
    "empty": 1.0,
    "unreadable": 1.0,
    "oscillating": 0.9,
    "off-target": 0.9,
    "cut": 0.9,
    "copied": 0.8,
    "unknown": 0.8,
    "detached": 0.7,
    "untranslated": 0.6,
    "too-short": 0.5,
    "too-long": 0.5,
    "numbers": 0.5,
    "names": 0.5,
    "spans": 0.5,
    "span-guessed": 0.5,
}
NO_TRANSLATION = ("empty", "unreadable", "oscillating", "off-target", "copied")
DETACHED_BELOW = 0.2  # of similarity

# A logistic model of hallucination, fitted to labelled translations and rounded. docs/scoring.md has the method.
BIAS = -3.3
REPETITION_WEIGHT, LENGTH_WEIGHT, FIDELITY_WEIGHT = 18.0, 1.2, 1.0
SIMILARITY_WEIGHT, NEUTRAL_SIMILARITY = 8.5, 0.6

LONGEST_COMPARED = 10_000  # characters: each name is looked for all over the line, which takes quadratic time
COPIED_WORDS = 3  # small ones; a line of fewer may be a title or names, which stay as they are
LONGEST_NAME = 7  # words

_WORD = regex.compile(r"\w+")
_SMALL_WORD = regex.compile(r"(?<![\w$'’-])[\p{Ll}\p{Lo}]")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\W{0,3}$")


@dataclass(frozen=True)
class Verdict:
    flags: tuple[str, ...] = ()
    doubt: float = 0.0  # from 0 to 1, by the graded signs alone
    similarity: float | None = None  # from 0 to 1, given an encoder
    fidelity: Fidelity = field(default_factory=Fidelity)  # to the source's names, numbers and spans
    off_target: str | None = None  # one of `language_id.KINDS`; a copied line has one too
    length_deviation: float = 0.0  # too short from -1 down, and too long from 1 up
    untranslated: tuple[str, ...] = ()  # the words that were left in the source's language

    @property
    def risk(self) -> float:
        """From 0 to 1: at least 0.5 with any flag, and at most 0.5 without. It is a rank, not a probability."""
        if not self.flags:
            return self.doubt / 2
        least = max(RISKS[flag] for flag in self.flags)
        return least + (1 - least) * self.doubt

    @property
    def fault(self) -> str | None:
        """The flag that makes it no translation at all, if any. With the others it is a flawed one."""
        return next((flag for flag in self.flags if flag in NO_TRANSLATION), None)

    def with_evidence(self, flags: Iterable[str] = (), doubt: float = 0.0) -> "Verdict":
        """With a model's own flags, which must be in `RISKS`, and its doubt from 0 to 1."""
        doubt = 1 - (1 - self.doubt) * (1 - min(max(doubt, 0), 1))
        return replace(self, flags=in_order([*self.flags, *flags]), doubt=doubt)


class Judge:
    """A verdict depends on its own source and output alone."""

    def __init__(self, source_lang: str, target_lang: str, encoder: Encoder | None = None) -> None:
        self.languages = source_lang, target_lang
        self.detector = OffTargetDetector(source_lang, target_lang)
        self._source_detector = OffTargetDetector(target_lang, source_lang)
        self.encoder = encoder
        if encoder and (unknown := [code for code in self.languages if not encoder.knows(code)]):
            logger.warning("the similarity model %s does not know %s, so it is not used", encoder.name, unknown[0])
            self.encoder = None

    def load(self) -> "Judge":
        """Reads the tables now, not at first use: forked workers then share them, and a missing library shows early."""
        load_identifier().result()
        self.fidelity("Anna 2", "Otto 3")  # a name and a number that differ need every table
        return self

    def assess(self, sources: Sequence[str], outputs: Sequence[str]) -> list[Verdict]:
        pairs = list(zip(sources, outputs, strict=True))
        distinct = list(dict.fromkeys(pairs))
        similarities: Sequence[float | None] = [None] * len(distinct)
        if self.encoder and distinct:
            similarities = self.encoder.similarities(*zip(*distinct, strict=True))
        verdicts = {pair: self._verdict(*pair, value) for pair, value in zip(distinct, similarities, strict=True)}
        return [verdicts[pair] for pair in pairs]

    def assess_systems(self, sources: Sequence[str], systems: Sequence[Sequence[str]]) -> list[list[Verdict]]:
        """Of each system's outputs. Together, so that a source is encoded once."""
        verdicts = iter(self.assess([*sources] * len(systems), [line for lines in systems for line in lines]))
        return [list(itertools.islice(verdicts, len(sources))) for _ in systems]

    def fidelity(self, source: str, output: str) -> Fidelity:
        """As in a verdict, at a fraction of its cost."""
        return Fidelity.of_all(self._comparisons(source, output))

    def _comparisons(self, source: str, output: str) -> tuple[Fidelity, Fidelity, Fidelity]:
        if max(len(source), len(output)) > LONGEST_COMPARED:
            return Fidelity(), Fidelity(), Fidelity()
        numbers, names = (compare(source, output, *self.languages) for compare in (compare_numbers, compare_names))
        return numbers, names, compare_spans(source, output)

    def _verdict(self, source: str, output: str, similarity: float | None) -> Verdict:
        if output.split() == source.split() and not LETTER.search(without_spans(source)):
            return Verdict(similarity=similarity)  # there was nothing to translate
        numbers, names, spans = self._comparisons(source, output)
        fidelity = Fidelity.of_all([numbers, names, spans])
        deviation = length_deviation(source, output, *self.languages)
        off_target = self.detector.classify(output, source)
        left = untranslated_words(source, output, *self.languages)
        is_copy = _WORD.findall(output.casefold()) == _WORD.findall(source.casefold())
        faults = {
            "empty": not output.strip(),
            "copied": is_copy and self._needs_translating(source),
            "oscillating": repeats_itself(source, output),
            "off-target": off_target and not is_copy,
        }
        # What is no translation at all has these too, and they would say nothing more.
        symptoms = {
            "untranslated": is_partly_untranslated(left),
            "too-short": deviation <= -1,
            "too-long": deviation >= 1,
            "numbers": numbers.is_changed,
            "names": names.is_changed,
            "spans": spans.is_changed,
            "detached": similarity is not None and similarity < DETACHED_BELOW,
        }
        flags = in_order(flag for flag, holds in (faults if any(faults.values()) else symptoms).items() if holds)
        doubt = _doubt(repetition(source, output), deviation, fidelity, similarity)
        return Verdict(flags, doubt, similarity, fidelity, off_target, deviation, left)

    def _needs_translating(self, source: str) -> bool:
        """Whether it is more than a name, a title, an interjection or a few words quoted in another language."""
        text = without_spans(source)
        words = len(text.split())
        if words > LONGEST_NAME:
            return True
        least = 1 if words > 1 and _SENTENCE_END.search(text) else COPIED_WORDS
        return len(_SMALL_WORD.findall(text)) >= least and self._source_detector.classify(text) != "other"


def load_judge(source_lang: str, target_lang: str, similarity_model: str | None = None) -> Judge:
    """Ready for a command's work, with the encoder of this name if one is given."""
    judge = Judge(source_lang, target_lang, None if similarity_model is None else load_encoder(similarity_model)).load()
    if not judge.detector.knows_target:
        logger.warning("the language identifier does not know %r: off-target output is not flagged", target_lang)
    return judge


def in_order(flags: Iterable[str]) -> tuple[str, ...]:
    """Each once, and the worst first."""
    return tuple(sorted(set(flags), key=list(RISKS).index))


def _doubt(repeated: float, deviation: float, fidelity: Fidelity, similarity: float | None) -> float:
    logit = BIAS + REPETITION_WEIGHT * repeated + LENGTH_WEIGHT * abs(deviation)
    logit += FIDELITY_WEIGHT * (1 - fidelity.score)
    if similarity is not None:
        logit += SIMILARITY_WEIGHT * (NEUTRAL_SIMILARITY - similarity)
    return 1 / (1 + math.exp(-logit))
