"""A job: commands that run in one process, here or on a cluster. An interrupted job resumes when it is run again."""

import importlib
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from submitit.helpers import Checkpointable

from fairseq_ext.errors import ExtError

Arguments = Sequence[str]


@dataclass
class Job(Checkpointable):  # SLURM requeues it after a preemption or a time-out
    commands: Sequence[Arguments]
    marker: Path  # exists once the job is done
    is_done: Callable[[], bool] = lambda: False  # the commands finished, but the job was killed before its marker
    outputs: Sequence[Path] = ()  # one for each command, written last: a resumed job skips those that exist
    call: Callable[[], object] = lambda: None  # work for which there is no command
    tidy: Callable[[], object] = lambda: None

    @property
    def error_file(self) -> Path:
        """Says why the job failed."""
        return self.marker.with_suffix(".error")

    @property
    def has_outcome(self) -> bool:
        return self.marker.exists() or self.error_file.exists()

    def __call__(self) -> None:
        # A job outlives a killed run. The next run's copy of it waits for this lock, and then finds it done.
        with FileLock(self.marker.with_suffix(".lock")):
            if self.marker.exists():
                return
            try:
                self._work()
            except Exception as error:
                traceback.print_exc()
                self.error_file.write_text(str(error) if isinstance(error, ExtError) else repr(error), "utf-8")
            else:
                self.marker.touch()

    def _work(self) -> None:
        for command, output in () if self.is_done() else itertools.zip_longest(self.commands, self.outputs):
            if not (output and output.exists()):
                execute(command)
        self.call()
        self.tidy()


def execute(command: Arguments) -> None:
    """As the shell would, but without starting Python and importing torch again."""
    program, *flags = command
    if program == "fairseq-ext":
        importlib.import_module("fairseq_ext.cli.main").run_command(flags[0], flags[1:])
        return
    module: Any = importlib.import_module(f"fairseq_cli.{program.removeprefix('fairseq-')}")
    saved_argv, sys.argv = sys.argv, list(command)
    try:
        module.cli_main()
    finally:
        sys.argv = saved_argv
