"""fairseq-generate hands over one batch at a time. Workers need to see the batches that come next."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import torch
from fairseq.data.iterators import CountingIterator

from fairseq_ext.training.samples import Sample

Output = list[list[dict[str, Any]]]  # each sentence's hypotheses, as fairseq's generator gives them

WINDOW = "fairseq_ext_window"
SENTENCES_FOR_EACH_CORE = 512  # enough that workers seldom wait for each other at a window's end


Generate = Callable[[Sequence[Sample]], list[Output]]


class Window:
    """Consecutive samples. All are decoded when the first is asked for, if not before."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._outputs: dict[tuple[int, ...], Output] = {}
        self._maker: Generate | None = None
        self._begun: Future[list[Output]] | None = None
        self.following: Window | None = None

    def output_of(self, sample: Sample, generate: Generate, works_ahead: Callable[[], bool]) -> Output:
        """If it `works_ahead`, the next window is decoded while the caller prints this one."""
        if self._begun or generate != self._maker or _key(sample) not in self._outputs:
            outputs = self._begun.result() if self._begun else generate(self._samples)
            self._maker, self._begun = generate, None
            self._outputs = dict(zip(map(_key, self._samples), outputs, strict=True))
            if self.following and works_ahead():
                self.following._begin(generate)
        return self._outputs.pop(_key(sample))

    def _begin(self, generate: Generate) -> None:
        def work(future: Future[list[Output]]) -> None:
            try:
                future.set_result(generate(self._samples))
            except Exception as error:
                future.set_exception(error)

        self._begun = Future()
        threading.Thread(target=work, args=[self._begun], daemon=True).start()  # so that Ctrl-C need not wait for it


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
    for (window, taken), (following, _) in itertools.pairwise(itertools.chain(_windows(samples), [(None, [])])):
        assert window
        window.following = following
        yield from ({**sample, WINDOW: window} for sample in taken)


def _windows(samples: Iterator[Sample]) -> Iterator[tuple[Window | None, list[Sample]]]:
    for first in samples:
        size = len(first.get("id", [0]))
        taken = [first, *itertools.islice(samples, SENTENCES_FOR_EACH_CORE * torch.get_num_threads() // size)]
        yield Window([sample for sample in taken if "net_input" in sample]), taken


def _key(sample: Sample) -> tuple[int, ...]:
    return tuple(sample["id"].tolist())
