"""Says, without a reference, what looks wrong with a translation, and how far to distrust it."""

import math
import unicodedata
from collections.abc import Iterable

import regex

from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.oscillation import repeats_itself
from fairseq_ext.text.spans import LETTER, without_spans

# Each flag's risk. They rank lines, and are not probabilities.
RISKS = {
    "empty": 1.0,
    "unreadable": 1.0,
    "oscillating": 0.9,
    "off-target": 0.9,
    "cut": 0.9,
    "copied": 0.8,
    "unknown": 0.8,
    "too-short": 0.7,
    "too-long": 0.7,
    "numbers": 0.6,
    "detached": 0.6,
    "span-guessed": 0.5,
}
DOUBT_RISK = 0.5  # the most that a model's own doubt adds
LENGTH_FACTOR, LENGTH_SLACK = 1.7, 10  # how far a translation's length may stray; the slack is in letters
COPIED_WORDS = 3  # small ones; a line of fewer may be a title or names, which stay as they are
LEAST_NUMBER = 25  # smaller ones are spelt out, or become another clock's hours

_DENSE = regex.compile(r"[\p{Han}\p{Hangul}]")  # one says as much as about three letters
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Ethiopic}]")
_NUMBER = regex.compile(r"(?<![\d.,:])[1-9]\d++(?![.,: ]?\d)")
_SMALL_WORD = regex.compile(r"\b[\p{Ll}\p{Lo}]")


def fault_of(source: str, output: str, detector: OffTargetDetector) -> str | None:
    """Why the output is no translation of its source at all."""
    if output.split() == source.split() and not LETTER.search(without_spans(source)):
        return None  # there was nothing to translate
    if not output.strip():
        return "empty"
    if output.casefold().split() == source.casefold().split():
        return "copied"
    if repeats_itself(source, output):
        return "oscillating"
    return detector.classify(output) and "off-target"


def flags_of(source: str, output: str, detector: OffTargetDetector) -> list[str]:
    """The fault, or else the signs that something was lost or added."""
    if fault := fault_of(source, output, detector):
        return [] if fault == "copied" and len(_SMALL_WORD.findall(source)) < COPIED_WORDS else [fault]
    flags = []
    ratio = (_length(output) + LENGTH_SLACK) / (_length(source) + LENGTH_SLACK)
    if not 1 / LENGTH_FACTOR <= ratio <= LENGTH_FACTOR:
        flags.append("too-short" if ratio < 1 else "too-long")
    return flags if keeps_numbers(source, output) else [*flags, "numbers"]


def numbers_in(text: str) -> list[str]:
    """Those that any translation should have too."""
    return [number for number in _NUMBER.findall(text) if len(number) > 2 or int(number) >= LEAST_NUMBER]


def keeps_numbers(source: str, output: str) -> bool:
    numbers = numbers_in(source)
    digits = _digits(output) if numbers else ""
    return all(_digits(number) in digits for number in numbers)


def risk_of(flags: Iterable[str], confidence: float) -> float:
    """From 0 to 1, and at least 0.5 with any flag. `confidence` is the mean log-probability of the tokens."""
    doubt = DOUBT_RISK * (1 - math.exp(min(confidence, 0)))
    return 1 - (1 - doubt) * math.prod(1 - RISKS[flag] for flag in flags)


def _length(text: str) -> int:
    return len(text) if text.isascii() else len(text) + 2 * len(_DENSE.findall(text)) + len(_KANA.findall(text)) // 2


def _digits(text: str) -> str:
    return "".join(str(unicodedata.digit(digit)) for digit in regex.findall(r"\d", text))
