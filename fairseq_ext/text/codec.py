"""Raw text to bare tokens and back, as fairseq-interactive does it."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from fairseq_ext.text.layouts import Tokens

REMEMBERED = 4096  # texts; a sentence is encoded to check it, and again to translate it


class Codec:
    def __init__(self, source: Any, target: Any, stages: Sequence[Any], controls: Iterable[int] = ()) -> None:
        """`stages` are a tokenizer and a subword model, in that order. `controls` may not come from text."""
        self.source, self.target, self.stages = source, target, [stage for stage in stages if stage]
        self.controls = set(controls)
        self.encode = functools.lru_cache(REMEMBERED)(self._encode)

    def _encode(self, line: str, *, target: bool = False) -> Tokens:
        for stage in self.stages:
            line = stage.encode(line)
        words = self.target if target else self.source
        tokens = words.encode_line(line, add_if_not_exist=False, append_eos=False).tolist()
        return tuple(words.unk() if token in self.controls else token for token in tokens)

    def can_read(self, text: str) -> bool:
        return self.source.unk() not in self.encode(text)

    def can_write(self, text: str) -> bool:
        return self.target.unk() not in self.encode(text, target=True)

    def decode(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        line = (self.source if source else self.target).string(tokens, extra_symbols_to_ignore=hidden)
        for stage in reversed(self.stages):
            line = stage.decode(line)
        return line

    def readable(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        """Words for a detector to read, even where the command names no subword model."""
        line = self.decode(tokens, hidden, source=source)
        return line.replace(" ", "").replace("▁", " ").strip() if "▁" in line else line.replace("@@ ", "")
