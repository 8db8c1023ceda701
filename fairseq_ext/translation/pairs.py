"""Cuts a text and its translation into pairs of about a sentence, which is what models score well."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fairseq_ext.text.sentences import join_sentences, middle_of

Pair = tuple[str, str]


def paired(sources: Sequence[str], targets: Sequence[str], fits: Callable[[str, str], bool]) -> Iterator[Pair]:
    """Where one side has more sentences, neighbours are joined so that the lengths agree best."""
    if not (sources and targets):
        sources, targets = ([join_sentences(side)] if sources or targets else [] for side in (sources, targets))
    for pair in zip(_joined_like(sources, targets), _joined_like(targets, sources), strict=True):
        yield from _fitting(pair, fits)


def _joined_like(sentences: Sequence[str], others: Sequence[str]) -> Sequence[str]:
    if len(sentences) <= len(others):
        return sentences
    ends, wanted = (np.cumsum([len(text) for text in side]) / sum(map(len, side)) for side in (sentences, others))
    cuts = [0]
    for left, share in zip(range(len(others) - 1, 0, -1), wanted, strict=False):
        nearest = int(np.searchsorted((ends[:-1] + ends[1:]) / 2, share)) + 1
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sentences) - left))
    return [join_sentences(sentences[start:end]) for start, end in itertools.pairwise([*cuts, len(sentences)])]


def _fitting(pair: Pair, fits: Callable[[str, str], bool]) -> Iterator[Pair]:
    if fits(*pair) or max(map(len, pair)) < 2:
        yield pair
        return
    (source, at), (target, other_at) = ((text, middle_of(text)) for text in pair)
    yield from _fitting((source[:at].strip(), target[:other_at].strip()), fits)
    yield from _fitting((source[at:].strip(), target[other_at:].strip()), fits)
