"""What the training data must know of the model that learns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fairseq_ext.text.layouts import Direction, TagLayout, Tokens
from fairseq_ext.text.tokenizer import Tokenizer


class Student(NamedTuple):
    tokenizer: Tokenizer
    layout: TagLayout  # how its batches frame a sentence
    directions: Sequence[Direction]  # that a store may teach; empty if the tags decide
    seed: int
    left_pad: bool
    is_told_directions: bool = False  # a batch names each sentence's direction, where tags do not
    as_continuation: Callable[[Tokens], Tokens] = tuple  # a bare text's tokens, as it would write them
