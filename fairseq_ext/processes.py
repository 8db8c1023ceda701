"""Forked worker processes, which read their parent's models and tables without copying them."""

import gc
import itertools
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

JOBS_AHEAD = 64  # for each worker
POLL_SECONDS = 0.5

_work: Callable[[Any], Any]  # of this worker
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


class Pool:
    """Only the process that made it may use it."""

    def __init__(self, count: int, work: Callable[[Any], Any], prepare: Callable[[], object] = lambda: None) -> None:
        self.count = count
        self._executor = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker, (work, prepare))
        _pools.add(self)

    def map(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """The results in order. Raises `BrokenProcessPool` if a worker is killed."""
        futures = (self._executor.submit(_run, job) for job in jobs)
        waiting = deque(itertools.islice(futures, JOBS_AHEAD * self.count))
        try:
            while waiting:
                yield self._result(waiting.popleft())
                waiting.extend(itertools.islice(futures, 1))
        except BrokenProcessPool:
            waiting.clear()  # the executor's thread is failing them, and dies if it meets a cancelled one
            self._kill_workers()
            raise
        finally:
            for future in waiting:
                future.cancel()

    def _result(self, future: Future[Any]) -> Any:
        """If a worker dies halfway through sending a result, the executor waits for the rest, and notices nothing."""
        while not wait([future], POLL_SECONDS).done:
            if multiprocessing.connection.wait([worker.sentinel for worker in self._workers()], 0):
                raise BrokenProcessPool
        return future.result()

    def _kill_workers(self) -> None:
        for worker in self._workers():
            worker.kill()
        self._executor._result_queue._writer.close()  # type: ignore[attr-defined]  # which ends that wait

    def _workers(self) -> list[Any]:
        return list((self._executor._processes or {}).values())

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any], prepare: Callable[[], object]) -> None:
    global _work
    _work = work
    gc.freeze()  # the collector would copy every page of the parent that it visits
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and stops handing out work
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # with the parent's handler, a broken pool could not end this worker
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    multiprocessing.connection.wait([parent.sentinel])
    os._exit(1)


def _run(job: Any) -> Any:
    return _work(job)


def _disown_workers() -> None:
    """A child of `os.fork` would otherwise try to wait for its parent's workers as it exits."""
    for pool in _pools:
        multiprocessing.process._children.difference_update(pool._workers())  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)
