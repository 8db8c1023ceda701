"""Raw text to tokens and back, as fairseq-interactive does it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fairseq_ext.text.layouts import Tokens
from fairseq_ext.text.tokenizer import SpecialTokens, Tokenizer


class FairseqTokenizer(Tokenizer):
    def __init__(
        self, source: Any, target: Any, build_stages: Callable[[], Sequence[Any]], tags: Iterable[int]
    ) -> None:
        """`source` and `target` are dictionaries. The stages are a word tokenizer and a subword model."""
        super().__init__()
        self.source, self.target, self._build_stages = source, target, build_stages
        # Copies, since fairseq-generate adds words to the target dictionary as it runs.
        self.symbols = {"source": list(source.symbols), "target": list(target.symbols)}
        self.special = SpecialTokens(target.pad(), target.unk())
        self.unreadable = self.filler = source.unk()
        self.unwritable = target.unk()
        self._controls = {source.bos(), source.pad(), source.eos(), *tags}  # which may not come from text

    @functools.cached_property
    def stages(self) -> list[Any]:
        """On first use: fairseq's commands mostly give tokens."""
        return [stage for stage in self._build_stages() if stage]

    def split(self, line: str) -> str:
        """Into the dictionary's words."""
        for stage in self.stages:
            line = stage.encode(line)
        return line

    def _encode(self, line: str, *, target: bool = False) -> Tokens:
        dictionary = self.target if target else self.source
        tokens = (dictionary.indices.get(word, dictionary.unk()) for word in self.split(line).split())
        return tuple(dictionary.unk() if token in self._controls else token for token in tokens)

    def decode(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        line = (self.source if source else self.target).string(tokens, extra_symbols_to_ignore=hidden)
        for stage in reversed(self.stages):
            line = stage.decode(line)
        return line
