"""Adds to a store. Each job appends to files of its own, so a kill loses nothing stored."""

import gzip
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fairseq_ext.data.soft_targets.layout import (
    INDEX,
    MANIFEST,
    NUMBER,
    SPLIT_TEXT,
    SYMBOLS,
    WHOLE_LINES,
    Manifest,
    Sentence,
)
from fairseq_ext.data.soft_targets.reader import Store
from fairseq_ext.errors import InputError
from fairseq_ext.text.outputs import atomic_file

LOCK = ".lock"


class StoreWriter:
    def __init__(self, folder: str | Path, manifest: Manifest, symbols: Sequence[list[str]]) -> None:
        """Begins a store, or goes on with one that was made in the same way. `symbols` are both vocabularies."""
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).exists():
            self._begin(manifest, symbols)
        # Shards are known to share one input, so they may write together. Two streams may differ, so they may not.
        self._is_stream, self._index_bytes = manifest.sentences is None, self._count_index_bytes()
        self.earlier = Store(self.folder, allow_unfinished=True)
        self.manifest = self.earlier.manifest
        if (self.manifest.made_with.get("input"), manifest.made_with.get("input")) == (WHOLE_LINES, SPLIT_TEXT):
            raise InputError(
                f"the store {folder} was made by a release that did not split lines into sentences, so it can be "
                "read but not continued: choose a new folder"
            )
        wanted = replace(manifest, sentences=self.manifest.sentences) if manifest.sentences is None else manifest
        for name, theirs, ours in _differences(asdict(self.manifest), json.loads(json.dumps(asdict(wanted)))):
            raise InputError(
                f"the store {folder} was made with other settings ({name}: {theirs}, and now {ours}): "
                "choose a new folder"
            )
        self._part = self.folder / f"part-{uuid.uuid4().hex[:12]}"

    def _begin(self, manifest: Manifest, symbols: Sequence[list[str]]) -> None:
        # Another shard may be beginning the store at this moment.
        has_others = any(path.name not in (MANIFEST, SYMBOLS) for path in self.folder.glob("[!.]*"))
        if self.folder.is_file() or (has_others and not (self.folder / MANIFEST).exists()):
            raise InputError(f"{self.folder} exists and is not a store of soft targets: choose a new folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / LOCK):
            if not (self.folder / MANIFEST).exists():
                distinct = symbols[:1] if symbols[0] == symbols[1] else symbols
                with atomic_file(self.folder / SYMBOLS) as draft:
                    draft.write_bytes(gzip.compress(json.dumps(distinct, ensure_ascii=False).encode(), mtime=0))
                manifest.write(self.folder)

    def add(self, sentences: Mapping[int, Sentence], cut: Sequence[int] = ()) -> None:
        """`cut` are the numbers of those that the length limit ended."""
        if sentences:
            with self._as_only_writer() if self._is_stream else nullcontext():
                self._append(sentences, cut)

    @contextmanager
    def _as_only_writer(self) -> Iterator[None]:
        with FileLock(self.folder / LOCK):
            if self._count_index_bytes() != self._index_bytes or Manifest.read(self.folder) != self.manifest:
                raise InputError(f"another command is writing to the store {self.folder}: choose a new folder")
            try:
                yield
            finally:
                self._index_bytes = self._count_index_bytes()

    def _count_index_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("part-*.index"))

    def _append(self, sentences: Mapping[int, Sentence], cut: Sequence[int]) -> None:
        if self.manifest.sentences is not None and max(sentences) >= self.manifest.sentences:
            raise self.other_input()
        records = [self.manifest.pack(sentence) for sentence in sentences.values()]
        entries = [
            (number, len(sentence.source), len(sentence.target), zlib.crc32(record))
            for (number, sentence), record in zip(sentences.items(), records, strict=True)
        ]
        # If a write fails half-way, the next one goes to a new part.
        part, self._part = self._part, self.folder / f"part-{uuid.uuid4().hex[:12]}"
        files = {".cut": np.array(cut, NUMBER).tobytes()} if cut else {}
        files.update({".data": b"".join(records), ".index": np.array(entries, INDEX).tobytes()})
        for suffix, content in files.items():  # the index is last, so it never points at missing data
            try:
                with open(part.with_suffix(suffix), "ab") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise InputError(f"cannot write to the store {self.folder}: {error.strerror}") from None
        self._part = part

    def finish(self, sentences: int) -> None:
        """Record the length of an input that was read as a stream."""
        with self._as_only_writer():
            if self.manifest.sentences not in (None, sentences) or sentences < len(self.earlier):
                raise self.other_input()
            self.manifest = replace(self.manifest, sentences=sentences)
            self.manifest.write(self.folder)

    def other_input(self) -> InputError:
        return InputError(f"the store {self.folder} was made from another input: choose a new folder")


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in {**theirs, **ours}:
        one, other = theirs.get(name), ours.get(name)
        if isinstance(one, dict) and isinstance(other, dict):
            yield from _differences(one, other)
        elif one != other:
            yield name, one, other
