"""Text in capitals is translated in its normal case, which is what models have learnt."""

import regex

from fairseq_ext.text.languages import base_language
from fairseq_ext.text.spans import KINDS
from fairseq_ext.text.tokenizer import Tokenizer

LEAST_CAPITALS = 4  # "OK" and "USA" are in their normal case
MOST_SMALL_SHARE = 0.1  # as in "MY iPHONE IS BROKEN"
CAPITAL, SMALL = regex.compile(r"\p{Lu}"), regex.compile(r"[\p{Ll}--ß]", regex.V1)
# Not the letters that cling to a span, as in "AT&amp;T".
WORD = regex.compile(
    rf"(?<![\w{KINDS[1:-1]}])(?:\p{{L}}\p{{M}}*+){{1,2}}+(?![\w{KINDS[1:-1]}])|(?:\p{{L}}\p{{M}}*+){{3,}}+(?!\d)"
)
DOTTED_I = ("tr", "az")


def is_in_capitals(text: str) -> bool:
    if not any(map(str.isupper, text.split()[:3])):
        return False
    capitals = len(CAPITAL.findall(text))
    return capitals >= LEAST_CAPITALS and len(SMALL.findall(text)) <= MOST_SMALL_SHARE * capitals


def in_normal_case(text: str, language: str, tokenizer: Tokenizer) -> str:
    """A vocabulary has the usual spelling of a word in the fewest tokens: Monday, museum, NASA."""
    first = WORD.search(text)

    def respell(word: regex.Match[str]) -> str:
        small = _small(word[0], language)
        spellings = [word[0][0] + small[1:], word[0]]
        is_first = first and word.start() == first.start()
        is_pronoun = word[0] == "I" and base_language(language) == "en"
        is_suffix = word.start() > 1 and text[word.start() - 1] in "'’" and len(word[0]) <= 2
        if is_suffix:
            return small
        if not (is_first or is_pronoun) or not tokenizer.can_read(spellings[0]):
            spellings.insert(0, small)
        readable = [spelling for spelling in spellings if tokenizer.can_read(spelling)] or [word[0]]
        return min(readable, key=lambda spelling: len(tokenizer.encode(f"a {spelling}")))

    return WORD.sub(respell, text)


def in_capitals(text: str, language: str) -> str:
    return (text.replace("i", "İ") if base_language(language) in DOTTED_I else text).upper()


def _small(word: str, language: str) -> str:
    return (word.replace("I", "ı").replace("İ", "i") if base_language(language) in DOTTED_I else word).lower()
