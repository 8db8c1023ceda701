"""Shares a command's batches with a process on each further GPU, which loads the models for itself."""

import logging
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from typing import Any

from fairseq_ext.decoding.batch import Batch, Results

logger = logging.getLogger(__name__)

PROGRAM = "fairseq_ext.translation.gpu_helper"


class _Helper:
    def __init__(self, device: str, job: Any) -> None:
        self.device, (self.connection, theirs) = device, Pipe()
        self.is_ready = False
        with theirs:  # a session of its own spares it Ctrl-C, which this process answers
            self.process = subprocess.Popen(
                [sys.executable, "-m", PROGRAM, str(theirs.fileno())],
                env={**os.environ, "CUDA_VISIBLE_DEVICES": device},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.connection.send(job)

    def receive(self) -> Any:
        answer = self.connection.recv()
        if isinstance(answer, str):
            raise OSError(answer)
        return answer


class OtherGpus:
    """The processes start with the first work that can be shared, and take none until they have loaded."""

    def __init__(self, devices: Sequence[str], job: Any, on_progress: Callable[[int], object]) -> None:
        """`job` tells them which models to load."""
        self.devices, self.job, self.on_progress = devices, job, on_progress
        self._helpers: list[_Helper] | None = None

    def run(self, batches: Sequence[Batch], here: Callable[[Sequence[Batch]], list[Results]]) -> list[Results]:
        if len(batches) < 2 or not self.devices:
            return here(batches)
        if self._helpers is None:
            self._helpers = [_Helper(device, self.job) for device in self.devices]
        # Longest first, so that the GPUs finish together.
        waiting = deque(sorted(range(len(batches)), key=lambda index: -sum(map(len, batches[index].sources))))
        found: dict[int, Results] = {}
        threads = [
            threading.Thread(target=self._feed, args=(helper, batches, waiting, found), daemon=True)
            for helper in self._helpers
            if helper.is_ready or helper.connection.poll()
        ]
        for thread in threads:
            thread.start()
        while (index := _next(waiting)) is not None:
            (found[index],) = here([batches[index]])
        for thread in threads:
            thread.join()
        return [found[index] if index in found else here([batch])[0] for index, batch in enumerate(batches)]

    def close(self) -> None:
        helpers, self._helpers = self._helpers or [], []
        for helper in helpers:
            helper.process.kill()
            helper.process.wait()

    def _feed(self, helper: _Helper, batches: Sequence[Batch], waiting: deque[int], found: dict[int, Results]) -> None:
        try:
            helper.is_ready = helper.is_ready or helper.receive()
            while (index := _next(waiting)) is not None:
                helper.connection.send(batches[index])
                found[index] = helper.receive()
                self.on_progress(len(found[index]))
        except (OSError, EOFError) as error:
            if self._helpers and helper in self._helpers:  # and has not been closed
                logger.warning("going on without GPU %s: %s", helper.device, str(error) or "its process ended")
                self._helpers.remove(helper)
                helper.process.kill()
                helper.process.wait()


def _next(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
