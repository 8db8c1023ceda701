"""Runs one piece of work as a whole command, by us or by a peer, and watches its time and memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from commands import best, parse

from benchmarks import BIN, ROOT
from benchmarks.subjects import Subject

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Work:
    name: str
    subject: Callable[[], Subject]
    contestants: str  # the first is ours, and is compared with the others
    flags: str = ""  # ours alone
    batch: int = 32
    shared_flags: str = ""  # for stock fairseq too
    precision: str = "float32"  # for CTranslate2


class Outcome(NamedTuple):
    decoding: float | None  # seconds, where the command tells
    whole: float
    peak: int  # bytes
    output: list[str]


def settings_of(contestant: str, work: Work) -> list[dict]:
    """What is worth trying. We choose our own, and fairseq and transformers can only use threads."""
    if contestant != "ctranslate2":
        return [{}]
    shares = {1, CORES} if work.batch > 1 else {1}
    return [{"compute_type": work.precision, "inter_threads": n, "intra_threads": CORES // n} for n in shares]


def perform(contestant: str, work: Work, setting: dict) -> Outcome:
    subject, stock = work.subject(), contestant.startswith("stock")
    flags = [*work.shared_flags.split(), *([] if stock else work.flags.split())]
    flags += [f"--min-len={subject.length}", f"--max-len-b={subject.length}"] if subject.length else []
    flags += [f"--batch-size={work.batch}"]
    if contestant.endswith(("generate", "interactive")):
        return _fairseq(contestant.rpartition("-")[2], subject, flags, work.batch, stock=stock)
    flags += [f"--data={subject.folder}"] if subject.task else []
    flags += [f"--sentencepiece-model={subject.pieces}"] if subject.pieces else []
    flags = [flag.replace("FOLDER", str(subject.folder)) for flag in flags]
    if contestant == "translate":
        files = [f"--path={':'.join(subject.paths)}", "-i", subject.folder / "source.txt", "--quiet"]
        printed, _, *watched = watch([BIN / "fairseq-ext", "translate", *files, "-s", "en", "-t", "de", *flags])
        return Outcome(None, *watched, printed.splitlines())
    arguments = {**vars(subject), "flags": flags, "batch": work.batch, "alone": work.batch == 1, "setting": setting}
    arguments.update(model=subject.converted() if contestant == "ctranslate2" else None)
    printed, _, *watched = watch(
        [sys.executable, "-m", "benchmarks.programs", contestant, json.dumps(arguments, default=str)]
    )
    result = json.loads(printed.splitlines()[-1])
    return Outcome(result["seconds"], *watched, result["output"])


def _fairseq(command: str, subject: Subject, flags: list[str], batch: int, *, stock: bool) -> Outcome:
    task = f"--task {subject.task}" if stock else f"--user-dir fairseq_ext --task ext_{subject.task}"
    flags = [*task.split(), "-s", "en", "-t", "de", f"--path={':'.join(subject.paths)}", *flags]
    flags += ["--post-process=sentencepiece"] if subject.pieces else []
    if command == "interactive":
        flags += [f"--input={subject.folder}/test.en", f"--buffer-size={batch if batch == 1 else 16 * batch}"]
    printed, log, *watched = watch([BIN / f"fairseq-{command}", subject.folder, *flags])
    output = best(parse(printed))
    rate, seconds = (
        re.findall(pattern, printed + log) for pattern in (r"([\d.]+) sentences/s", r"translation time: ([\d.]+)")
    )
    return Outcome(len(output) / float(rate[-1]) if rate else float(seconds[-1]), *watched, output)


def watch(command: list) -> tuple[str, str, float, int]:
    """Its output, its log, its seconds, and the peak memory of all its processes."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        before = peak = _memory()
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=printed, stderr=log, cwd=ROOT) as process:
            while process.poll() is None:
                peak = max(peak, _memory())
                time.sleep(0.02)
        seconds = time.perf_counter() - start
        for file in (printed, log):
            file.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()[-2000:]}")
        return printed.read(), log.read(), seconds, peak - before


def _memory() -> int:
    """The whole machine's, which counts shared pages once and is cheap to read. Mapped files are left out."""
    return 1024 * int(re.search(r"AnonPages: +(\d+)", Path("/proc/meminfo").read_text())[1])
