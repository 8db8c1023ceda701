"""Puts spans back into a translation that was made without them. This cannot fail, and keeps their order."""

import bisect
import difflib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from fairseq_ext.text.spans import CLOSE, OPEN, SIGN, UNSPACED

TOKEN = regex.compile(
    rf"(?=[{UNSPACED}])\X|[\w--[{UNSPACED}]]+(?:(?:[-'’]|(?<=\d)[.,](?=\d))[\w--[{UNSPACED}]]+)*|\S", regex.V1
)
STEM = 4  # letters in which two words must agree to count as each other's translation


class Absent(NamedTuple):
    """A span that the model does not see."""

    kind: str
    offset: int  # in the text that the model reads
    space_before: bool
    space_after: bool


def with_places(source: str, output: str, absent: Sequence[Absent]) -> str:
    """`output` with a `SIGN` where each span belongs, by the names, numbers and punctuation that both texts have."""
    if not absent:
        return output
    tokens = list(TOKEN.finditer(output))
    gaps: dict[int, list[Absent]] = {}
    for span, gap in zip(absent, _gaps(source, [token[0] for token in tokens], absent), strict=True):
        gaps.setdefault(gap, []).append(span)
    parts, done = [], 0
    for gap, spans in gaps.items():
        start = tokens[gap - 1].end() if gap else 0
        end = tokens[gap].start() if gap < len(tokens) else len(output)
        parts += [output[done:start], _filled_gap(spans, output[start - 1 : start], start < end, output[end : end + 1])]
        done = end
    return "".join([*parts, output[done:]])


def _gaps(source: str, written: Sequence[str], absent: Sequence[Absent]) -> list[int]:
    """How many of the written tokens come before each span."""
    read = list(TOKEN.finditer(source))
    ends = [token.end() for token in read]
    matcher = difflib.SequenceMatcher(None, [_stem(token[0]) for token in read], list(map(_stem, written)), False)
    pairs = {a + step: b + step for a, b, size in matcher.get_matching_blocks() for step in range(size)}
    anchors = {0: 0, **{a + 1: b + 1 for a, b in pairs.items()}, **pairs, len(read): len(written)}
    known = sorted(anchors)
    gaps: list[int] = []
    last_place = 0
    for span in absent:
        place = bisect.bisect_right(ends, span.offset)
        if not span.space_before and span.kind != OPEN and place - 1 in pairs:
            gap = pairs[place - 1] + 1
        else:
            gap = round(float(np.interp(place, known, [anchors[each] for each in known])))
        if span.kind == OPEN:
            gap = min(gap, len(written) - 1)
        # Tags that were around words stay around at least one.
        least = gaps[-1] + (span.kind == CLOSE and place > last_place) if gaps else 0
        gaps.append(min(max(gap, least), len(written)))
        last_place = place
    return gaps


def _stem(token: str) -> str:
    return regex.sub("[.,]", "", token) if token[0].isdigit() else token.casefold()[:STEM]


def _filled_gap(spans: Sequence[Absent], before: str, spaced: bool, after: str) -> str:
    """Spaced as in the source, but words that were apart stay apart, and a link does not run into a word."""
    first, last = spans[0], spans[-1]
    clinging = (OPEN, CLOSE, SIGN)
    left = bool(before) and (first.space_before or (first.kind not in clinging and before.isalnum()))
    right = (last.space_after and spaced) or ((last.space_after or last.kind not in clinging) and after.isalnum())
    inner = "".join(f"{' ' if span.space_before else ''}{SIGN}" for span in spans).lstrip()
    if spaced and not (left or right or " " in inner):
        left, right = first.kind == OPEN, first.kind != OPEN
    return f"{' ' if left else ''}{inner}{' ' if right else ''}"
