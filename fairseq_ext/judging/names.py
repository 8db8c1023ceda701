"""Compares the names in a translation with its source's.

Capitals alone do not make a name: German nouns have them, and "Monday" and "Judge" are translated. A name is a
capitalised word that is about as frequent in the other language as in its own, by the lists of wordfreq.
"""

import functools
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from fairseq_ext.judging.fidelity import Fidelity
from fairseq_ext.libraries import require
from fairseq_ext.text.languages import base_language, script_of

# Frequencies are on the Zipf scale: the logarithm, to base 10, of the count in a billion words.
RAREST = 2.0  # rarer words are not loaded
NAME_LEAD, ENGLISH_NAME_LEAD = 0.6, 1.1  # how much more frequent at home; English words turn up in every language
SURE_NAME_LEAD, FOREIGN_LEAD = 0.85, -0.25  # for a flag that rests on the two words alone
COMMONEST = 5.0  # a word that is more frequent in both languages is a loanword, such as "Team"
LEAST_LETTERS = 3
SAME_NAME = 0.75  # the similarity in spelling of two forms of one name
SAME_PLACE = 30  # characters
MANY_LOST, MOST_LOST = 3, 0.6  # a count and a share: translators do write a pronoun for a name or two
MOST_NAMES = 100  # that are compared in a line
SCRIPTS_WITH_CAPITALS = ("Latn", "Cyrl", "Grek")
CAPITALISED_NOUNS = ("de",)
LIST_NAMES = {"no": "nb", "bs": "sh", "hr": "sh", "tl": "fil"}  # where wordfreq has another code

_CAPITALISED = regex.compile(rf"(?<![\p{{L}}\p{{M}}#@=])\p{{Lu}}[\p{{L}}\p{{M}}]{{{LEAST_LETTERS - 1},}}")
_WORD_BEFORE = regex.compile(r"(?r)(?P<word>\p{Lu}\p{L}{2,})(?: \p{Ll}{2,3})?[ -]")  # (?r) matches backwards
_WORD_AFTER = regex.compile(r"[ -](?:\p{Ll}{2,3} )?(?P<word>\p{Lu}\p{L}{2,})")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?:…])\W*")
_WORD = regex.compile(r"\p{L}+")
_SAME_SOUND = str.maketrans("cqyjwz", "kkiivs")  # languages respell a name by their own rules
_MARK = regex.compile(r"\p{M}+")


class _Lexicon(NamedTuple):
    language: str
    frequencies: dict[str, float]
    floor: float  # the frequency of its rarest words


def compare_names(source: str, output: str, source_lang: str, target_lang: str) -> Fidelity:
    """Finds nothing across scripts, where names are transliterated, or in a language without a word list."""
    lexicons = _lexicons(source_lang, target_lang)
    if lexicons is None:
        return Fidelity()
    names = _names(source, *lexicons)
    lost = _missing(names[:MOST_NAMES], output)
    invented = _missing(_names(output, *lexicons[::-1])[:MOST_NAMES], source)
    # "Science" and "Office" pass for names in English, and go when a long name is translated.
    surely_lost = sum(_lead(name, *lexicons) < NAME_LEAD for name in lost)
    is_changed = surely_lost >= max(MANY_LOST, MOST_LOST * len(names)) or any(
        _replaces(new, old, source, output, lexicons) for old in lost for new in invented
    )
    return Fidelity(len(names), lost, invented, is_changed)


def _replaces(new: str, old: str, source: str, output: str, lexicons: tuple[_Lexicon, _Lexicon]) -> bool:
    """Whether it is another name in the old one's place, rather than the old one's translation."""
    old_at, new_at = source.index(old), output.index(new)
    if abs(new_at - old_at * len(output) / len(source)) > SAME_PLACE:
        return False
    if new.isupper() or old.isupper():  # acronyms are translated, so only a garbled name counts: "Acme" as "ACM"
        return new.isupper() != old.isupper() and new[:2].casefold() == old[:2].casefold()
    # The source language has no use for the target's own name of a place, such as "Haga" for The Hague.
    if new.casefold() not in lexicons[0].frequencies:
        return False
    beside_new = _beside(output, new_at, new)
    if any(_has_a_form(word, beside_new) for word in _beside(source, old_at, old)):
        return True  # a part of a longer name, as in "Suffolk University"
    if any(each.floor > RAREST for each in lexicons):  # with a short list, every rare word would pass for a name
        return False
    is_first = _SENTENCE_START.match(source, 0, old_at) or _SENTENCE_START.match(output, 0, new_at)
    return not is_first and _is_surely_a_name(old, *lexicons) and _is_surely_a_name(new, *lexicons[::-1])


