"""Shows the detectors the text behind a sentence's tokens."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from fairseq_ext.decoding.flagged import OSCILLATING
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.oscillation import repeats_itself
from fairseq_ext.text.layouts import Direction, Tokens

if TYPE_CHECKING:
    from fairseq_ext.tasks.base import ExtTask

logger = logging.getLogger(__name__)


class TextScreen:
    def __init__(self, task: "ExtTask", hidden: Collection[int]) -> None:
        self.task, self.hidden = task, hidden
        self._detectors: dict[Direction, OffTargetDetector] = {}

    def prepare(self, direction: Direction) -> OffTargetDetector:
        """Called before workers are forked, it loads the language identifier once for all."""
        if direction not in self._detectors:
            self._detectors[direction] = OffTargetDetector(*direction)
            if not self._detectors[direction].knows_target:
                logger.warning(
                    "the language identifier does not know %r: off-target output is not flagged", direction[1]
                )
        return self._detectors[direction]

    def __call__(self, source: Tokens, output: Tokens, direction: Direction) -> tuple[str, ...]:
        pair = self._texts(source, output)
        off_target = self.prepare(direction).classify(pair[1])
        return (*[OSCILLATING] * repeats_itself(*pair), *filter(None, [off_target]))

    def loops(self, source: Tokens, output: Tokens) -> bool:
        return repeats_itself(*self._texts(source, output))

    def _texts(self, source: Tokens, output: Tokens) -> tuple[str, str]:
        tags = self.task.data_layout().decoder_tags.values() if self.task.direction() is None else ()
        return self.task.codec.readable(source, source=True), self.task.codec.readable(output, [*self.hidden, *tags])
