"""Refuses a direction that a model has not learnt."""

from collections.abc import Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.text.languages import SIDE_NAMES, base_language, is_one_language, match_language
from fairseq_ext.text.layouts import Direction


def check_direction(model: str, asked: Direction, taught: Sequence[Direction]) -> None:
    """A side that names no single language, such as src or mul, cannot be checked."""
    if asked in taught:
        return
    own = next((own for own in taught if asked != own.reversed() and all(map(_may_be, asked, own))), None)
    if own is None:
        pairs = ", ".join(" to ".join(code or "its tags' languages" for code in each) for each in taught)
        raise InputError(
            f"{model} does not translate {asked.source} to {asked.target}, only {pairs}. "
            "If it has learnt more, give --any-direction"
        )
    for written, (code, known) in enumerate(zip(asked, own, strict=True)):
        if _can_compare(code, known):
            match_language(code, [known], written=bool(written))


def _may_be(code: str, known: str) -> bool:
    return not _can_compare(code, known) or base_language(code) == base_language(known)


def _can_compare(code: str, known: str) -> bool:
    """The first two tests need no library."""
    return code != known and not {code, known} & {*SIDE_NAMES} and is_one_language(code) and is_one_language(known)
