"""Makes spans of the words and signs that a model's vocabulary cannot read."""

import functools

import regex

from fairseq_ext.text.spans import ANY_KIND, KINDS, SIGN, UNSPACED, WORD, Marked
from fairseq_ext.text.tokenizer import Tokenizer

# In a script without spaces, each character counts as a word.
UNIT = regex.compile(rf"{KINDS}|(?=[{UNSPACED}])\X|[[\p{{L}}\p{{M}}\p{{Nd}}\u200c\u200d]--[{UNSPACED}]]+|\S", regex.V1)
# A tokenizer may rewrite these without an <unk>, as it does ² and ½.
FRAGILE = regex.compile(r"[[\p{S}\p{No}\p{Nl}\p{Co}\p{Cc}]--[ -~]]", regex.V1)
INSIDE_WORD = regex.compile(r"(?<=\p{L})[’‘´`ʼ\u00ad\u2010\u2011](?=\p{L})")
PLAIN_SPELLINGS = {"\u00ad": "", "\u2010": "-", "\u2011": "-"}  # the others are apostrophes
DISPENSABLE = regex.compile(r"[\p{P}\p{C}]|\p{Sm}(?= ?\d)")


class Reader:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.can_read = functools.lru_cache(100_000)(self._can_read)

    def mark_unreadable(self, sentence: Marked) -> Marked:
        if self._can_read(ANY_KIND.sub(" ", sentence.text)):
            return sentence
        text = INSIDE_WORD.sub(self._plain_spelling, sentence.text)
        given, spans = iter(sentence.spans), []

        def take(unit: regex.Match[str]) -> str:
            if ANY_KIND.match(unit[0]):
                spans.append(next(given))
            elif not self.can_read(unit[0]):
                spans.append(unit[0])
                return SIGN if DISPENSABLE.match(text, unit.start()) else WORD
            return unit[0]

        return Marked(UNIT.sub(take, text), tuple(spans))

    def _plain_spelling(self, sign: regex.Match[str]) -> str:
        return sign[0] if self.can_read(sign[0]) else PLAIN_SPELLINGS.get(sign[0], "'")

    def _can_read(self, text: str) -> bool:
        if FRAGILE.fullmatch(text):
            return self.tokenizer.decode(self.tokenizer.encode(text), source=True) == text
        return self.tokenizer.can_read(text) and all(map(self.can_read, FRAGILE.findall(text)))
