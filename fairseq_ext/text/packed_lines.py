"""Lines that take a fraction of a list's memory, for reading mostly in order."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

BLOCK_LINES = 1000


class PackedLines(Sequence[str]):
    def __init__(self, lines: Iterable[str]) -> None:
        """None of them may hold a line feed."""
        self._blocks: list[bytes] = []
        self._length, unread = 0, iter(lines)
        while block := list(itertools.islice(unread, BLOCK_LINES)):
            self._blocks.append(zlib.compress("\n".join(block).encode(), 1))
            self._length += len(block)
        self._open: tuple[int, list[str]] = -1, []

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._blocks))))

    def __getitem__(self, index: Any) -> Any:
        places = range(self._length)[index]
        if isinstance(places, range):
            return [self._block(place // BLOCK_LINES)[place % BLOCK_LINES] for place in places]
        return self._block(places // BLOCK_LINES)[places % BLOCK_LINES]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _block(self, number: int) -> list[str]:
        if self._open[0] != number:
            self._open = number, zlib.decompress(self._blocks[number]).decode().split("\n")
        return self._open[1]
