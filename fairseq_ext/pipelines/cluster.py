"""Runs jobs through submitit, on this machine's cores or GPUs or on SLURM, and waits for them."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import submitit
import torch
from submitit.core.utils import FailedJobError, FailedSubmissionError

from fairseq_ext.errors import InputError, JobError
from fairseq_ext.loading.options import gpu_has_bf16, visible_gpus
from fairseq_ext.pipelines.jobs import Job
from fairseq_ext.pipelines.settings import Jobs

POLL_SECONDS = {"local": 0.05, "slurm": 5.0}
SHARED_FILES_SECONDS = 30  # until a file that another machine wrote shows here
SQUEUE_SECONDS, SLURM_OUTAGE_SECONDS = 120, 900
LOCAL_MINUTES = 365 * 24 * 60  # submitit needs a limit
SLURM_DEFAULTS = {"time": 24 * 60, "cpus_per_task": 4}


class Cluster:
    def __init__(self, settings: Jobs) -> None:
        self.settings, self.local = settings, settings.cluster == "local"
        self.devices = visible_gpus()
        self.gpus = int(bool(self.devices) or not self.local) if settings.gpus is None else settings.gpus
        self.cores = torch.get_num_threads()
        self._silent_since: float | None = None

    @property
    def gpu_slots(self) -> int:
        """How many jobs this machine's GPUs can run at once. 1 without any, and on SLURM."""
        return max(len(self.devices) // self.gpus, 1) if self.local and self.gpus else 1

    @property
    def has_bf16_gpus(self) -> bool:
        """A cluster's are taken to be recent."""
        return bool(self.gpus) and (not self.local or (bool(self.devices) and gpu_has_bf16()))

    def check(self, folder: Path) -> None:
        if self.local and self.gpus > len(self.devices):
            raise InputError(f"jobs.gpus is {self.gpus}, and this machine has {len(self.devices)}")
        try:
            self._executor(folder, "check")
        except (RuntimeError, ValueError) as error:
            raise InputError(f"cannot use SLURM: {str(error).splitlines()[0]}") from None

    def run(self, jobs: Sequence[Job], on_wait: Callable[[], object]) -> None:
        """`jobs` include the finished ones, so that a job gets the same number of threads in a resumed run."""
        slots = self._slots(len(jobs))
        waiting = [job for job in jobs if not job.marker.exists()]
        running: dict[int, tuple[Job, Any]] = {}
        try:
            while waiting or running:
                for slot in sorted({*range(len(slots))} - {*running})[: len(waiting)]:
                    job = waiting.pop(0)
                    job.error_file.unlink(missing_ok=True)
                    running[slot] = job, self._submit(job, slots[slot])
                time.sleep(POLL_SECONDS[self.settings.cluster])
                has_ended = self._ended()
                for slot in [slot for slot, (job, handle) in running.items() if has_ended(job, handle)]:
                    _check_outcome(*running.pop(slot), 0 if self.local else SHARED_FILES_SECONDS)
                on_wait()
        finally:
            for _, handle in running.values():
                handle.cancel(check=False)

    def _ended(self) -> Callable[[Job, Any], bool]:
        if self.local:
            return lambda job, handle: handle.done()
        queued = self._queued()
        return lambda job, handle: job.has_outcome if queued is None else handle.job_id not in queued

    def _queued(self) -> list[str] | None:
        """Our jobs' ids, or None while SLURM is down. submitit asks sacct, which never reports without accounting."""
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]  # --all has the hidden partitions
        try:
            queue = subprocess.run(command, capture_output=True, text=True, check=True, timeout=SQUEUE_SECONDS)
        except (OSError, subprocess.SubprocessError) as error:
            self._silent_since = self._silent_since or time.monotonic()
            if time.monotonic() - self._silent_since < SLURM_OUTAGE_SECONDS:
                return None
            reason = str(getattr(error, "stderr", None) or error).strip()
            raise JobError(f"squeue keeps failing: {reason}\nWhen it works, run the same command to go on") from None
        self._silent_since = None
        return queue.stdout.split()

    def _slots(self, jobs: int) -> list[list[str]]:
        """The environment of each job that runs at one time. It is set before Python starts, as CUDA needs."""
        if not self.local:
            return [[]] * min(jobs, self.settings.parallel or jobs)
        groups = self.gpu_slots
        count = min(jobs, self.settings.parallel or (groups if self.gpus else self.cores))
        gpus = [self.devices[slot % groups * self.gpus :][: self.gpus] for slot in range(count)]
        threads = [f"{library}_NUM_THREADS={max(self.cores // count, 1)}" for library in ("OMP", "MKL")]
        return [[*threads, f"CUDA_VISIBLE_DEVICES={','.join(devices)}"] for devices in gpus]

    def _submit(self, job: Job, environment: Sequence[str]) -> Any:
        executor = self._executor(job.marker.parent, job.marker.parents[1].name, environment)
        try:
            # A local job's controller prints a traceback when it is interrupted.
            with _errors_to(job.marker.with_suffix(".controller.log")) if self.local else nullcontext():
                return executor.submit(job)
        except (FailedJobError, FailedSubmissionError) as error:
            raise JobError(f"SLURM refused a job: {error}") from None

    def _executor(self, folder: Path, name: str, environment: Sequence[str] = ()) -> Any:
        if self.local:
            executor: Any = submitit.LocalExecutor(folder, python=shlex.join(["env", *environment, sys.executable]))
            executor.update_parameters(timeout_min=LOCAL_MINUTES, stderr_to_stdout=True)
        else:
            executor = submitit.SlurmExecutor(folder)
            gpus = {"gpus_per_node": self.gpus} if self.gpus else {}
            parameters = {"job_name": name, **SLURM_DEFAULTS, **gpus, **self.settings.slurm}
            executor.update_parameters(**{**parameters, "stderr_to_stdout": True})
        return executor


@contextmanager
def _errors_to(log: Path) -> Iterator[None]:
    """Redirects standard error to `log`, for the child processes that are started meanwhile."""
    log.parent.mkdir(parents=True, exist_ok=True)
    saved_stderr = os.dup(2)
    try:
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def _check_outcome(job: Job, handle: Any, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not job.has_outcome and time.monotonic() < deadline:
        time.sleep(1)
    if not job.marker.exists():
        killed = "it was killed or cancelled. If memory ran out, lower jobs.parallel or train.max_tokens"
        reason = job.error_file.read_text("utf-8") if job.error_file.exists() else killed
        raise JobError(f"{job.marker.parents[1].name} failed: {reason}\nIts log is {handle.paths.stdout}")
