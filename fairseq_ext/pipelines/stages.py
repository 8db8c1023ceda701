"""The run folder. Each stage's folder is named by a digest of everything that decides its result.

So a finished stage is found again, a changed setting leads to new folders from that stage on, and nothing that was
made is overwritten.
"""

import functools
import hashlib
import json
import logging
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

from fairseq_ext.errors import InputError
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.cluster import Cluster
from fairseq_ext.pipelines.jobs import Arguments, Job
from fairseq_ext.pipelines.settings import Settings
from fairseq_ext.text.outputs import atomic_folder, atomic_text

logger = logging.getLogger(__name__)

FORMAT, VERSION = "fairseq-ext run", 1
RUN, RECORD, LOCK = "run.json", "stage.json", "run.lock"
KEY_DIGITS = 8


@dataclass
class Stage:
    folder: Path
    inputs: list[str]
    # Either jobs, or work for this process, which gets the folder to fill.
    jobs: list[Job] = field(default_factory=list)
    work: Callable[[Path], object] | None = None
    shown: str = ""  # what a dry run prints for `work`
    progress: Callable[[], float] = lambda: 0.0  # from 0 to 1

    @property
    def done(self) -> bool:
        return (self.folder / RECORD).exists()

    def add_job(self, commands: Sequence[Arguments], name: str = "job", **hooks: Any) -> None:
        self.jobs.append(Job(commands, self.folder / "jobs" / f"{name}.done", **hooks))


class Run:
    """Until it is opened, it only plans: it notes the stages that it is given, and runs none."""

    def __init__(self, command: str, settings: Settings) -> None:
        self.command, self.settings, self.folder = command, settings, Path(settings.folder).resolve()
        self.cluster = Cluster(settings.jobs)
        self.planning = True
        self.stages: dict[Path, Stage] = {}
        self._digest = functools.cache(_digest)
        self.splits = functools.cache(functools.partial(texts.is_changed_by_splitting, settings))  # by language
        self.text_size = functools.cache(functools.partial(texts.monolingual_size, settings))
        self.per_round = functools.cache(functools.partial(texts.sentences_per_round, settings, self.cluster.gpus))

    def portion(self, language: str, number: int) -> range | None:
        """The sentences that a round labels, or None for all."""
        count = self.per_round(language)
        return range((number - 1) * count, number * count) if count else None

    def stage(self, name: str, inputs: Sequence[object]) -> Stage:
        """An input that names a file outside the run enters the key by its content, not its path."""
        described = [self._describe(str(value)) for value in inputs]
        key = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:KEY_DIGITS]
        return Stage(self.folder / "stages" / f"{name}.{key}", described)

    def finish(self, title: str, stages: Sequence[Stage]) -> None:
        stages = list({stage.folder: stage for stage in stages if stage.folder not in self.stages}.values())
        self.stages.update({stage.folder: stage for stage in stages})
        if self.planning or all(stage.done for stage in stages):
            return
        start = time.monotonic()
        for stage in stages:
            if stage.work and not stage.done:
                with atomic_folder(stage.folder) as draft:
                    stage.work(draft)
                    self._record(stage, draft)
        self._run_jobs(title, [stage for stage in stages if stage.jobs])
        logger.info("%s: done in %s", title, tqdm.format_interval(time.monotonic() - start))

    def script(self) -> Iterator[str]:
        for stage in self.stages.values():
            yield f"# {stage.folder.name}{' (done)' * stage.done}"
            yield from filter(None, [stage.shown])
            yield from (shlex.join(command) for job in stage.jobs for command in job.commands)

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.check_folder()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is using {self.settings.folder}") from None
        with lock:
            self.cluster.check(self.folder)
            record = {"format": FORMAT, "version": VERSION, "command": self.command, "settings": asdict(self.settings)}
            write_json(self.folder / RUN, record)
            for draft in self.folder.glob("stages/.*.partial"):  # of a run that was killed
                shutil.rmtree(draft)
            self.planning, self.stages = False, {}
            yield

    def check_folder(self) -> None:
        name = self.settings.folder
        if not (self.folder / RUN).exists():
            if self.folder.is_file() or any(path.name != LOCK for path in self.folder.glob("[!.]*")):
                raise InputError(f"{name} exists and is not a run's folder: choose a new one")
            return
        try:
            saved = json.loads((self.folder / RUN).read_bytes())
            version, command = saved["version"], saved["command"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name} is not a run's folder: its {RUN} cannot be read") from None
        if version > VERSION:
            raise InputError(f"{name} was written by a newer fairseq-ext: upgrade to go on with it")
        if command != self.command:
            raise InputError(f"{name} holds a run of {command}: choose another folder")
        if "split" not in saved.get("settings", {}):
            self._check_unsplit_text()
        # A run that labels all its text, as all did before this setting existed, goes on so.
        if (
            self.settings.label.per_round is None
            and saved.get("settings", {}).get("label", {}).get("per_round", 0) == 0
        ):
            self.settings.label.per_round = 0

    def _check_unsplit_text(self) -> None:
        """A run that was begun before the `split` setting existed trained on whole lines."""
        settings = self.settings
        for language in [*settings.pair, *getattr(settings, "auxiliary", ())]:
            patterns = (f"stages/data.mono.{language}-*", f"stages/held-out.{language}.*")
            used = any(any(self.folder.glob(pattern)) for pattern in patterns)
            if used and texts.file_of(settings.mono, language).is_file() and self.splits(language):
                raise InputError(
                    f"{settings.folder} was begun by a release that did not split lines into sentences, and "
                    f"{settings.mono}.{language} has lines that are now split: choose a new folder, "
                    "or give split=false to go on with whole lines"
                )

    def _run_jobs(self, title: str, stages: Sequence[Stage]) -> None:
        if not stages:
            return
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(desc=title, total=len(stages), bar_format=layout, leave=False, disable=None) as bar:

            def record_progress() -> None:
                for stage in stages:
                    if not stage.done and all(job.marker.exists() for job in stage.jobs):
                        self._record(stage, stage.folder)
                if not bar.disable and time.time() > bar.last_print_t + 1:
                    bar.update(sum(stage.done or min(stage.progress(), 1) for stage in stages) - bar.n)

            for stage in (stage for stage in stages if stage.done):
                for job in stage.jobs:  # a finished stage may have been run with another number of shards
                    job.marker.parent.mkdir(exist_ok=True)
                    job.marker.touch()
            self.cluster.run([job for stage in stages for job in stage.jobs], record_progress)
            record_progress()  # a killed run may have left no job to wait for

    def _record(self, stage: Stage, folder: Path) -> None:
        commands = [shlex.join(command) for job in stage.jobs for command in job.commands]
        write_json(folder / RECORD, {"inputs": stage.inputs, "commands": commands})

    def _describe(self, argument: str) -> str:
        flag, equals, value = argument.partition("=") if argument.startswith("--") else ("", "", argument)
        return flag + equals + os.pathsep.join(map(self._describe_path, value.split(os.pathsep)))

    def _describe_path(self, text: str) -> str:
        if text.startswith(f"{self.folder / 'stages'}{os.sep}"):
            return text.removeprefix(f"{self.folder}{os.sep}")  # so that the run can be moved
        names_file = ("." in text or os.sep in text) and os.path.isfile(text)
        return f"sha256 {self._digest(text)}" if names_file else text


def write_json(path: Path, content: object) -> None:
    with atomic_text(path) as file:
        print(json.dumps(content, indent=1, ensure_ascii=False), file=file)


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
