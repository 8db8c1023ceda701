"""Chooses the sources that a sentence is contrasted with."""

import random
from collections.abc import Iterable

from fairseq_ext.text.layouts import Tokens

POOL_SIZE = 1000


class SourcePool:
    """The first distinct sentences of a text. A choice depends only on the seed and the sentence."""

    def __init__(self, sentences: Iterable[Tokens] = (), *, seed: int = 1, unk: int = 0) -> None:
        self.seed, self.unk = seed, unk
        self.places: dict[Tokens, int] = {}
        for sentence in filter(None, sentences):
            self.places.setdefault(sentence, len(self.places))
            if len(self.places) == POOL_SIZE:
                break
        self.sentences = list(self.places)

    def choose(self, source: Tokens, count: int) -> list[Tokens]:
        """`count` sources, none of them equal to `source`. They repeat if the pool is too small."""
        own = self.places.get(source, len(self.sentences))
        others = len(self.sentences) - (source in self.places)
        if not others:
            return [() if source else (self.unk,)] * count
        # A string seeds the generator through a hash that is the same in every process.
        drawn = random.Random(f"{self.seed} {source}").sample(range(others), min(count, others))
        chosen = [self.sentences[place + (place >= own)] for place in drawn]
        return [chosen[index % len(chosen)] for index in range(count)]
