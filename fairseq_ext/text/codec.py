"""Raw text to bare tokens and back, as fairseq-interactive does it."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from fairseq_ext.text.layouts import Tokens

logger = logging.getLogger(__name__)

ENOUGH_TOKENS = 20  # to tell a wrong dictionary from a rare word


class Codec:
    def __init__(self, source: Any, target: Any, stages: Sequence[Any], controls: Iterable[int] = ()) -> None:
        """`stages` are a tokenizer and a subword model, in that order. `controls` may not come from text."""
        self.source, self.target, self.stages = source, target, [stage for stage in stages if stage]
        self.controls = set(controls)
        self._tokens, self._unknown, self._warned = 0, 0, False

    def encode(self, line: str) -> Tokens:
        for stage in self.stages:
            line = stage.encode(line)
        tokens = self.source.encode_line(line, add_if_not_exist=False, append_eos=False).tolist()
        self._watch_unknown(tokens)
        return tuple(self.source.unk() if token in self.controls else token for token in tokens)

    def _watch_unknown(self, tokens: list[int]) -> None:
        self._tokens += len(tokens)
        self._unknown += tokens.count(self.source.unk())
        if not self._warned and self._tokens >= ENOUGH_TOKENS and 2 * self._unknown > self._tokens:
            self._warned = True
            logger.warning(
                "most of the text is <unk> to the model: check the source language, "
                "and that the dictionary and the subword model are the checkpoint's own"
            )

    def decode(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        line = (self.source if source else self.target).string(tokens, extra_symbols_to_ignore=hidden)
        for stage in reversed(self.stages):
            line = stage.decode(line)
        return line

    def readable(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        """Words for a detector to read, even where the command names no subword model."""
        line = self.decode(tokens, hidden, source=source)
        return line.replace(" ", "").replace("▁", " ").strip() if "▁" in line else line.replace("@@ ", "")
