"""Reads text files line by line."""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_ext.errors import InputError


def read_lines(path: str | Path) -> Iterator[str]:
    """The stripped, NFC-normalised lines of a UTF-8 file. Only a line feed ends a line."""
    try:
        with open(path, "rb") as file:
            yield from decode_lines(file, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def decode_lines(lines: Iterable[bytes], name: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            yield unicodedata.normalize("NFC", line.decode("utf-8-sig")).strip()
        except UnicodeDecodeError:
            raise InputError(f"{name}, line {number}: the text is not UTF-8") from None
