"""How frequent words are in each language, by the lists of wordfreq.

Frequencies are on the Zipf scale: the logarithm, to base 10, of the count in a billion words.
"""

import functools
from typing import NamedTuple

from fairseq_ext.libraries import require
from fairseq_ext.text.languages import base_language, script_of

RAREST = 2.0  # rarer words are not loaded
SCRIPTS_WITH_CAPITALS = ("Latn", "Cyrl", "Grek")
LIST_NAMES = {"no": "nb", "bs": "sh", "hr": "sh", "tl": "fil"}  # where wordfreq has another code


class Lexicon(NamedTuple):
    language: str
    frequencies: dict[str, float]
    floor: float  # the frequency of its rarest words


def home_lead(word: str, own: Lexicon, other: Lexicon) -> float:
    """How much more frequent it is in its own language, as far as the shorter list can tell."""
    key, floor = word.casefold(), max(own.floor, other.floor)
    return max(own.frequencies.get(key, 0), floor) - max(other.frequencies.get(key, 0), floor)


@functools.cache
def lexicons_of(source_lang: str, target_lang: str) -> tuple[Lexicon, Lexicon] | None:
    script = script_of(source_lang)
    if script not in SCRIPTS_WITH_CAPITALS or script != script_of(target_lang):
        return None
    source, target = (_lexicon(base_language(code)) for code in (source_lang, target_lang))
    return (source, target) if source and target and source is not target else None


@functools.cache
def _lexicon(language: str) -> Lexicon | None:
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
    return Lexicon(language, frequencies, 9 - len(bands) / 100)
