"""Reads a store through memory maps."""

import gzip
import json
import mmap
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.data.soft_targets.layout import INDEX, NUMBER, SYMBOLS, Manifest, Sentence
from fairseq_ext.errors import InputError
from fairseq_ext.text.vocabularies import differing_controls, fingerprint

RELEASE_BYTES = 1 << 24  # mapped pages are given back after reading this much, so that memory stays flat


class Store:
    """`Store(folder)[n]` is sentence number n of the input, from 0. A store that is not whole is refused."""

    def __init__(self, folder: str | os.PathLike[str], *, allow_unfinished: bool = False) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)
        self._files = [path.with_suffix(".data") for path in sorted(self.folder.glob("part-*.index"))]
        self._maps: dict[int, mmap.mmap] = {}
        self._unreleased = 0
        parts = [self._read_index(path) for path in self._files]
        index = np.concatenate([np.empty(0, INDEX), *(entries for entries, _ in parts)])
        # Two jobs may have stored the same sentence.
        self.numbers, first = np.unique(index["sentence"], return_index=True)
        self._index = index[first]
        self._offsets = np.concatenate([np.empty(0, np.int64), *(offsets for _, offsets in parts)])[first]
        self._parts = np.repeat(np.arange(len(parts), dtype=np.int32), [len(offsets) for _, offsets in parts])[first]
        self._sizes = self.manifest.record_sizes(self._index)
        expected = self.manifest.sentences
        if expected is not None and len(self) and self.numbers[-1] >= expected:
            raise self._damaged("it has a sentence that its input had not")
        if len(self) != expected and not allow_unfinished:
            of = "" if expected is None else f" of {expected:,}"
            raise InputError(
                f"the store {self.folder} is unfinished, with {len(self):,}{of} sentences: "
                "run the command that made it again, for every shard"
            )

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, number: int) -> bool:
        place = self.numbers.searchsorted(np.uint32(number)) if 0 <= number < 2**32 else len(self)
        return bool(place < len(self) and self.numbers[place] == number)

    def __getitem__(self, number: int) -> Sentence:
        if number not in self:
            raise IndexError(f"the store {self.folder} has no sentence {number}")
        place = int(self.numbers.searchsorted(np.uint32(number)))
        _, source_length, target_length, _ = self._index[place].item()
        return self.manifest.unpack(self._record(place), source_length, target_length)

    def __iter__(self) -> Iterator[Sentence]:
        return (self[int(number)] for number in self.numbers)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": {}}

    @property
    def source_lengths(self) -> np.ndarray:
        return self._index["source_length"].astype(np.int32)

    @property
    def target_lengths(self) -> np.ndarray:
        return self._index["target_length"].astype(np.int32)

    def cut_off(self) -> set[int]:
        """The numbers of the sentences whose translations the length limit ended."""
        contents = (path.read_bytes() for path in self.folder.glob("part-*.cut"))
        return {int(x) for data in contents for x in np.frombuffer(data, NUMBER, len(data) // NUMBER.itemsize)}

    def symbols(self) -> tuple[list[str], list[str]]:
        """The source and the target vocabulary, by token id."""
        try:
            source, *target = json.loads(gzip.decompress((self.folder / SYMBOLS).read_bytes()))
        except (OSError, ValueError, EOFError, zlib.error):
            raise self._damaged(f"{SYMBOLS} cannot be read") from None
        return source, target[0] if target else source

    def foreign_tokens(self, side: str, symbols: Sequence[str]) -> list[int]:
        """The ids of this side's control tokens that differ in the vocabulary `symbols`. Raises if other tokens do."""
        if self.manifest.fingerprints[side] == fingerprint(symbols):
            return []
        differing = differing_controls(self.symbols()[side == "target"], symbols)
        if differing is None:
            raise InputError(f"the store {self.folder} was made with another vocabulary than the model's")
        return differing

    def verify(self) -> None:
        """Check every sentence's checksum."""
        for place in np.lexsort((self._offsets, self._parts)):
            self._record(place)

    def _record(self, place: int) -> memoryview:
        part, start, size = int(self._parts[place]), int(self._offsets[place]), int(self._sizes[place])
        if part not in self._maps:
            with open(self._files[part], "rb") as file:
                self._maps[part] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._release(size)
        record = memoryview(self._maps[part])[start : start + size]
        if zlib.crc32(record) != self._index[place]["crc32"]:
            raise self._damaged(f"sentence {self.numbers[place]} in {self._files[part].name} fails its checksum")
        return record

    def _release(self, size: int) -> None:
        self._unreleased += max(size, 1 << 16)  # the kernel maps this much around each read
        if self._unreleased > RELEASE_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self._unreleased = 0
            for mapped in self._maps.values():
                mapped.madvise(mmap.MADV_DONTNEED)

    def _read_index(self, data: Path) -> tuple[np.ndarray, np.ndarray]:
        """A part's entries and where their records begin. A killed job may have left half an entry."""
        path = data.with_suffix(".index")
        entries = np.fromfile(path, INDEX, path.stat().st_size // INDEX.itemsize)
        sizes = self.manifest.record_sizes(entries)
        if len(entries) and (not data.exists() or data.stat().st_size < sizes.sum()):
            raise self._damaged(f"{data.name} is missing or cut off")
        return entries, sizes.cumsum() - sizes

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"the store {self.folder} is damaged: {reason}")
