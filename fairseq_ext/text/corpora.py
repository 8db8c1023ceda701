"""Checks the files of a corpus, and says how many of their lines count."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.text.lines import columns_in, read_lines


def refuse_table(name: str | Path, lines: Iterable[str]) -> None:
    if (columns := columns_in(lines)) > 1:
        raise InputError(
            f"{name} is a table of {columns} columns, separated by tabs: "
            "give each language a file of its own, as `cut -f 1` makes one"
        )


def count_lines(*files: Path) -> int:
    """Of files that match line for line. Blank lines after the end of the shortest do not count."""
    counts = []
    for file in files:
        if not file.exists() and os.path.isfile(prefix := file.with_suffix("")):
            raise InputError(f"{prefix} is one file, and each language needs its own, such as {file}")
        refuse_table(file, read_lines(file))
        counts.append(sum(1 for _ in read_lines(file)))
    shortest = min(counts)
    for file, count in zip(files, counts, strict=True):
        if count > shortest and any(itertools.islice(read_lines(file), shortest, None)):
            raise InputError(f"{files[0]} has {counts[0]:,} lines, and {files[-1]} has {counts[-1]:,}")
    if not shortest:
        raise InputError(f"{files[counts.index(0)]} is empty")
    return shortest
