"""fairseq-generate hands over one batch at a time. Workers need to see the batches that come next."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from fairseq.data.iterators import CountingIterator

from fairseq_ext.training.samples import Sample

Output = list[list[dict[str, Any]]]  # each sentence's hypotheses, as fairseq's generator gives them

WINDOW = "fairseq_ext_window"
SENTENCES_FOR_EACH_CORE = 512  # enough that workers seldom wait for each other at a window's end


class Window:
    """Consecutive samples. All are decoded when the first is asked for, so fairseq's timer stays true."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._outputs: dict[tuple[int, ...], Output] = {}
        self._maker: Callable[[Sequence[Sample]], list[Output]] | None = None

    def output_of(self, sample: Sample, generate: Callable[[Sequence[Sample]], list[Output]]) -> Output:
        if generate != self._maker or _key(sample) not in self._outputs:
            self._maker = generate
            self._outputs = dict(zip(map(_key, self._samples), generate(self._samples), strict=True))
        return self._outputs.pop(_key(sample))


class LookAhead:
    """An epoch iterator whose samples know their window."""

    def __init__(self, epochs: Any) -> None:
        self._epochs = epochs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._epochs, name)

    def next_epoch_itr(self, *args: Any, **kwargs: Any) -> CountingIterator:
        samples = self._epochs.next_epoch_itr(*args, **kwargs)
        return CountingIterator(_with_windows(iter(samples)), total=len(samples))


def _with_windows(samples: Iterator[Sample]) -> Iterator[Sample]:
    for first in samples:
        size = len(first.get("id", [0]))
        taken = [first, *itertools.islice(samples, SENTENCES_FOR_EACH_CORE * torch.get_num_threads() // size)]
        window = Window([sample for sample in taken if "net_input" in sample])
        yield from ({**sample, WINDOW: window} for sample in taken)


def _key(sample: Sample) -> tuple[int, ...]:
    return tuple(sample["id"].tolist())
