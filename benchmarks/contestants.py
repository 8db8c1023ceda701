"""Runs one piece of work as a whole command, by us or by a peer, and watches its time and memory."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import psutil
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
        printed, *watched = watch([BIN / "fairseq-ext", "translate", *files, "-s", "en", "-t", "de", *flags])
        return Outcome(None, *watched, printed.splitlines())
    arguments = {**vars(subject), "flags": flags, "batch": work.batch, "alone": work.batch == 1, "setting": setting}
    arguments.update(model=subject.converted() if contestant == "ctranslate2" else None)
    printed, *watched = watch(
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
    printed, *watched = watch([BIN / f"fairseq-{command}", subject.folder, *flags])
    output = best(parse(printed))
    rate, seconds = (
        re.findall(pattern, printed) for pattern in (r"([\d.]+) sentences/s", r"translation time: ([\d.]+)")
    )
    return Outcome(len(output) / float(rate[-1]) if rate else float(seconds[-1]), *watched, output)


def watch(command: list) -> tuple[str, float, int]:
    """Its output, its seconds, and the peak memory of all its processes, with shared pages counted once."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=printed, stderr=log, cwd=ROOT)
        while True:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, _memory(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.2)
                break
        seconds = time.perf_counter() - start
        for file in (printed, log):
            file.seek(0)
        if status:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()[-2000:]}")
        return printed.read(), seconds, peak


def _memory(process: psutil.Process) -> int:
    """Without mapped files, such as libraries, which other programs share and the kernel can drop."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(OSError, TypeError), open(f"/proc/{each.pid}/smaps_rollup") as file:
            total += 1024 * int(re.search(r"Pss_Anon: +(\d+)", file.read())[1])
    return total
