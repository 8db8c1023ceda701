"""Chooses the sources that a sentence is contrasted with."""

import random
from collections.abc import Iterable

from fairseq_ext.text.layouts import Tokens

POOL_SIZE = 1000


class SourcePool:
    """The first distinct sentences of a text. A choice depends only on the seed and the sentence.

    Without a text, the sources are stand-ins that say nothing: one unknown word, two, and so on. On
    validation data these did better than real sentences, and a batch encodes them only once.
    """

    def __init__(self, sentences: Iterable[Tokens] = (), *, seed: int = 1, filler: int = 0) -> None:
        self.seed, self.filler = seed, filler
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
            stand_ins = ((self.filler,) * length for length in range(1, count + 2))
            return [stand_in for stand_in in stand_ins if stand_in != source][:count]
        # A string seeds the generator through a hash that is the same in every process.
        drawn = random.Random(f"{self.seed} {source}").sample(range(others), min(count, others))
        chosen = [self.sentences[place + (place >= own)] for place in drawn]
        return [chosen[index % len(chosen)] for index in range(count)]
