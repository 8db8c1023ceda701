"""Splits a line that is too long for a model, and joins the translations again."""

from collections.abc import Callable, Iterator, Sequence

import regex

from fairseq_ext.text.layouts import Tokens

# After a full stop and a space, unless a number or a short abbreviation stands before it or a small
# letter follows; or after an ideographic full stop, which takes no space.
SENTENCE_END = regex.compile(
    r"""(?<=\p{Sentence_Terminal}["'\p{Pf}\p{Pi}\p{Pe}]{0,3})(?<!\b(?:\p{Lu}\p{Ll}{0,2}|\d{1,2})\.)\s++(?!\p{Ll})"""
    r"|(?<=[。！？][\p{Pf}\p{Pe}]?)(?![\p{Pf}\p{Pe}。！？])"
)
# Where to cut a sentence, from the best place to the worst.
CUTS = [regex.compile(pattern) for pattern in (r"(?<=[,;:])\s|(?<=[，、；])", r"\s", r"\X")]
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}。！？，、]")
LETTER = regex.compile(r"\p{L}")

Piece = Tokens | str  # to translate, or to copy


def split_line(line: str, encode: Callable[[str], Tokens], *, comfortable: int, longest: int) -> list[Piece]:
    """A line of more than `comfortable` tokens becomes its sentences, and those get at most `longest`."""
    whole = _piece(line, encode)
    if isinstance(whole, str) or len(whole) <= min(comfortable, longest):
        return [whole]
    return [piece for sentence in SENTENCE_END.split(line) if sentence for piece in _fit(sentence, encode, longest)]


def join_pieces(texts: Sequence[str]) -> str:
    parts: list[str] = []
    for text in filter(None, texts):
        unspaced = parts and UNSPACED.match(parts[-1][-1]) and UNSPACED.match(text)
        parts += [text] if unspaced or not parts else [" ", text]
    return "".join(parts)


def _piece(text: str, encode: Callable[[str], Tokens]) -> Piece:
    # With no word to translate, a model would invent a sentence.
    return (LETTER.search(text) and encode(text)) or text


def _fit(text: str, encode: Callable[[str], Tokens], longest: int) -> Iterator[Piece]:
    piece = _piece(text, encode)
    if isinstance(piece, str) or len(piece) <= longest or len(text) < 2:
        yield piece
        return
    middle, quarter = len(text) // 2, len(text) // 4
    found = (cut.search(text, middle, len(text) - quarter) for cut in CUTS)
    place = next((match.end() for match in found if match and 0 < match.end() < len(text)), middle)
    for half in (text[:place], text[place:]):
        yield from _fit(half.strip(), encode, longest)
