"""Rewrites a sentence so that a model can translate it around its spans, and puts them back.

A span that is a word becomes a stand-in, such as a name, that the model should copy. Markup around words becomes
quotation marks or brackets. What gets neither is left out, and placed afterwards.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from fairseq_ext.text.placement import Absent, with_places
from fairseq_ext.text.spans import ANY_KIND, CLOSE, HANDLE, HASHTAG, OPEN, POSITIONAL, SIGN, TAG, WORD, Marked

# In the order in which they are tried. Brands are the same in every language that has Latin letters.
NAMES = ("Nike", "Adidas", "Sony", "Nokia", "Pepsi", "Honda", "Toyota", "Canon", "Intel", "Samsung", "Yamaha", "Lego")
NUMBERS = tuple(map(str, (17, 23, 19, 21, 27, 29, 31, *range(32, 100))))
CODES = tuple(f"X{letter}" for letter in "ABCDEFGHJKNPQRUWZ")


class Brackets(NamedTuple):
    opening: str
    closing: str
    forms: str  # all that a model may write for either


BRACKETS = (Brackets('"', '"', '"„“”«»「」'), Brackets("(", ")", "()（）"))

WORDS = f"{WORD}{POSITIONAL}{HANDLE}{HASHTAG}"
# Digits and a letter or two cling to a span, as in ¥7,000, m² and {n}th.
_CLINGING = r"(?:\p{Latin}{1,2}|\d(?:[\d.,]{0,20}\d)?)"
_UNIT = rf"(?:(?<![\p{{Latin}}\d]){_CLINGING})?[{WORDS}]++(?:{_CLINGING}(?![\p{{Latin}}\d]))?"
_PHRASE = rf"{_UNIT}(?:[ /:.-]?{_UNIT})*+"
_OTHERS = rf"{_PHRASE}|{OPEN}++|{CLOSE}++|{ANY_KIND.pattern}"
SLOT = regex.compile(_OTHERS)
SLOT_OR_MARKED_SLOT = regex.compile(rf"(?P<marked>(?:{OPEN}{_PHRASE}{CLOSE}|{TAG})++)|{_OTHERS}")
LINK = regex.compile(r"[/\\@.]")
AFTER_LAST_WORD = regex.compile(rf"(?r)(?:[ {SIGN}]|(?<= ){HASHTAG}|(?<=[.!?:] [{WORDS} ]{{0,50}})[{WORDS}])*+")


class Slot(NamedTuple):
    text: str
    kind: str
    stand_in: str = ""


def without_edges(sentence: Marked) -> tuple[str, Marked, str]:
    """The spans that only open the sentence, the rest of it, and those that only close it."""
    if not sentence.spans:
        return "", sentence, ""
    text, partners = sentence.text, _partners(sentence.text)
    start, end = 0, len(text)

    def is_lone_markup(place: int) -> bool:
        return text[place] in (OPEN, CLOSE, TAG) and not start <= partners.get(place, -1) < end

    while start < end:
        if text[start] in f" {SIGN}" or text[start : start + 2] == f"{HANDLE} " or is_lone_markup(start):
            start += 1
        elif is_lone_markup(end - 1) or partners.get(start) == end - 1:
            end -= 1
        elif closing := AFTER_LAST_WORD.match(text, start, end)[0]:
            end -= len(closing)
        else:
            break
    before, rest, after = sentence.cut([start, end])
    return before.restored(), rest, after.restored()


class Disguise:
    """One attempt at a sentence. `text` is what the model reads."""

    def __init__(self, sentence: Marked, stand_ins: Sequence[str] = (), brackets: Brackets | None = None) -> None:
        self.slots: list[Slot] = []  # those with a stand-in
        self.marks: list[Slot | None] = []  # what each of the text's brackets stands for, if not for itself
        self.absent: list[tuple[Absent, str]] = []
        self.text, self.brackets, self.needs_brackets = sentence.text, brackets, False
        if sentence.spans:
            sentence = _with_lone_tags(sentence)
            self.brackets = brackets if _can_bracket(sentence.text) else None
            self._write(sentence, [each for each in stand_ins if each.casefold() not in sentence.text.casefold()])

    @property
    def guesses(self) -> bool:
        """Whether more than an emoji or a footnote's star must be placed afterwards."""
        return any(span.kind != SIGN and text.strip("*_~") for span, text in self.absent)

    def has_stand_ins(self, output: str) -> bool:
        """Each once, as a word of its own, and in order where that matters."""
        ordered = []
        for slot in self.slots:
            found = _finder(slot.stand_in).search(output)
            if not found or _count(slot.stand_in, output) > _count(slot.stand_in, self.text):
                return False
            joined = f"{slot.stand_in}-"  # in a compound, a link would run into the next word
            if LINK.search(slot.text) and _count(joined, output) > _count(joined, self.text):
                return False
            if slot.kind != WORD:
                ordered.append(found.start())
        return ordered == sorted(ordered)

    def has_brackets(self, output: str) -> bool:
        if not (self.brackets and self.needs_brackets):
            return True
        if sum(map(output.count, self.brackets.forms)) != len(self.marks):
            return False
        # Markup that stands alone must keep its order among the rest.
        tags = [_finder(slot.stand_in) for slot in self.slots if slot.kind == TAG]
        return all(self._marks_before(tag, output) == self._marks_before(tag, self.text) for tag in tags)

    def restored(self, output: str) -> str:
        """`output` has the stand-ins and the brackets."""
        output = with_places(self.text, output, [span for span, _ in self.absent])
        absent, marks = (text for _, text in self.absent), iter(self.marks)
        texts = {slot.stand_in.casefold(): slot.text for slot in self.slots}
        patterns = [SIGN, *(_finder(slot.stand_in).pattern for slot in self.slots)]
        if self.brackets and self.needs_brackets:
            patterns.append(rf"(?P<left> ?)(?P<mark>[{regex.escape(self.brackets.forms)}])(?P<right> ?)")

        def restore(found: regex.Match[str]) -> str:
            if found[0] == SIGN:
                return next(absent)
            if found[0].casefold() in texts:
                return texts[found[0].casefold()]
            if (slot := next(marks)) is None:
                return found[0]
            return found["left"] + slot.text if slot.kind == OPEN else slot.text + found["right"]

        return regex.sub("|".join(patterns), restore, output)

    def _marks_before(self, stand_in: regex.Pattern[str], text: str) -> int:
        assert self.brackets
        return sum(map(stand_in.split(text)[0].count, self.brackets.forms))

    def _write(self, sentence: Marked, stand_ins: Sequence[str]) -> None:
        # Markup is carried all or not at all, which keeps it in order.
        parts = list(_parts(sentence, SLOT_OR_MARKED_SLOT))
        kinds = [kind for _, kind in parts]
        is_enough = len(stand_ins) >= sum(kind in (WORD, POSITIONAL, TAG) for kind in kinds)
        carries_markup = (is_enough or TAG not in kinds) and (self.brackets or not {OPEN, CLOSE} & {*kinds})
        if not carries_markup:
            parts = list(_parts(sentence, SLOT))
            is_enough = len(stand_ins) >= sum(kind in (WORD, POSITIONAL) for _, kind in parts)
        unused, text, texts = iter(stand_ins), "", ["", *(part for part, _ in parts), ""]
        for number, (part, kind) in enumerate(parts):
            before, after = texts[number][-1:], texts[number + 2][:1]
            if not kind:
                text += part.lstrip() if text.endswith(" ") else part
                self.marks += [None] * sum(map(part.count, self.brackets.forms if self.brackets else ""))
            elif kind in (OPEN, CLOSE) and carries_markup and self.brackets:
                text += self.brackets.opening if kind == OPEN else self.brackets.closing
                self.marks.append(Slot(part, kind))
                self.needs_brackets = True
            elif is_enough and (kind in (WORD, POSITIONAL) or (kind == TAG and carries_markup)):
                self.slots.append(Slot(part, kind, next(unused)))
                text += f"{' ' if text[-1:].isalnum() else ''}{self.slots[-1].stand_in}{' ' if after.isalnum() else ''}"
            else:
                text = text.rstrip() if after and after in ".,;:!?)" else text
                self.absent.append((Absent(kind, len(text), before == " ", after == " "), part))
                if kind not in (OPEN, CLOSE) and text[-1:].isalnum() and after.isalnum():
                    text += " "
        self.text = text


