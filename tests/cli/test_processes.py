"""Workers that are killed, and programs that fork."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("fairseq-ext")
FORKING = """
import os, sys, torch
from fairseq_ext import Translator

torch.set_num_threads(2)
translator = Translator(sys.argv[1], "en", "de", cpu_workers=int(sys.argv[2]), max_len_b=4, candidates=3)
lines = ["Who is there?", "Rain"] * 150
expected = translator.translate(lines)
if not (child := os.fork()):
    sys.exit(translator.translate(lines) != expected)
assert os.waitpid(child, 0)[1] == 0 and translator.translate(lines) == expected
"""
KILLED_WHILE_SENDING = """
import os, signal, threading
from concurrent.futures.process import BrokenProcessPool
from fairseq_ext.processes import Pool

for attempt in range(12):
    pool = Pool(2, lambda job: bytes(4_000_000))
    try:
        for number, _ in enumerate(pool.map(range(100_000))):
            if number == 3:
                threading.Timer(attempt / 1000, os.kill, [pool._workers()[0].pid, signal.SIGKILL]).start()
    except BrokenProcessPool:
        print("noticed")
"""


def test_a_worker_that_is_killed_while_it_sends_a_result_is_noticed():
    result = subprocess.run([sys.executable, "-c", KILLED_WHILE_SENDING], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout.count("noticed"), result.stderr) == (0, 12, "")


def forks_of(pid):
    """Its children, without Python's resource tracker."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [child for child in children if b"resource_tracker" not in Path(f"/proc/{child}/cmdline").read_bytes()]


@pytest.mark.slow
def test_a_killed_worker_ends_the_command(toy, tmp_path):
    (tmp_path / "in").write_text("w1 w2 w3\n" * 50_000)
    command = [COMMAND, "translate", "--path", toy.model(), "-i", tmp_path / "in", "-o", tmp_path / "out"]
    with subprocess.Popen([*command, "--cpu-workers=2", "--quiet"], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and len(workers := forks_of(process.pid)) < 2:
            time.sleep(0.05)
        time.sleep(0.5)
        os.kill(int(workers[0]), signal.SIGKILL)
        try:
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1 and "a worker process was killed" in errors and "Traceback" not in errors
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_translator_works_after_a_fork(hub, workers):
    command = [sys.executable, "-c", FORKING, hub("t5")[0], str(workers)]
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
