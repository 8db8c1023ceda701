"""A run's raw text: which lines of the user's files serve for what."""

import functools
import itertools
import math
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

CHARACTERS_PER_TOKEN = 3.5  # a guess, for sizing a run before any text is tokenised
LEAST_PER_ROUND = 10_000  # sentences, unless the settings say


class TextSize(NamedTuple):
    sentences: int
    tokens: float


def file_of(prefix: str, language: str) -> Path:
    return lines.file_of(prefix, language).absolute()


def monolingual(settings: Settings, language: str, *, held_out: bool = False) -> Iterator[str]:
    """The sentences to label. Without validation pairs, the first ones are held out for the round trip."""
    file = file_of(settings.mono, language)
    texts = sentences_of(read_raw_lines(file), language) if settings.split else filter(LETTER.search, read_lines(file))
    if held_out:
        return itertools.islice(texts, settings.evaluate.held_out)
    first = 0 if settings.valid else settings.evaluate.held_out
    return itertools.islice(texts, first, settings.sentences and first + settings.sentences)


def size_of(sentences: Iterable[str]) -> TextSize:
    lengths = Counter(map(len, sentences))
    return TextSize(lengths.total(), sum(length * count for length, count in lengths.items()) / CHARACTERS_PER_TOKEN)


def monolingual_size(settings: Settings, language: str) -> TextSize:
    return size_of(monolingual(settings, language))


def sentences_per_round(settings: Settings, gpus: int, language: str) -> int | None:
    """None: the whole text. Where there is plenty, labelling more than a round's training reads would be wasted."""
    wanted, training = settings.label.per_round, settings.train
    plenty = wanted
    if wanted is None:
        sample = size_of(itertools.islice(monolingual(settings, language), LEAST_PER_ROUND))
        tokens = training.updates * training.max_tokens * max(gpus, 1) / len(settings.to_label(settings.directions))
        wanted = max(math.ceil(tokens / sample.tokens * sample.sentences), LEAST_PER_ROUND)
        plenty = 2 * wanted
    return wanted if plenty and any(itertools.islice(monolingual(settings, language), plenty, None)) else None


def to_label(settings: Settings, language: str, portion: range | None) -> Iterator[str]:
    """A portion that passes the text's end goes on at its beginning."""
    if portion is None:
        return monolingual(settings, language)
    endless = itertools.chain.from_iterable(monolingual(settings, language) for _ in itertools.count())
    return itertools.islice(endless, portion.start, portion.stop)


def is_changed_by_splitting(settings: Settings, language: str) -> bool:
    """Whether sentence splitting changes any of the lines that the run uses."""
    if not settings.split:
        return False
    whole = replace(settings, split=False)
    return any(
        plain_line(line) != plain_line(sentence)
        for held_out in {False, not settings.valid}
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
