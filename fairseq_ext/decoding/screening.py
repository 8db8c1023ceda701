"""Shows the detectors the text behind a sentence's tokens."""

import logging

from fairseq_ext.decoding.model import Model
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.oscillation import repeats_itself
from fairseq_ext.text.layouts import Direction, Tokens, framing_tokens

logger = logging.getLogger(__name__)

OSCILLATING = "oscillating"


class TextScreen:
    def __init__(self, model: Model) -> None:
        self.tokenizer, self.layout = model.tokenizer, model.layout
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
        pair = self._texts(source, output, direction)
        faults = [OSCILLATING if repeats_itself(*pair) else None, self.prepare(direction).classify(pair[1])]
        return tuple(filter(None, faults))

    def loops(self, source: Tokens, output: Tokens, direction: Direction) -> bool:
        return repeats_itself(*self._texts(source, output, direction))

    def _texts(self, source: Tokens, output: Tokens, direction: Direction) -> tuple[str, str]:
        hidden = framing_tokens(self.layout, direction)
        return self.tokenizer.readable(source, source=True), self.tokenizer.readable(output, hidden)
