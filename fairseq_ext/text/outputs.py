"""Writes files and folders whole or not at all."""

import atexit
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fairseq_ext.errors import TEMPORARY_NAMES, InputError
from fairseq_ext.text.lines import open_file

NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def refuse_overwriting(output: str | Path, inputs: Iterable[str | Path | None]) -> None:
    for path in filter(None, inputs):
        if os.path.isfile(output) and os.path.exists(path) and os.path.samefile(output, path):
            raise InputError(f"the output {output} is also an input")


@contextmanager
def atomic_text(path: str | Path) -> Iterator[IO[str]]:
    """A UTF-8 file that replaces `path` only when the block ends well. It is compressed if its name says so."""
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):  # a pipe or a device
        with open(path, "w", encoding="utf-8", newline="\n") as stream:
            yield stream
        return
    with atomic_file(path) as draft, open_file(draft, "wt", Path(path).suffix, encoding="utf-8", newline="\n") as file:
        yield file


@contextmanager
def atomic_file(path: str | Path) -> Iterator[Path]:
    """An empty file to write to, which replaces `path` only when the block ends well."""
    if os.path.isdir(path):
        raise InputError(f"the output {path} is a folder")
    target = Path(path).resolve()
    draft = _draft(target, path)
    with _naming(path):
        draft.touch()
    try:
        if target.exists():
            shutil.copymode(target, draft)
        with _naming_a_full_disk(path):
            yield draft
            with open(draft, "rb+") as written:
                os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        del TEMPORARY_NAMES[str(draft)]


@contextmanager
def atomic_folder(path: str | Path) -> Iterator[Path]:
    """A folder that becomes `path` only when the block ends well. `path` must be new or empty."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder: remove it, or choose another output")
    draft = _draft(target, path)
    try:
        with _naming(path):
            draft.mkdir(parents=True)
        with _naming_a_full_disk(path):
            yield draft
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        del TEMPORARY_NAMES[str(draft)]


def scratch_path(name: str, stands_for: str) -> Path:
    """In a new folder that is removed when this process ends, though not when a forked one does."""
    folder, owner = tempfile.mkdtemp(prefix="fairseq-ext-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    TEMPORARY_NAMES[str(Path(folder, name))] = stands_for
    return Path(folder, name)


def _draft(target: Path, given: str | Path) -> Path:
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    TEMPORARY_NAMES[str(draft)] = str(given)
    return draft


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _naming_a_full_disk(path: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # safetensors and tokenizers wrap the system's message in classes of their own
        if reason := next((reason for reason in NO_ROOM if reason in str(error)), None):
            raise InputError(f"cannot write {path}: {reason}") from None
        raise
