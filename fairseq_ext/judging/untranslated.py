"""Finds words that a translation has left in the source's language, as models do with quotations."""

from collections.abc import Sequence

import regex

from fairseq_ext.judging.lexicons import home_lead, lexicons_of
from fairseq_ext.text.spans import without_spans

HOME_LEAD = 1.2  # on the Zipf scale: a word that is 16 times as frequent in the source's language belongs to it
CONTENT_LETTERS = 4  # shorter words, such as "of" and "the", stay in the names of things
FEWEST_WORDS = 4  # of that length, for a flag

_SMALL_WORD = regex.compile(r"(?<![\w'’-])\p{Ll}{2,}(?![\w-])")


def source_only_words(source: str, source_lang: str, target_lang: str) -> tuple[str, ...]:
    """Those that no translation should have. Names, loanwords and links are not among them."""
    lexicons = lexicons_of(source_lang, target_lang)
    if lexicons is None:
        return ()
    words = dict.fromkeys(_SMALL_WORD.findall(without_spans(source)))
    return tuple(word for word in words if home_lead(word, *lexicons) >= HOME_LEAD)


def untranslated_words(source: str, output: str, source_lang: str, target_lang: str) -> tuple[str, ...]:
    shared = set(_SMALL_WORD.findall(output)).intersection(_SMALL_WORD.findall(source))
    return (
        tuple(word for word in source_only_words(source, source_lang, target_lang) if word in shared) if shared else ()
    )


def content_words(words: Sequence[str]) -> int:
    return sum(len(word) >= CONTENT_LETTERS for word in words)


def is_partly_untranslated(words: Sequence[str]) -> bool:
    return content_words(words) >= FEWEST_WORDS
