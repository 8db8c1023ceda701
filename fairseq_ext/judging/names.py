"""Compares the names in a translation with its source's.

Capitals alone do not make a name: German nouns have them, and "Monday" and "Judge" are translated. A name is a
capitalised word that is about as frequent in the other language as in its own, by the lists of wordfreq.
"""

import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from fairseq_ext.judging.fidelity import Fidelity
from fairseq_ext.judging.lexicons import RAREST, Lexicon, home_lead, lexicons_of

# Frequencies are on the Zipf scale.
NAME_LEAD, ENGLISH_NAME_LEAD = 0.6, 1.1  # how much more frequent at home; English words turn up in every language
SURE_NAME_LEAD, FOREIGN_LEAD = 0.85, -0.25  # for a flag that rests on the two words alone
COMMONEST = 5.0  # a word that is more frequent in both languages is a loanword, such as "Team"
LEAST_LETTERS = 3
SAME_NAME = 0.75  # the similarity in spelling of two forms of one name
SAME_PLACE = 30  # characters
MANY_LOST, MOST_LOST = 3, 0.6  # a count and a share: translators do write a pronoun for a name or two
MOST_NAMES = 100  # that are compared in a line
CAPITALISED_NOUNS = ("de",)

_CAPITALISED = regex.compile(rf"(?<![\p{{L}}\p{{M}}#@=])\p{{Lu}}[\p{{L}}\p{{M}}]{{{LEAST_LETTERS - 1},}}")
_WORD_BEFORE = regex.compile(r"(?r)(?P<word>\p{Lu}\p{L}{2,})(?: \p{Ll}{2,3})?[ -]")  # (?r) matches backwards
_WORD_AFTER = regex.compile(r"[ -](?:\p{Ll}{2,3} )?(?P<word>\p{Lu}\p{L}{2,})")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?:…])\W*")
_WORD = regex.compile(r"\p{L}+")
_SAME_SOUND = str.maketrans("cqyjwz", "kkiivs")  # languages respell a name by their own rules
_MARK = regex.compile(r"\p{M}+")


def compare_names(source: str, output: str, source_lang: str, target_lang: str) -> Fidelity:
    """Finds nothing across scripts, where names are transliterated, or in a language without a word list."""
    lexicons = lexicons_of(source_lang, target_lang)
    if lexicons is None:
        return Fidelity()
    names = _names(source, *lexicons)
    lost = _missing(names[:MOST_NAMES], output)
    invented = _missing(_names(output, *lexicons[::-1])[:MOST_NAMES], source)
    # "Science" and "Office" pass for names in English, and go when a long name is translated.
    surely_lost = sum(home_lead(name, *lexicons) < NAME_LEAD for name in lost)
    is_changed = surely_lost >= max(MANY_LOST, MOST_LOST * len(names)) or any(
        _replaces(new, old, source, output, lexicons) for old in lost for new in invented
    )
    return Fidelity(len(names), lost, invented, is_changed)


def _replaces(new: str, old: str, source: str, output: str, lexicons: tuple[Lexicon, Lexicon]) -> bool:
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


def _is_surely_a_name(word: str, own: Lexicon, other: Lexicon) -> bool:
    lead = home_lead(word, own, other)
    # A German noun may be spelt like an English word, as "Grab" is. Only a plainly foreign one is no noun.
    return -SURE_NAME_LEAD < lead < (FOREIGN_LEAD if own.language in CAPITALISED_NOUNS else SURE_NAME_LEAD)


def _beside(text: str, at: int, name: str) -> list[str]:
    """The capitalised words next to it."""
    found = (_WORD_BEFORE.match(text, 0, at), _WORD_AFTER.match(text, at + len(name)))
    return [_without_accents(match["word"]) for match in found if match]


def _names(text: str, own: Lexicon, other: Lexicon) -> list[str]:
    return [word for word in dict.fromkeys(_CAPITALISED.findall(text)) if _is_name(word, own, other)]


def _is_name(word: str, own: Lexicon, other: Lexicon) -> bool:
    key = word.casefold()
    if own.language in CAPITALISED_NOUNS and word.istitle() and key not in other.frequencies:
        return False  # most such words are compounds
    if min(own.frequencies.get(key, 0), other.frequencies.get(key, 0)) >= COMMONEST:
        return False
    return home_lead(word, own, other) < (ENGLISH_NAME_LEAD if own.language == "en" else NAME_LEAD)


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
