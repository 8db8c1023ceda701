"""A run's raw text: which lines of the user's files serve for what."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.pipelines.settings import Settings
from fairseq_ext.text import lines
from fairseq_ext.text.corpora import count_lines
from fairseq_ext.text.documents import sentences_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import plain_line, read_lines, read_raw_lines
from fairseq_ext.text.spans import LETTER


class TextSize(NamedTuple):
    sentences: int
    characters: int


def file_of(prefix: str, language: str) -> Path:
    return lines.file_of(prefix, language).absolute()


def monolingual(settings: Settings, language: str, *, held_out: bool = False) -> Iterator[str]:
    """The sentences to label. Without validation pairs, the first ones are held out for the round trip."""
    file = file_of(settings.mono, language)
    texts = sentences_of(read_raw_lines(file), language) if settings.split else filter(LETTER.search, read_lines(file))
    first = 0 if settings.valid else settings.evaluate.held_out
    if held_out:
        return itertools.islice(texts, first)
    return itertools.islice(texts, first, settings.sentences and first + settings.sentences)


def monolingual_size(settings: Settings, language: str) -> TextSize:
    lengths = Counter(map(len, monolingual(settings, language)))
    return TextSize(lengths.total(), sum(length * count for length, count in lengths.items()))


def is_changed_by_splitting(settings: Settings, language: str) -> bool:
    """Whether sentence splitting changes any of the lines that the run uses."""
    if not settings.split:
        return False
    whole = replace(settings, split=False)
    return any(
        plain_line(line) != plain_line(sentence)
        for held_out in (True, False)
        for line, sentence in itertools.zip_longest(
            *(monolingual(variant, language, held_out=held_out) for variant in (whole, settings)), fillvalue=""
        )
    )


def check_monolingual(settings: Settings, languages: Iterable[str]) -> None:
    for language in dict.fromkeys(languages):
        count_lines(file_of(settings.mono, language))
        if not any(monolingual(settings, language)):
            beyond = "" if settings.valid else f" beyond the {settings.evaluate.held_out} of evaluate.held_out"
            raise InputError(f"{settings.mono}.{language} has no sentences{beyond}")


def check_parallel(prefix: str, pair: Direction) -> int:
    """Returns how many pairs there are."""
    files = tuple(file_of(prefix, language) for language in pair)
    stats = (file.stat() for file in files if file.exists())
    return _count_pairs(files, *((stat.st_size, stat.st_ctime_ns) for stat in stats))


@functools.lru_cache(256)
def _count_pairs(files: tuple[Path, ...], *versions: tuple[int, int]) -> int:
    """Cached, since both sides need the count. `versions` is in the key, so a changed file is counted again."""
    return count_lines(*files)


def parallel(prefix: str, pair: Direction, *, target: bool) -> Iterator[str]:
    yield from itertools.islice(read_lines(file_of(prefix, pair[target])), check_parallel(prefix, pair))
