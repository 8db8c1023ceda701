"""Finds translations that repeat themselves where the source does not."""

import functools
import re
from collections import Counter

import regex

TNG_ORDER = 4  # words
TNG_EXCESS = 2

GRAM = 4  # characters
REPEATED_SHARE = 0.3
ECHO_SHARE = 0.15  # enough where a word also comes back at once
ECHO_LENGTH = 4  # letters: articles and prepositions come back all the time
ECHO_WORDS = 5
LOOP_LENGTH = 12  # characters
TWIN_SHARE = 0.075  # in a long sentence, "X and X" is more often two synonyms with one translation
TWIN_LENGTH = 6  # letters: "more and more" and "again and again" are good English
TWIN_WORDS = 6

# Not the Czech "a": it also joins idioms such as the Spanish "cuerpo a cuerpo".
CONJUNCTIONS = frozenset(
    {"and", "or", "und", "oder", "et", "ou", "y", "e", "o", "nebo", "și", "sau", "и", "или", "और", "या", "এবং", "اور"}
)

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|\S")
# The unit is bounded and nothing follows the repeats, so the search takes linear time. Numbers do not loop.
_LOOP = re.compile(r"(\D{1,20}?)\1{3,}")


def repeats_itself(source: str, hypothesis: str) -> bool:
    """By either rule."""
    return oscillating(source, hypothesis) or tng(source, hypothesis)


def tng(source: str, hypothesis: str) -> bool:
    """The top n-gram rule: the most frequent 4-gram of words occurs at least twice more than the source's."""
    count = _top_ngram_count(hypothesis)
    return count >= TNG_EXCESS and count - _top_ngram_count(source) >= TNG_EXCESS


def oscillating(source: str, hypothesis: str) -> bool:
    """Whether the hypothesis is largely repeats, has a loop, or says "X and X", and the source does not."""
    share = repetition(source, hypothesis)
    source, hypothesis = source.casefold(), hypothesis.casefold()
    loop = _longest_loop(hypothesis)
    return (
        share >= REPEATED_SHARE
        or (share >= ECHO_SHARE and _has_echo(hypothesis) and not _has_echo(source))
        or (loop >= LOOP_LENGTH and loop > 2 * _longest_loop(source))
        or (share >= TWIN_SHARE and _longest_twin(hypothesis) >= TWIN_LENGTH and not _longest_twin(source))
    )


def repetition(source: str, hypothesis: str) -> float:
    """How much more of the hypothesis than of the source is repeats, from 0 to 1."""
    share = _repeated_share(hypothesis)
    return share and max(share - _repeated_share(source), 0.0)


def _top_ngram_count(text: str) -> int:
    words = text.split()
    ngrams = Counter(zip(*(words[start:] for start in range(TNG_ORDER)), strict=False))
    return max(ngrams.values(), default=0)


@functools.lru_cache(8)  # the judge asks twice for a line, and often for one source
def _repeated_share(text: str) -> float:
    """The share of characters that end a 4-gram seen before. Characters, since not every script has spaces."""
    text = " ".join(_WORD.findall(text.casefold()))
    starts = range(len(text) - GRAM + 1)
    return (len(starts) - len({text[start : start + GRAM] for start in starts})) / max(len(text), 1)


def _has_echo(text: str) -> bool:
    words = _WORD.findall(text)
    return any(len(word) >= ECHO_LENGTH and word in words[at : at + ECHO_WORDS] for at, word in enumerate(words, 1))


def _longest_loop(text: str) -> int:
    """The length of the longest run of four or more copies of something short, as in "sub-sub-sub-sub-"."""
    return max((len(match[0]) for match in _LOOP.finditer(" ".join(text.split()))), default=0)


def _longest_twin(text: str) -> int:
    """The length of the longest phrase that stands on both sides of a conjunction."""
    words = _WORD_OR_SIGN.findall(text)
    return max(
        (
            sum(map(len, words[middle - size : middle]))
            for middle, word in enumerate(words)
            if word in CONJUNCTIONS
            for size in range(1, min(middle, TWIN_WORDS) + 1)
            if words[middle - size : middle] == words[middle + 1 : middle + 1 + size]
        ),
        default=0,
    )
