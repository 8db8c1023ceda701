"""Compares the numbers of a translation with its source's, however each is written."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import regex

from fairseq_ext.judging.fidelity import Fidelity
from fairseq_ext.libraries import require
from fairseq_ext.text.languages import base_language, script_of

LEAST_NUMBER = 25  # a smaller one may fairly become a word: "both", "a dozen", "noon", a month
LEAST_UNSPELT = 100  # where a language's number words are unknown, a smaller one may have been spelt out
LONGEST_NUMBER = 18  # digits; more are compared as text
LARGEST_SPELT = 10**12
MOST_PAIRS = 10_000  # of numbers in one line, so that a table's row takes no quadratic time
MONTHS = frozenset(map(str, range(1, 13)))
CONVERSION_ERROR = 0.15  # translators round what they convert
SCRIPTS_OF_THOUSANDS = ("Latn", "Cyrl", "Grek", None)  # others may count in lakh, crore, 万 or 億

# Imperial units as English names them, and what each is in metric ones.
METRIC_FACTORS = {
    r"miles?|mph|mi": (1.609, 1609),
    r"f[oe][oe]t|ft": (0.3048, 30.48),
    r"inch(?:es)?": (2.54, 25.4),
    r"yards?|yds?": (0.914,),
    r"pounds?|lbs?": (0.4536, 453.6),
    r"stones?": (6.35,),
    r"ounces?|oz": (28.35,),
    r"gallons?": (3.785, 4.546),
    r"acres?": (0.4047, 4047),
    r"square f[oe][oe]t|sq\.? ?ft": (0.0929,),
    r"square miles?": (2.59,),
}
_UNITS = {
    re.compile(rf"[\s-]*(?:(?:-|–|to|and|or)\s*[\d.,]+[\s-]*)?(?:{unit})\b"): factors
    for unit, factors in METRIC_FACTORS.items()
}
_ANY_UNIT = re.compile(rf"\b(?:an?|one|two|three|four|five|six|ten)[ -](?:{'|'.join(METRIC_FACTORS)})\b")
_FAHRENHEIT = re.compile(r"Fahrenheit|\d ?[°º]? ?F\b|\bdegrees?\b(?! C)|\d0s\b")
_TIME = re.compile(r"\d\s?(?:[ap]\.?m\b|h\b|h\d|o.clock|Uhr)|\d[:.]\d\d\b", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"[1-9]\d{0,2}(?:[ \u00a0\u2009\u202f'’]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:٫٬]\d+)*")
_GROUP = re.compile(r"\d+")
_THOUSANDS = re.compile(r"\D(?=\d{3}(?!\d))|,(?=(?:\d\d,)+\d{3})")
_IN_PARTS = re.compile(r"(?!0\.)[0-3]?\d\.(?:\d\d(?!\d)|\d\.)|\d+\s\d")  # as "7.55 am", "am 3.5." and "24 100"
_NOT_A_LETTER = regex.compile(r"[^\p{L}]+")


class Number(NamedTuple):
    written: str
    parts: tuple[str, ...]  # without leading zeros: its one group of digits, or those of what may be a date or a time
    digits: str  # all of them, without leading zeros
    value: float  # NaN for a date, a time or a version
    end: int  # in its text
    is_in_word: bool  # as in "utf8" and "7h55". It may match a number, and need not be matched


class _Side(NamedTuple):
    text: str
    language: str
    numbers: Sequence[Number]


def has_digits(text: str) -> bool:
    return bool(_DIGIT.search(text))


def compare_numbers(source: str, output: str, source_lang: str, target_lang: str) -> Fidelity:
    if not (has_digits(source) or has_digits(output)):
        return Fidelity()
    given, written = _Side(source, source_lang, _numbers(source)), _Side(output, target_lang, _numbers(output))
    lost, invented = _missing(given, written), _missing(written, given)
    is_changed = (
        bool(lost and invented)
        or any(_must_be_in_digits(number, written) for number in lost)
        or any(_must_be_in_digits(number, given) for number in invented)
    )
    wanted = sum(not number.is_in_word for number in given.numbers)
    return Fidelity(wanted, tuple(each.written for each in lost), tuple(each.written for each in invented), is_changed)


def _numbers(text: str) -> list[Number]:
    if not text.isascii():
        text = _DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text)
    return [_number(match) for match in _NUMBER.finditer(text)]


def _number(match: re.Match[str]) -> Number:
    written = match[0]
    groups = _GROUP.findall(written)
    digits = "".join(groups).lstrip("0")
    whole, *decimals = _GROUP.findall(_THOUSANDS.sub("", written)) if groups[0] != "0" else groups
    is_amount = len(decimals) < 2 and ":" not in written and len(whole) <= LONGEST_NUMBER
    value = float(".".join([whole, *decimals])) if is_amount else math.nan
    has_parts = len(groups) == 1 or not is_amount or _IN_PARTS.match(match.string, match.start())
    parts = tuple(group.lstrip("0") or "0" for group in groups) if has_parts else ()
    return Number(written, parts, digits, value, match.end(), match.string[match.start() - 1 : match.start()].islower())


def _missing(side: _Side, other: _Side) -> list[Number]:
    """The numbers of one side that the other has in no form."""
    written = {number.written for number in other.numbers}
    unmatched = {each.written: each for each in side.numbers if each.written not in written and not each.is_in_word}
    if not unmatched or len(unmatched) * len(written) > MOST_PAIRS:
        return []
    has_time = any(_TIME.search(each.text) for each in (side, other))
    in_thousands = all(script_of(each.language) in SCRIPTS_OF_THOUSANDS for each in (side, other))
    parts = {part for each in other.numbers for part in _parts(each, has_time)}
    return [
        number
        for number in unmatched.values()
        if not (
            any(_is_same_amount(number, each, in_thousands) for each in other.numbers)
            or _has_every_part(number, parts)
            or _is_converted(number, side, other)
            or _is_spelt(number, other)
        )
    ]


def _is_same_amount(one: Number, other: Number, in_thousands: bool) -> bool:
    """So "1.5 million" is "1,500,000" and "15 lakh". But "450" is not "45", nor is "3.5" "35"."""
    if math.isnan(one.value) or math.isnan(other.value):
        return one.digits == other.digits
    if one.digits.rstrip("0") != other.digits.rstrip("0"):
        return False
    small, large = sorted((one.value, other.value))
    return small == large or not in_thousands or large > 999 * small


def _parts(number: Number, has_time: bool) -> Iterator[str]:
    """What a number may become in a date or a time: "5 pm" is "17:00", and "2018-19" is "2018/2019"."""
    yield from number.parts
    if not number.parts:
        return
    first = number.parts[0]
    if len(first) == 4:
        yield first[2:].lstrip("0") or "0"
        if first.endswith("00"):  # "the 1900s" are the 20th century
            yield str(int(first[:2]) + 1)
    if len(first) <= 2:
        if int(first) > 10:
            yield f"{int(first) - 1}00"
        yield from (f"{century}{first:0>2}" for century in (19, 20))
        if has_time and int(first) <= 24:
            yield from (str((int(first) + 12) % 24), str(int(first) + 12))


def _has_every_part(number: Number, parts: set[str]) -> bool:
    """But for ":00", and for a month, which may have a name."""
    missing = [part for part in number.parts if part not in parts and part != "0"]
    has_month = len(number.parts) == 3 and number.parts[1] in MONTHS
    return bool(number.parts) and (not missing or (has_month and missing == [number.parts[1]]))


def _is_converted(number: Number, side: _Side, other: _Side) -> bool:
    """Between imperial and metric units. Of "300 km (190 miles)", either will do."""
    as_metric = list(_in_metric(number, side))
    return any(_is_near(value, each.value) for each in other.numbers for value in as_metric) or any(
        _is_near(value, number.value) for each in other.numbers for value in _in_metric(each, other)
    )


def _in_metric(number: Number, side: _Side) -> Iterator[float]:
    for unit, factors in _UNITS.items():
        if unit.match(side.text, number.end):
            yield from (number.value * factor for factor in factors)
    if _FAHRENHEIT.search(side.text, max(number.end - 2, 0), number.end + 20):
        yield from ((number.value - 32) / 1.8, number.value / 1.8)  # a temperature, or a difference


def _is_near(converted: float, written: float) -> bool:
    return abs(abs(converted) - written) <= max(CONVERSION_ERROR * written, 0.5)


def _is_spelt(number: Number, other: _Side) -> bool:
    if not number.value.is_integer() or number.value > LARGEST_SPELT:
        return False
    value, letters = int(number.value), _letters(other.text)

    def is_there(part: int) -> bool:
        return any(stem in letters for stem in _stems(part, other.language))

    # Tens and units may come in either order, as in the Czech "dvaatřicet".
    return is_there(value) or (20 < value < 100 and is_there(value - value % 10) and is_there(value % 10))


def _must_be_in_digits(number: Number, other: _Side) -> bool:
    """Whether the other text should have it, even if no other number stands in its place."""
    if number.digits.rstrip("0") == "1" or _ANY_UNIT.search(other.text):
        return False  # "100%" may be "fully", and "1.6 km" "a mile"
    if number.written.endswith((":00", ":15", ":30", ":45")):  # "half past nine"
        return False
    if not (2 * number.value).is_integer():  # a half has words too
        return True
    return number.value >= (LEAST_NUMBER if _speller(other.language) else LEAST_UNSPELT)


@functools.lru_cache(4096)
def _stems(value: int, language: str) -> frozenset[str]:
    """The number in words, as a cardinal and as an ordinal, without the endings that inflect."""
    speller = _speller(language)
    if speller is None:
        return frozenset()
    from unicode_rbnf.engine import FormatPurpose, RbnfError

    words: list[str] = []
    for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
        try:
            words += speller.format_number(value, purpose).text_by_ruleset.values()
        except (RbnfError, ValueError):  # not every language has ordinals
            continue
    return frozenset(word[: max(len(word) - 1, 4)] for word in map(_letters, words) if word)


@functools.cache
def _speller(language: str) -> Any:
    """CLDR's rules for spelling numbers out, if it has them for this language."""
    require("comparing numbers", "unicode_rbnf")
    from unicode_rbnf import RbnfEngine

    code = base_language(language)
    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None


def _letters(text: str) -> str:
    """Without spaces, hyphens or accents, in which spellings differ."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFD", text.casefold()))
