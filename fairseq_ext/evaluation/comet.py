"""COMET by its `comet-score` command, which can so live in an environment of its own."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fairseq_ext.errors import ExtError, InputError
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.metrics import Measure

COMMAND = "comet-score"


def require_comet() -> None:
    if not shutil.which(COMMAND):
        raise InputError(f"--comet needs {COMMAND} on the PATH: install unbabel-comet")


def measure_comet(corpus: Corpus, flags: Sequence[str]) -> list[Measure]:
    """One run for all the systems, since its model is slow to load. Its progress goes to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        systems = [_write(system, Path(folder, f"hyp{number}")) for number, system in enumerate(corpus.systems)]
        command = [COMMAND, "-s", _write(corpus.source, Path(folder, "src")), "-t", *systems]
        if corpus.reference:
            command += ["-r", _write(corpus.reference, Path(folder, "ref"))]
        run = subprocess.run([*command, *flags], stdout=subprocess.PIPE, encoding="utf-8", errors="replace")
    if run.returncode:
        raise ExtError(f"{COMMAND} failed with status {run.returncode}")
    scores = dict(re.findall(r"^([^\t\n]+)\tscore: (-?\d+\.\d+)$", run.stdout, re.MULTILINE))
    if not scores.keys() >= set(systems):
        raise ExtError(f"{COMMAND} printed no score for a system. Its output ended: {run.stdout[-200:]!r}")
    return [Measure(float(scores[system]), shlex.join([COMMAND, *flags])) for system in systems]


def _write(text: Text, path: Path) -> str:
    # COMET would end a line at a carriage return too.
    path.write_text("".join(line.replace("\r", " ") + "\n" for line in text.lines), encoding="utf-8")
    return str(path)