def _parts(sentence: Marked, pattern: regex.Pattern[str]) -> Iterator[tuple[str, str]]:
    """The text in turn: each slot with its kind, and the prose between them with none."""
    found = list(pattern.finditer(sentence.text))
    parts = sentence.cut(place for match in found for place in match.span())
    for number, part in enumerate(parts):
        if number % 2 == 0:
            kind = ""
        elif found[number // 2].lastgroup:
            kind = TAG
        else:
            kind = POSITIONAL if POSITIONAL in part.text else WORD if {*WORDS} & {*part.text} else part.text[0]
        if part.text:
            yield part.restored(), kind


def _partners(text: str) -> dict[int, int]:
    """The places of the markup that opens and closes within the text, each with its partner's."""
    partners, opened = {}, []
    for found in regex.finditer(f"[{OPEN}{CLOSE}]", text):
        if found[0] == OPEN:
            opened.append(found.start())
        elif opened:
            start = opened.pop()
            partners.update({start: found.start(), found.start(): start})
    return partners


def _with_lone_tags(sentence: Marked) -> Marked:
    """A tag with no partner and no word in it is a placeholder, as in "Replace <name> here"."""
    partners = _partners(sentence.text)
    text = regex.sub(rf"(?<!\S){OPEN}(?!\w)", lambda tag: OPEN if tag.start() in partners else TAG, sentence.text)
    return Marked(text, sentence.spans)


def _can_bracket(text: str) -> bool:
    """Not if a tag lacks its partner, or stands inside a word."""
    is_inside = regex.search(rf"[\p{{Latin}}\p{{Cyrillic}}][{OPEN}{CLOSE}]+\p{{L}}", text)
    return not is_inside and len(_partners(text)) == text.count(OPEN) + text.count(CLOSE)


@functools.cache
def _finder(stand_in: str) -> regex.Pattern[str]:
    return regex.compile(rf"(?<![\p{{Latin}}\d]|\d[.,])(?i:{stand_in})(?![\p{{Latin}}\d]|[.,]\d)")


def _count(part: str, text: str) -> int:
    return text.casefold().count(part.casefold())