def _is_surely_a_name(word: str, own: _Lexicon, other: _Lexicon) -> bool:
    lead = _lead(word, own, other)
    # A German noun may be spelt like an English word, as "Grab" is. Only a plainly foreign one is no noun.
    return -SURE_NAME_LEAD < lead < (FOREIGN_LEAD if own.language in CAPITALISED_NOUNS else SURE_NAME_LEAD)


def _beside(text: str, at: int, name: str) -> list[str]:
    """The capitalised words next to it."""
    found = (_WORD_BEFORE.match(text, 0, at), _WORD_AFTER.match(text, at + len(name)))
    return [_without_accents(match["word"]) for match in found if match]


def _names(text: str, own: _Lexicon, other: _Lexicon) -> list[str]:
    return [word for word in dict.fromkeys(_CAPITALISED.findall(text)) if _is_name(word, own, other)]


def _is_name(word: str, own: _Lexicon, other: _Lexicon) -> bool:
    key = word.casefold()
    if own.language in CAPITALISED_NOUNS and word.istitle() and key not in other.frequencies:
        return False  # most such words are compounds
    if min(own.frequencies.get(key, 0), other.frequencies.get(key, 0)) >= COMMONEST:
        return False
    return _lead(word, own, other) < (ENGLISH_NAME_LEAD if own.language == "en" else NAME_LEAD)


def _lead(word: str, own: _Lexicon, other: _Lexicon) -> float:
    """How much more frequent it is in its own language, as far as the shorter list can tell."""
    key, floor = word.casefold(), max(own.floor, other.floor)
    return max(own.frequencies.get(key, 0), floor) - max(other.frequencies.get(key, 0), floor)


def _missing(names: Sequence[str], other: str) -> tuple[str, ...]:
    absent = [name for name in names if name not in other]
    if not absent:
        return ()
    words = _WORD.findall(other if other.isascii() else _without_accents(other))
    return tuple(name for name in absent if not _has_a_form(_without_accents(name), words))


def _has_a_form(name: str, words: Sequence[str]) -> bool:
    """Inflected, respelt, in a compound, or as an acronym's words."""
    if name.isupper() and name in "".join(word[0] for word in words if word[0].isupper()):
        return True
    folded = name.casefold()
    for word in words:
        other = word.casefold()
        if name.isupper() or word.isupper():  # "ACM" is no form of "Acme"
            if other.removesuffix("s") == folded.removesuffix("s") or (name.isupper() and word.startswith(name)):
                return True
        elif folded in other or _are_alike(folded, other):
            return True
    return False


def _are_alike(name: str, word: str) -> bool:
    name, word = name.translate(_SAME_SOUND), word.translate(_SAME_SOUND)
    if len(word) < LEAST_LETTERS or (name[0] != word[0] and name[1:3] != word[1:3]):
        return False
    stem = max(min(len(name), len(word)) - 2, 4)
    return name[:stem] == word[:stem] or SequenceMatcher(None, name, word).ratio() >= SAME_NAME


def _without_accents(text: str) -> str:
    return _MARK.sub("", unicodedata.normalize("NFD", text))


@functools.cache
def _lexicons(source_lang: str, target_lang: str) -> tuple[_Lexicon, _Lexicon] | None:
    script = script_of(source_lang)
    if script not in SCRIPTS_WITH_CAPITALS or script != script_of(target_lang):
        return None
    source, target = (_lexicon(base_language(code)) for code in (source_lang, target_lang))
    return (source, target) if source and target and source is not target else None


@functools.cache
def _lexicon(language: str) -> _Lexicon | None:
    require("comparing names", "wordfreq")
    import wordfreq

    path = wordfreq.available_languages().get(LIST_NAMES.get(language, language))
    if path is None:
        return None
    # Band n of the list has the words of frequency 9 - n / 100.
    bands = wordfreq.read_cBpack(path)[: round(100 * (9 - RAREST))]
    frequencies: dict[str, float] = {}
    for band, words in enumerate(bands):
        frequencies.update(dict.fromkeys(words, 9 - band / 100))
    return _Lexicon(language, frequencies, 9 - len(bands) / 100)
