"""Reads the sentences out of what fairseq-generate and fairseq-interactive print."""

import itertools
import logging
import re
from collections.abc import Iterable

from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)

# Lines are stripped, so an empty sentence has lost its tab.
_SENTENCE = re.compile(r"([STHD])-(\d{1,12})(?:\t(.*))?")
_SCORED = re.compile(r"[HD]-\d+\t(?:-?\d[\d.e+-]*|-?inf|nan)(?:\t|$)")
_LANGUAGE_TAG = re.compile(r"^__[\w-]+__\s*")


def is_log(lines: Iterable[str]) -> bool:
    return any(map(_SCORED.match, lines))


class FairseqLog:
    """Kinds are fairseq's: S for sources, T for references, H for hypotheses and D for detokenised ones."""

    def __init__(self, name: str, lines: Iterable[str]) -> None:
        self._name = name
        self._found: dict[str, dict[int, str]] = {kind: {} for kind in "STHD"}
        for match in filter(None, map(_SENTENCE.fullmatch, lines)):
            kind, number, text = match[1], int(match[2]), match[3] or ""
            if kind in "HD":
                self._found[kind].setdefault(number, text.partition("\t")[2])  # the first of an n-best list is best
            elif number in self._found[kind]:
                raise InputError(f"{name} has the line {kind}-{number} twice: give the log of one run")
            else:
                self._found[kind][number] = _LANGUAGE_TAG.sub("", text)

    def has(self, kind: str) -> bool:
        return bool(self._found[kind])

    def sentences(self, kind: str) -> list[str]:
        """In the order of the test set."""
        if kind == "D" and not self.has("D"):
            kind = "H"
        found = self._found[kind]
        count = 1 + max(itertools.chain(*self._found.values()))
        if len(found) < count:
            first = next(number for number in range(count) if number not in found)
            raise InputError(
                f"{self._name} lacks {count - len(found)} of its {count} {kind}- lines, first {kind}-{first}: "
                "give the whole log, with every shard and no skipped sentence"
            )
        if any("▁" in text or "@@ " in text for text in found.values()):
            logger.warning("the %s- lines of %s are still subwords: decode with --post-process", kind, self._name)
        return [found[number] for number in range(count)]
