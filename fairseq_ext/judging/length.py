"""Finds omission and addition by length, which strays less the longer a text is (Gale and Church 1993)."""

import functools
import math

import regex

from fairseq_ext.text.languages import base_language

# Characters for each one of English, in NTREX and Multi30k.
USUAL_LENGTHS = {"en": 1, "de": 1.18, "fr": 1.17, "cs": 0.92, "ro": 1.18, "hi": 1.08, "bn": 1, "ml": 1.25, "ur": 1}
OTHER_LENGTH, OTHER_MARGIN = 1.05, 0.15  # for any other language, and how much further its lengths may stray
SLACK = 10  # characters, so that a word or two may become a phrase
# The logarithm of the ratio may stray by the first, and the second over the root of the length: a factor of 1.9 for
# a sentence of 100 characters, and of 1.55 for a paragraph of 600.
LEAST_LIMIT, SHORT_TEXT_LIMIT, LARGEST_LIMIT = 0.3, 3.2, 0.7

_DENSE = regex.compile(r"[\p{Han}\p{Hangul}]")  # one says as much as about three letters
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Ethiopic}]")


def length_deviation(source: str, output: str, source_lang: str, target_lang: str) -> float:
    """0 at the usual length. A translation is too short from -1 down, and too long from 1 up."""
    (source_usual, source_margin), (target_usual, target_margin) = _usual(source_lang), _usual(target_lang)
    given, written = _length(source) / source_usual + SLACK, _length(output) / target_usual + SLACK
    limit = min(LEAST_LIMIT + SHORT_TEXT_LIMIT / math.sqrt(max(given, written)), LARGEST_LIMIT)
    return math.log(written / given) / (limit + max(source_margin, target_margin))


@functools.cache
def _usual(language: str) -> tuple[float, float]:
    usual = USUAL_LENGTHS.get(base_language(language))
    return (usual, 0) if usual else (OTHER_LENGTH, OTHER_MARGIN)


def _length(text: str) -> int:
    return len(text) if text.isascii() else len(text) + 2 * len(_DENSE.findall(text)) + len(_KANA.findall(text)) // 2
