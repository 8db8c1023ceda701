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
    batch: int = 32  # 0: our default, and the peers' best
    shared_flags: str = ""  # for stock fairseq too
    precision: str = "float32"  # for CTranslate2
    beam: int = 5
    peer_beam: int = 0  # CTranslate2's, if it differs


class Outcome(NamedTuple):
    decoding: float | None  # seconds, where the command tells
    whole: float
    peak: int  # bytes
    output: list[str]


def settings_of(contestant: str, work: Work) -> list[dict]:
    """What is worth trying. We choose our own, and fairseq and transformers can only use threads."""
    if contestant == "llama.cpp":
        return [{"slots": slots, "threads": CORES} for slots in (4, 16)]
    if contestant != "ctranslate2":
        return [{}]
    shapes = [(CORES, 16), (CORES, 48), (1, 32)] if not work.batch else {(1, work.batch), (CORES, work.batch)}
    shapes = [(1, 1)] if work.batch == 1 else shapes
    return [
        {"compute_type": work.precision, "inter_threads": n, "intra_threads": CORES // n, "batch": batch}
        for n, batch in shapes
    ]


def perform(contestant: str, work: Work, setting: dict) -> Outcome:
    subject, stock = work.subject(), contestant.startswith("stock")
    flags = [*work.shared_flags.split(), *([] if stock else work.flags.split())]
    flags += [f"--min-len={subject.length}", f"--max-len-b={subject.length}"] if subject.length else []
    flags += [f"--beam={work.beam}", *[f"--batch-size={work.batch}"] * bool(work.batch)]
    flags += [] if stock or "--fast" in flags else ["--no-fast"]
    if contestant.endswith(("generate", "interactive")):
        return _fairseq(contestant.rpartition("-")[2], subject, flags, work.batch, stock=stock)
    flags += [f"--data={subject.folder}"] if subject.task else []
    flags += [f"--sentencepiece-model={subject.pieces}"] if subject.pieces else []
    flags = [flag.replace("FOLDER", str(subject.folder)) for flag in flags]
    if contestant == "translate":
        files = [f"--path={':'.join(subject.paths)}", "-i", subject.folder / "source.txt", "--quiet"]
        languages = ["-s", subject.pair[0], "-t", subject.pair[1]]
        printed, _, *watched = watch([BIN / "fairseq-ext", "translate", *files, *languages, *flags])
        return Outcome(None, *watched, printed.splitlines())
    arguments = {
        **vars(subject),
        "flags": flags,
        "beam": work.peer_beam or work.beam,
        "alone": work.batch == 1,
        "setting": setting,
    }
    convert = {"ctranslate2": subject.converted, "llama.cpp": subject.as_gguf}.get(contestant)
    arguments.update(model=convert and convert())
    printed, _, *watched = watch(
        [sys.executable, "-m", "benchmarks.programs", contestant.replace(".", "_"), json.dumps(arguments, default=str)]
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
