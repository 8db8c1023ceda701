"""Shows the judge the text behind a sentence's tokens."""

import functools
import math
from typing import NamedTuple

from fairseq_ext.decoding.model import Model
from fairseq_ext.judging.judge import Judge, load_judge
from fairseq_ext.text.layouts import Direction, Tokens, framing_tokens


class Screening(NamedTuple):
    """Asks a decoder for a verdict on each sentence's best hypothesis, and for the model's evidence."""

    languages: Direction  # as the user names them
    support_below: float = math.inf  # support takes a second pass, so only a lower confidence than this gets it


class TextReader:
    def __init__(self, model: Model) -> None:
        self.tokenizer, self.layout = model.tokenizer, model.layout

    def source(self, tokens: Tokens) -> str:
        return self.tokenizer.readable(tokens, source=True)

    def output(self, tokens: Tokens, direction: Direction) -> str:
        return self.tokenizer.readable(tokens, framing_tokens(self.layout, direction))

    def letters(self, token: int) -> int:
        return sum(map(str.isalpha, self.tokenizer.readable([token])))


@functools.lru_cache(64)
def text_judge(languages: Direction) -> Judge:
    """It has no encoder, so forked workers can share it. Ask for it once before they are forked."""
    return load_judge(*languages)
