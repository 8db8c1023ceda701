"""Spreads batches over one process for each core.

A step of a small model is a few hundred short operations, which threads share badly. Forked workers
read the parent's weights without copying them.
"""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

import torch

from fairseq_ext import processes
from fairseq_ext.backends.fused.attention import without_cudnn
from fairseq_ext.backends.process import keep_freed_memory
from fairseq_ext.decoding.batch import Batch, Results
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.errors import InputError, ModelError

SMALL_MODEL = 200_000_000  # parameters; a larger model keeps threads busy, and its caches are large
PIECE_SENTENCES = 48, 128  # the fewest and the most that a worker takes at once, if a batch has more
PIECE_LOGITS = 5_000_000  # more in one step are no faster, since they leave the cache
THREADED_SENTENCES = 128  # nor are these on several, and their logits take gigabytes
FEWEST_PIECES = 4  # fewer do not repay starting the workers


def worker_count(decoder: Decoder) -> int:
    """How many processes to decode in. Random draws stay in one, where the seed governs them."""
    if not processes.can_fork() or decoder.device.type != "cpu" or decoder.options.is_random:
        return 1
    small = all(member.parameters < SMALL_MODEL for member in decoder.loaded.members)
    return decoder.method.cpu_workers or (torch.get_num_threads() if small else 1)


class Workers:
    def __init__(self, decoder: Decoder, count: int, on_progress: Callable[[int], object] = lambda _: None) -> None:
        """`on_progress` hears how many more sentences are done."""
        self.decoder, self.count, self.on_progress = decoder, count, on_progress
        self._pool: processes.Pool | None = None
        self._process, self._run = os.getpid(), _WithinMemory(decoder)

    @property
    def are_running(self) -> bool:
        return self._pool is not None

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        if self._process != os.getpid():
            self._move_to_forked_process()
        count = sum(math.ceil(len(batch.sources) / PIECE_SENTENCES[0]) for batch in batches)
        # Workers that are running have warm caches, and this process has not.
        in_pool = self.count > 1 and (count >= FEWEST_PIECES or self._pool is not None)
        on_cpu = self.decoder.device.type == "cpu"
        most = self._piece_size(batches) if in_pool else THREADED_SENTENCES if on_cpu else sys.maxsize
        pieces = [batch.split(most) for batch in batches]
        jobs = [piece for parts in pieces for piece in parts]
        done = iter(self._run_in_pool(jobs) if in_pool else self._counted(map(self._run, jobs)))
        return [[found for _ in parts for found in next(done)] for parts in pieces]

    def close(self) -> None:
        """Ends the processes, and frees any graphs. A later `run` starts them again."""
        if self._pool and self._process == os.getpid():
            self._pool.close()
        self._pool = None
        if self.decoder.graphs:
            self.decoder.graphs.clear()

    def _move_to_forked_process(self) -> None:
        if self.decoder.device.type != "cpu":
            raise InputError("a GPU cannot be used after a fork: load the model in the process that translates")
        _use_one_thread()
        self._process, self._pool, self.count = os.getpid(), None, 1

    def _piece_size(self, batches: Sequence[Batch]) -> int:
        sentences = sum(len(batch.sources) for batch in batches)
        fitting = PIECE_LOGITS // (self.decoder.options.beam * self.decoder.tokenizer.vocab_size)
        size = max(PIECE_SENTENCES[0], min(sentences // (FEWEST_PIECES * self.count), fitting, PIECE_SENTENCES[1]))
        return min(size, max(math.ceil(sentences / self.count), 1))  # so that no worker is idle

    def _counted(self, results: Iterable[Results]) -> Iterator[Results]:
        for found in results:
            self.on_progress(len(found))
            yield found

    def _run_in_pool(self, jobs: Sequence[Batch]) -> list[Results]:
        if self._pool is None:
            self._pool = processes.Pool(self.count, self._run, _start_worker)
        # Longest first, so that the workers finish together.
        order = sorted(range(len(jobs)), key=lambda index: -sum(map(len, jobs[index].sources)))
        try:
            results = dict(zip(order, self._counted(self._pool.map(jobs[i] for i in order)), strict=True))
        except BrokenProcessPool:
            self._pool = None
            raise ModelError("a worker process was killed, perhaps for memory: lower --cpu-workers") from None
        return [results[index] for index in range(len(jobs))]


class _WithinMemory:
    """Runs a batch that does not fit in halves, and from then on every batch that is as large."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.too_many_tokens = decoder, math.inf

    def __call__(self, batch: Batch) -> Results:
        count, graphs = len(batch.sources), self.decoder.graphs
        tokens = count * (1 + max(map(len, batch.sources), default=0))
        if count == 1 or tokens < self.too_many_tokens:
            try:
                with without_cudnn(self.decoder.device):
                    return self.decoder.run(batch)
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)):
                    raise
            # Only here has the error let go of the batch's tensors.
            if graphs:
                graphs.clear()
        if count > 1:
            self.too_many_tokens = min(self.too_many_tokens, tokens)
            return [found for half in batch.split(math.ceil(count / 2)) for found in self(half)]
        if graphs:
            return _WithinMemory(replace(self.decoder, graphs=None))(batch)
        raise ModelError("one sentence does not fit in memory: lower --beam, or use fewer members or --fp16")


def _start_worker() -> None:
    _use_one_thread()
    keep_freed_memory()


def _use_one_thread() -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
