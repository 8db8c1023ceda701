"""A run's raw text: which lines of the user's files serve for what."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.pipelines.settings import Settings
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import read_lines
from fairseq_ext.text.splitting import LETTER


def file_of(prefix: str, language: str) -> Path:
    return Path(f"{prefix}.{language}").absolute()


def monolingual(settings: Settings, language: str, *, held_out: bool = False) -> Iterator[str]:
    """The sentences to label. Without validation pairs, the first ones are held out for the round trip."""
    lines = filter(LETTER.search, read_lines(file_of(settings.mono, language)))
    first = 0 if settings.valid else settings.evaluate.held_out
    if held_out:
        return itertools.islice(lines, first)
    return itertools.islice(lines, first, settings.sentences and first + settings.sentences)


def check_monolingual(settings: Settings, languages: Iterable[str]) -> None:
    for language in dict.fromkeys(languages):
        if not sum(1 for _ in monolingual(settings, language)):
            beyond = "" if settings.valid else f" beyond the {settings.evaluate.held_out} of evaluate.held_out"
            raise InputError(f"{settings.mono}.{language} has no sentences{beyond}")


def check_parallel(prefix: str, pair: Direction) -> None:
    one, other = (sum(1 for _ in read_lines(file_of(prefix, language))) for language in pair)
    if one != other:
        raise InputError(f"{prefix}.{pair.source} has {one:,} lines, and {prefix}.{pair.target} has {other:,}")
    if not one:
        raise InputError(f"{prefix}.{pair.source} is empty")
