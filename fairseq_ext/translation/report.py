"""What is known of each translation, and the count of the doubtful ones."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_ext.judging.judge import in_order

logger = logging.getLogger(__name__)

LISTED_LINES = 10


class Translation(NamedTuple):
    text: str
    flags: tuple[str, ...] = ()
    risk: float = 0.0
    repaired: bool = False

    @staticmethod
    def of_parts(text: str, parts: Sequence["Translation"]) -> "Translation":
        return Translation(
            text,
            in_order(flag for part in parts for flag in part.flags),
            max((part.risk for part in parts), default=0.0),
            any(part.repaired for part in parts),
        )


class Candidate(NamedTuple):
    text: str
    score: float  # what `Translator.score` gives for it
    flags: tuple[str, ...]
    risk: float


class Tally:
    """Of one run's lines."""

    def __init__(self) -> None:
        self.lines = self.translated = self.doubtful = 0
        self.first_doubtful: list[int] = []
        self.flags: Counter[str] = Counter()
        self._warned: set[str] = set()

    def add(self, line: Translation) -> None:
        self.lines += 1
        self.translated += line.risk > 0  # a copied line has none
        self.doubtful += bool(line.flags)
        self.flags.update(line.flags)
        if line.flags and len(self.first_doubtful) < LISTED_LINES:
            self.first_doubtful.append(self.lines)

    def warn_of_common_faults(self, target_lang: str) -> None:
        """Once, as soon as most lines so far have one."""
        warnings = {
            "the model cannot read most of this text, so it is copied: check the source language, and that the "
            "dictionary and the subword model are the checkpoint's own": self.flags["unreadable"],
            f"most of the output is in another language than {target_lang}: the model may not know this "
            "direction. Try --contrast-when flagged, or another model": self.flags["off-target"] + self.flags["copied"],
        }
        for message, count in warnings.items():
            if 2 * count > self.translated and message not in self._warned:
                self._warned.add(message)
                logger.warning(message)

    def summary(self) -> str:
        counted = f"{self.doubtful:,} of {self.lines:,} lines are doubtful"
        if not self.doubtful:
            return counted
        numbers = ", ".join(map(str, self.first_doubtful)) + (", ..." if self.doubtful > LISTED_LINES else "")
        return f"{counted}: {numbers} ({', '.join(f'{count:,} {flag}' for flag, count in self.flags.most_common())})"
