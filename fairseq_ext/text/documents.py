"""Takes a document's lines apart into layout, which is copied, and sentences, and puts them together again."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from fairseq_ext.text.lines import plain_line
from fairseq_ext.text.sentences import join_sentences, split_sentences
from fairseq_ext.text.spans import BREAK, CLOSE, OPEN, Marked, mark_spans

LONGEST_CODE_BLOCK = 1000  # lines; a block that is not closed by then was none

LINE_SEPARATOR = regex.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
# Indentation, and the marks of quotations, headings, lists and tasks.
LEADING_MARKS = regex.compile(
    r"\s*+(?:(?:>++|#{1,6}|[-*+•◦▪‣·–—]|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}(?:\.\d{1,3})*+\.|\[[ xX]\])\s++)*+"
)
# Two elements with nothing between them are fields, as in XML.
BETWEEN_CELLS = regex.compile(rf"(?<!\s)(?:\s*+(?:{BREAK}|{CLOSE}(?={OPEN})))++\s*+")
BETWEEN_TABLE_CELLS = regex.compile(rf"(?<!\s)(?:\s*+[{BREAK}|])++\s*+")
CODE_BLOCK = regex.compile(r"\s*+(?:(`{3,}+|~{3,}+)[^`~]*+$|(?i:<(pre|script|style)\b)|(<!--))")


class Cell(NamedTuple):
    """Some layout, and the running text that follows it."""

    layout: str
    sentences: Sequence[Marked] = ()


def split_line(line: str, language: str, *, split: bool = True) -> list[Cell]:
    """Without `split`, each cell is one sentence."""
    line = _trimmed(line)
    layout = LEADING_MARKS.match(line)[0]
    body = line[len(layout) :].rstrip()
    ending = line[len(layout) + len(body) :]
    marked = mark_spans(body)
    between = BETWEEN_TABLE_CELLS if body.startswith("|") else BETWEEN_CELLS
    parts = list(marked.cut(place for match in between.finditer(marked.text) for place in match.span()))
    cells = []
    for before, part in zip([layout, *(each.restored() for each in parts[1::2])], parts[::2], strict=True):
        prose = Marked(plain_line(part.text), part.spans)
        cells.append(Cell(before, split_sentences(prose, language) if split else [prose]))
    return [*cells, Cell(ending)] if ending else cells


def copy_line(line: str) -> list[Cell]:
    return [Cell(LINE_SEPARATOR.sub(" ", line.removesuffix("\r")))]


def join_line(cells: Sequence[Cell], translations: Iterator[str]) -> str:
    """Takes one translation for each of the cells' sentences."""
    return "".join(cell.layout + join_sentences([next(translations) for _ in cell.sentences]) for cell in cells)


def sentences_of(lines: Iterable[str], language: str) -> Iterator[str]:
    """The sentences that have words to translate."""
    for line, is_code in with_code_blocks(lines):
        cells = () if is_code else split_line(line, language)
        yield from (each.restored() for cell in cells for each in cell.sentences if each.has_words)


def with_code_blocks(lines: Iterable[str], *, read_ahead: bool = True) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it belongs to a block of code. Without reading ahead, every block is taken to close."""
    unread, ahead = iter(lines), deque[str]()
    while (line := ahead.popleft() if ahead else next(unread, None)) is not None:
        closing = _closing_of(line)
        if closing is None:
            yield line, False
        elif not read_ahead:
            yield line, True
            for line in itertools.islice(unread, LONGEST_CODE_BLOCK):
                yield line, True
                if closing.search(line):
                    break
        else:
            ahead.extend(itertools.islice(unread, LONGEST_CODE_BLOCK - len(ahead)))
            length = next((count for count, each in enumerate(ahead, 1) if closing.search(each)), 0)
            yield line, bool(length)
            yield from ((ahead.popleft(), True) for _ in range(length))


def _closing_of(line: str) -> regex.Pattern[str] | None:
    """What ends the block that this line opens, if it opens one."""
    opening = CODE_BLOCK.match(line)
    if not opening:
        return None
    fence, tag, _ = opening.groups()
    if fence:
        return regex.compile(rf"^\s*+{fence}{fence[0]}*+\s*+$")
    closing = regex.compile(f"(?i)</{tag}>" if tag else "-->")
    return None if closing.search(line) else closing


def _trimmed(line: str) -> str:
    """Spaces at the end go, but for tabs, which end a table's cells, and the two that are Markdown's line break."""
    line = LINE_SEPARATOR.sub(" ", line.removeprefix("\ufeff").removesuffix("\r"))
    text = line.rstrip()
    ending = line[len(text) :]
    return text + (ending if text and ending == "  " else "\t" * ending.count("\t"))
