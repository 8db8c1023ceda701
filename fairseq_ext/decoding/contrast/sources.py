"""Contrast with other sources, against output that ignores its own (Sennrich, Vamvas and Mohammadshahi 2024)."""

import logging
import random
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

from fairseq_ext.decoding.contrast.base import Context, Inputs, Term
from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range, flag
from fairseq_ext.text.layouts import Tokens
from fairseq_ext.text.lines import read_lines
from fairseq_ext.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

POOL_SIZE = 1000


@dataclass
class SourceFlags:
    source_contrast: float = flag(0.0, "weight of the contrast against other sources")
    contrast_sources: int = flag(1, "how many other sources share that weight")
    contrast_source_file: Optional[str] = flag(None, "text file to draw the other sources from, in place of stand-ins")


class SourceContrast(Term):
    flags, switches = SourceFlags, ("source_contrast",)

    def check(self, options: SourceFlags) -> None:
        check_range("--source-contrast", options.source_contrast, most=1)
        if options.contrast_sources < 1:
            raise InputError(f"--contrast-sources must be at least 1, not {options.contrast_sources}")

    def inputs(self, options: SourceFlags, context: Context) -> Inputs | None:
        weight, count = options.source_contrast, options.contrast_sources
        pool = source_pool(options.contrast_source_file, context.tokenizer, context.seed)  # a repair may need it later
        if not weight:
            return None
        return Inputs(
            (weight / count,) * count,
            lambda source: [(other, context.direction) for other in pool.choose(source, count)],
            f"--source-contrast {weight:g}",
        )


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


_pools: "weakref.WeakKeyDictionary[Tokenizer, dict[tuple[str | None, int], SourcePool]]" = weakref.WeakKeyDictionary()


def source_pool(file: str | None, tokenizer: Tokenizer, seed: int) -> SourcePool:
    """The file is read once for each tokenizer, since it may be a pipe."""
    pools = _pools.setdefault(tokenizer, {})
    if (file, seed) not in pools:
        pool = SourcePool(map(tokenizer.encode, read_lines(file)) if file else (), seed=seed, filler=tokenizer.filler)
        tokens = [token for sentence in pool.sentences for token in sentence]
        if file and not tokens:
            raise InputError(f"--contrast-source-file {file} has no sentences")
        if 3 * tokens.count(tokenizer.unreadable) > len(tokens):  # SentencePiece adds a known ▁ to each
            logger.warning("most words of %s are unknown: split it into subwords, or give --bpe", file)
        pools[file, seed] = pool
    return pools[file, seed]
