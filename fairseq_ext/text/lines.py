"""Reads text files line by line."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fairseq_ext.errors import InputError

LONGEST_LINE = 1_000_000  # bytes


def read_lines(path: str | Path) -> Iterator[str]:
    """The stripped, NFC-normalised lines of a UTF-8 file."""
    return map(clean_line, read_raw_lines(path))


def read_raw_lines(path: str | Path) -> Iterator[str]:
    try:
        with open(path, "rb") as file:
            yield from decode_lines(file, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def decode_lines(file: BinaryIO, name: str) -> Iterator[str]:
    """Lines as they were written, without their LF or CRLF. Only a line feed ends a line."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), 1):
        if number == 1 and not line.endswith(b"\n") and b"\r" in line.strip():
            raise InputError(f"{name} has carriage returns (CR) and no line feed: save it with LF or CRLF line ends")
        if len(line) > LONGEST_LINE:
            raise InputError(f"{name}, line {number}: the line is longer than the limit of {LONGEST_LINE:,} bytes")
        try:
            text = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{name}, line {number}: the text is not UTF-8") from None
        yield text.removesuffix("\n").removesuffix("\r")


def clean_line(line: str) -> str:
    return unicodedata.normalize("NFC", line).strip()


def plain_line(line: str) -> str:
    """A clean line in which each run of spaces of any kind, line separators included, is one plain space."""
    return " ".join(clean_line(line).split())
