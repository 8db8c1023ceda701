"""Raw text to token ids and back, and what decoding must know of a vocabulary."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fairseq_ext.text.layouts import Tokens
from fairseq_ext.text.vocabularies import fingerprint

CACHED_TEXTS = 4096  # a sentence is encoded to check it, and again to translate it
LENGTH_RATIO = 2.0


class SpecialTokens(NamedTuple):
    pad: int | None
    unk: int | None
    other_ends: Tokens = ()  # a language model stops at a line break too
    quotes: frozenset[int] = frozenset()  # with which a language model would put its answer in quotation marks
    speech_openers: frozenset[int] = frozenset()  # which it may, if the source begins with one of these


class Tokenizer(ABC):
    """For one direction. Its tokens are bare: a `Layout` adds the language tags and special tokens."""

    symbols: Mapping[str, Sequence[str]]  # by id, for the "source" and the "target" side
    special: SpecialTokens
    unreadable: int  # what source text outside the vocabulary becomes
    unwritable: int  # likewise for the target
    filler: int  # the token that stand-in sources are made of
    is_prompted = False  # its models are language models

    def __init__(self) -> None:
        self.encode = functools.lru_cache(CACHED_TEXTS)(self._encode)

    @abstractmethod
    def _encode(self, line: str, *, target: bool = False) -> Tokens: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str: ...

    @property
    def vocab_size(self) -> int:
        return len(self.symbols["target"])

    @property
    def length_ratio(self) -> float:
        """How many tokens a translation may need for each of its source."""
        return LENGTH_RATIO

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        return {side: fingerprint(symbols) for side, symbols in self.symbols.items()}

    def can_read(self, text: str) -> bool:
        return self.unreadable not in self.encode(text)

    def can_write(self, text: str) -> bool:
        return self.unwritable not in self.encode(text, target=True)

    def readable(self, tokens: Sequence[int], hidden: Iterable[int] = (), *, source: bool = False) -> str:
        """Words for a detector to read, even where the command names no subword model."""
        line = self.decode(tokens, hidden, source=source)
        return line.replace(" ", "").replace("▁", " ").strip() if "▁" in line else line.replace("@@ ", "")
