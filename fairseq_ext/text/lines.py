"""Reads text files line by line."""

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require

LONGEST_LINE = 1_000_000  # bytes
COMPRESSED = (".gz", ".xz", ".bz2", ".zst")


def read_lines(path: str | Path) -> Iterator[str]:
    """The stripped, NFC-normalised lines of a UTF-8 file."""
    return map(clean_line, read_raw_lines(path))


def read_raw_lines(path: str | Path) -> Iterator[str]:
    try:
        with open_file(path, "rb", Path(path).suffix) as file:
            yield from decode_lines(file, str(path))
    except InputError:
        raise
    except Exception as error:  # each decompressor has its own for a damaged file
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def open_file(path: str | Path, mode: str, suffix: str, **options: Any) -> IO[Any]:
    """Compressed, if `suffix` is that of a compressed file."""
    if suffix not in COMPRESSED:
        return open(path, mode, **options)
    require(f"a {suffix} file", "xopen")
    import xopen

    return xopen.xopen(path, mode, threads=0, format=suffix[1:], **options)  # type: ignore[call-overload]


def decode_lines(file: IO[bytes], name: str) -> Iterator[str]:
    """Lines as they were written, without their LF or CRLF. Only a line feed ends a line."""
    lines = iter(lambda: file.readline(LONGEST_LINE + 1), b"")
    first = list(itertools.islice(lines, 1))
    if (
        first
        and b"\0" in first[0]
        and (first[0][:2] in (b"\xff\xfe", b"\xfe\xff") or 4 * first[0].count(0) > len(first[0]))
    ):
        raise InputError(f"{name} is UTF-16 or UTF-32: save it as UTF-8")
    if first and b"\r" in first[0].strip():
        first += itertools.islice(lines, first[0].endswith(b"\n"))
        if len(first) == 1:
            raise InputError(
                f"{name} has carriage returns (CR) and no line feed between its lines: save it with LF or CRLF"
            )
    for number, line in enumerate(itertools.chain(first, lines), 1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"{name}, line {number}: the line is longer than the limit of {LONGEST_LINE:,} bytes")
        try:
            text = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{name}, line {number}: the text is not UTF-8") from None
        yield text.removesuffix("\n").removesuffix("\r")


def file_of(prefix: str, language: str) -> Path:
    """PREFIX.LANG, or else that file compressed."""
    plain = f"{prefix}.{language}"
    return Path(next(filter(os.path.exists, (plain + suffix for suffix in ("", *COMPRESSED))), plain))


def clean_line(line: str) -> str:
    return unicodedata.normalize("NFC", line).strip()


def plain_line(line: str) -> str:
    """A clean line in which each run of spaces of any kind, line separators included, is one plain space."""
    return " ".join(clean_line(line).split())


def columns_in(lines: Iterable[str]) -> int:
    """How many, if two lines or more are a table's rows, with as many tabs each. Else 1."""
    rows = filter(None, lines)
    tabs = next(rows, "").count("\t")
    same = (row.count("\t") == tabs for row in rows)
    return tabs + 1 if tabs and next(same, False) and all(same) else 1
