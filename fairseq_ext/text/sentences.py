"""Splits a text into sentences, with sentencex, and a sentence that is too long for a model into parts."""

from collections.abc import Callable, Iterator, Sequence

import regex
import sentencex

from fairseq_ext.text.languages import base_language
from fairseq_ext.text.spans import ANY_KIND, CLOSE, LETTER, OPEN, SIGN, UNSPACED, Marked

WINDOW, CONTEXT = 1000, 100  # characters; sentencex takes quadratic time on some texts
LONGEST_PART = 5000  # characters that are worth encoding to see whether they fit

# sentencex keeps a quotation or a bracket whole, however many sentences it has, so it is not shown them.
ASIDE = rf"""["\p{{Pi}}\p{{Pf}}\p{{Ps}}\p{{Pe}}{OPEN}{CLOSE}{SIGN}]|'"""
HIDDEN = regex.compile(rf"(?!(?<=\w)['’]\w)(?:{ASIDE})")
SPAN_AT_END = regex.compile(rf"{ANY_KIND.pattern}(?=\.)")  # which would look like an initial as a letter
MAY_END = regex.compile(rf"[\p{{Sentence_Terminal}}\p{{Terminal_Punctuation}}--[,:]].*\w|{SIGN}", regex.V1)
CLOSERS = regex.compile(rf"""(?:["'\p{{Pf}}\p{{Pe}}{CLOSE}]|\p{{Pi}}(?!\w)|\ »(?!\w)|\ ?{SIGN})*+\ *+""")
AFTER_EMOJI = regex.compile(rf"(?<=[\w{SIGN}] ?{SIGN} )(?=\p{{Lu}}[\p{{Ll}}'’]* \p{{Ll}})")
LAST_WORDS = regex.compile(r"(?r)(?:(\w+|:) )?(\w+)\.$")

# What sentencex 1.0 lacks.
ABBREVIATIONS = {
    "en": "approx apprx appt asst attn dept eq esp excl govt ibid incl misc ms pp resp vol vols",
    "de": "abs abt allg bspw bzgl evtl exkl geb gem inkl insb lt mio mrd sog tel vgl zzgl",
    "fr": "av bd boul chap env m mm mme mmes mlle tél",
    "es": "aprox avda dra núm pág sra srta tel ud uds",
}
# Here "3." is an ordinal, and the noun after it has a capital.
BEFORE_GERMAN_ORDINAL = regex.compile(
    r"(?i)d(?:er|ie|as|e[mns])|[ai]m|ins|vom|zu[mr]|beim|bis|(?:[dms]?ein|ihr|unser|jed)e?[mnrs]?"
)

# Where to cut a sentence, from the best place to the worst.
CUTS = [regex.compile(pattern) for pattern in (r"(?<=[,;:])\s|(?<=[，、；])", r"\s", r"\X")]
WITHOUT_SPACE = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff01-\uff1f]")
SPACED_SENTENCES = regex.compile(r"[\p{Thai}\p{Lao}]")  # a space is their full stop


def split_sentences(whole: Marked, language: str) -> list[Marked]:
    text = whole.text
    if not MAY_END.search(text[:WINDOW]) and len(text) <= WINDOW:
        return [whole]
    ends = {*_sentence_ends(text, base_language(language)), *(match.end() for match in AFTER_EMOJI.finditer(text))}
    return [part.stripped() for part in whole.cut(sorted(ends - {len(text)}))]


def split_to_fit(whole: Marked, fits: Callable[[str], bool]) -> Iterator[Marked]:
    """Halves it, at a clause or a space if it can, until each part fits."""
    text = whole.text
    if len(text) < 2 or (len(text) <= LONGEST_PART and fits(text)):
        yield whole
        return
    for half in whole.cut([middle_of(text)]):
        yield from split_to_fit(half.stripped(), fits)


def middle_of(text: str) -> int:
    """Where best to halve it."""
    middle, quarter = len(text) // 2, len(text) // 4
    found = (cut.search(text, middle, len(text) - quarter) for cut in CUTS)
    return next((match.end() for match in found if match and 0 < match.end() < len(text)), middle)


def join_sentences(texts: Sequence[str]) -> str:
    parts: list[str] = []
    for text in filter(None, texts):
        unspaced = parts and WITHOUT_SPACE.match(parts[-1][-1]) and WITHOUT_SPACE.match(text)
        parts += [text] if not parts or (unspaced and not SPACED_SENTENCES.match(text)) else [" ", text]
    return "".join(parts)


def _sentence_ends(text: str, language: str) -> Iterator[int]:
    """Where each sentence after the first begins."""
    shown, start = ANY_KIND.sub("X", SPAN_AT_END.sub("$", HIDDEN.sub(" ", text))), 0
    for stop in _stops(shown, language):
        if stop <= start:
            continue
        end = CLOSERS.match(text, stop).end()
        following = shown[end : end + CONTEXT].lstrip()[:1]
        if following and _is_end(text[max(start, stop - WINDOW) : stop], text[stop:end], following, language):
            yield (start := end)


def _stops(text: str, language: str) -> Iterator[int]:
    """The place after each mark at which sentencex ends a sentence."""
    for start in range(0, len(text), WINDOW):
        first = max(start - CONTEXT, 0)
        window = text[first : start + WINDOW + CONTEXT]
        for found in sentencex.get_sentence_boundaries(language, window)[:-1]:
            stop = first + len(window[: found["end_index"]].rstrip())
            if start < stop <= start + WINDOW:
                yield stop


def _is_end(sentence: str, gap: str, following: str, language: str) -> bool:
    """`gap` has the closing marks and spaces after the sentence, and `following` is the next character."""
    if following in ",;:" or (not gap and sentence[-1].isascii()):  # as in "v1.Final"
        return False
    if gap.strip():
        return not following.islower()  # as in: "Why?" he asked.
    if not sentence.endswith("."):
        return True
    # Where sentences begin with a capital, a small letter shows that an abbreviation came before.
    is_cased = (first := LETTER.search(sentence)) and first[0].isupper()
    return not ((following.islower() and is_cased) or _ends_in_abbreviation(sentence, following, language))


def _ends_in_abbreviation(sentence: str, following: str, language: str) -> bool:
    """Or in an ordinal, or the number of a list's item."""
    words = LAST_WORDS.match(sentence)
    if not words:
        return False
    previous, last = words.groups()
    if not last.isdigit():
        # sentencex knows the short abbreviations that come before a number in English.
        is_short = len(last) <= 3 and following.isdigit() and language != "en"
        return is_short or last.lower() in ABBREVIATIONS.get(language, "").split()
    is_item = previous == ":" or sentence == f"{last}."
    is_ordinal = language == "de" and BEFORE_GERMAN_ORDINAL.fullmatch(previous or "")
    return len(last) <= 3 and bool(is_item or is_ordinal or following.isdigit() or following.islower())
