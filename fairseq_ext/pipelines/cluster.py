"""Runs jobs through submitit, on this machine's cores or GPUs or on SLURM, and waits for them."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import submitit
import torch
from submitit.core.utils import FailedJobError, FailedSubmissionError

from fairseq_ext.errors import InputError, JobError
from fairseq_ext.pipelines.jobs import Job
from fairseq_ext.pipelines.settings import Jobs

POLL_SECONDS = {"local": 0.05, "slurm": 5.0}
SHARED_FILES_SECONDS = 30  # until a file that another machine wrote shows here
LOCAL_MINUTES = 365 * 24 * 60  # submitit needs a limit
SLURM_DEFAULTS = {"time": 24 * 60, "cpus_per_task": 4}


class Cluster:
    def __init__(self, settings: Jobs) -> None:
        self.settings, self.local = settings, settings.cluster == "local"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        self.devices = [visible[n] if visible[0] else str(n) for n in range(torch.cuda.device_count())]
        self.gpus = int(bool(self.devices) or not self.local) if settings.gpus is None else settings.gpus
        self.cores = torch.get_num_threads()

    def check(self, folder: Path) -> None:
        if self.local and self.gpus > len(self.devices):
            raise InputError(f"jobs.gpus is {self.gpus}, and this machine has {len(self.devices)}")
        try:
            self._executor(folder, "check")
        except (RuntimeError, ValueError) as error:
            raise InputError(f"cannot use SLURM: {str(error).splitlines()[0]}") from None

    def run(self, jobs: Sequence[Job], on_wait: Callable[[], object]) -> None:
        """`jobs` include the finished ones, so that a job has as many threads whenever it is run."""
        slots = self._slots(len(jobs))
        waiting = [job for job in jobs if not job.marker.exists()]
        running: dict[int, tuple[Job, Any]] = {}
        try:
            while waiting or running:
                for slot in sorted({*range(len(slots))} - {*running})[: len(waiting)]:
                    job = waiting.pop(0)
                    job.complaint.unlink(missing_ok=True)
                    running[slot] = job, self._submit(job, slots[slot])
                time.sleep(POLL_SECONDS[self.settings.cluster])
                has_ended = self._ended()
                for slot in [slot for slot, (_, handle) in running.items() if has_ended(handle)]:
                    _check_outcome(*running.pop(slot), 0 if self.local else SHARED_FILES_SECONDS)
                on_wait()
        finally:
            for _, handle in running.values():
                handle.cancel(check=False)

    def _ended(self) -> Callable[[Any], bool]:
        if self.local:
            return lambda handle: handle.done()
        # submitit asks sacct, and would wait for ever for a killed job on a cluster without accounting.
        queue = subprocess.run(["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True)
        return lambda handle: not queue.returncode and handle.job_id not in queue.stdout.split()

    def _slots(self, jobs: int) -> list[list[str]]:
        """The environment of each job that runs at one time. It is set before Python starts, as CUDA needs."""
        if not self.local:
            return [[]] * min(jobs, self.settings.parallel or jobs)
        groups = len(self.devices) // self.gpus if self.gpus else 1
        count = min(jobs, self.settings.parallel or (groups if self.gpus else self.cores))
        gpus = [self.devices[slot % groups * self.gpus :][: self.gpus] for slot in range(count)]
        threads = [f"{library}_NUM_THREADS={max(self.cores // count, 1)}" for library in ("OMP", "MKL")]
        return [[*threads, f"CUDA_VISIBLE_DEVICES={','.join(own)}"] for own in gpus]

    def _submit(self, job: Job, environment: Sequence[str]) -> Any:
        try:
            return self._executor(job.marker.parent, job.marker.parents[1].name, environment).submit(job)
        except (FailedJobError, FailedSubmissionError) as error:
            raise JobError(f"SLURM refused a job: {error}") from None

    def _executor(self, folder: Path, name: str, environment: Sequence[str] = ()) -> Any:
        if self.local:
            executor: Any = submitit.LocalExecutor(folder, python=shlex.join(["env", *environment, sys.executable]))
            executor.update_parameters(timeout_min=LOCAL_MINUTES, stderr_to_stdout=True)
        else:
            executor = submitit.SlurmExecutor(folder)
            gpus = {"gpus_per_node": self.gpus} if self.gpus else {}
            own = {"job_name": name, **SLURM_DEFAULTS, **gpus, **self.settings.slurm}
            executor.update_parameters(**{**own, "stderr_to_stdout": True})
        return executor


def _check_outcome(job: Job, handle: Any, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not (job.marker.exists() or job.complaint.exists()) and time.monotonic() < deadline:
        time.sleep(1)
    if not job.marker.exists():
        killed = "it was killed or cancelled. If memory ran out, lower jobs.parallel or train.max_tokens"
        reason = job.complaint.read_text("utf-8") if job.complaint.exists() else killed
        raise JobError(f"{job.marker.parents[1].name} failed: {reason}\nIts log is {handle.paths.stdout}")
