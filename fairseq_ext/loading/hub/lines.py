"""A hub tokenizer as decoding sees it: one line of text to tokens, and back."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from fairseq_ext.loading.hub.tokenizer import HubTokenizer
from fairseq_ext.text.layouts import Direction, Tokens
from fairseq_ext.text.tokenizer import LENGTH_RATIO, SpecialTokens, Tokenizer


class LineTokenizer(Tokenizer):
    def __init__(self, hub: HubTokenizer, symbols: Mapping[str, Sequence[str]], direction: Direction) -> None:
        """`symbols` may lack the last control tokens, if one of the models does."""
        super().__init__()
        self.hub, self.symbols, self.direction, self.is_prompted = hub, symbols, direction, hub.is_causal
        self.unreadable = self.unwritable = hub.pad if hub.unk is None else hub.unk
        self.filler = hub.encode("?")[-1] if hub.unk is None else hub.unk

    def _encode(self, line: str, *, target: bool = False) -> Tokens:
        return self.hub.encode_line(line, target=target)

    def decode(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        return self.hub.decode_line(tokens, target=not source)

    @functools.cached_property
    def special(self) -> SpecialTokens:  # type: ignore[override]
        hub = self.hub
        if not hub.is_causal:
            return SpecialTokens(hub.pad, hub.unk)
        ends = tuple(token for token in hub.line_ends if token < self.vocab_size)
        return SpecialTokens(hub.pad, hub.unk, ends, hub.opening_quotes, hub.speech_openers)

    @functools.cached_property
    def length_ratio(self) -> float:
        return max(LENGTH_RATIO, self.hub.length_ratio(self.direction))
