"""Runs with real jobs, killed in every stage."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest
import torch
from commands import run, weights
from runs import perform, report_of, toy_settings
from toy import TRAINING

from fairseq_ext import InputError
from fairseq_ext.pipelines.training_folder import is_trained

COMMAND = Path(sys.executable).with_name("fairseq-ext")
# What shows that a stage is under way, and who is killed. Jobs outlive a run that is killed alone.
KILLS = [
    ("vocabulary.*", os.killpg),
    ("valid.model-r0.*/jobs/job.lock", os.killpg),
    ("label.*/store/part-*.index", os.killpg),
    ("filter.*/.store.*.partial", os.killpg),
    ("train.*/checkpoint_*_*.pt", os.killpg),
    ("train.*/checkpoint_*_[3-9]0.pt", os.kill),
    ("valid.model-r1.*/en-de.txt", os.killpg),
    ("*deliver.*", os.killpg),
]


def test_a_run_that_is_killed_in_each_stage_ends_the_same(toy, tmp_path):
    def flags(folder):
        training = "train.updates=95 promote_worse=true 'train.flags=--save-interval-updates 10'"
        return f"cycle {toy_settings(toy, folder)} model={toy.model()} sentences=600 label.shards=2 {training}"

    perform(flags(tmp_path / "straight"))
    folder, command = tmp_path / "killed", [COMMAND, *shlex.split(flags(tmp_path / "killed"))]
    for pattern, kill in KILLS:
        with subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(folder.glob(f"stages/{pattern}")):
                time.sleep(0.005)
            with contextlib.suppress(ProcessLookupError):
                kill(process.pid, signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL, pattern
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    assert report_of(folder) == report_of(tmp_path / "straight")
    ours, straight = (next(each.glob("stages/train.*/checkpoint_last.pt")) for each in (folder, tmp_path / "straight"))
    torch.testing.assert_close(weights(ours), weights(straight))
    assert (folder / "best/model.pt").is_file() and not list(folder.glob("stages/.*"))


def test_two_runs_cannot_share_a_folder(toy, tmp_path):
    with filelock.FileLock(tmp_path / "run.lock"), pytest.raises(InputError, match="another run is using"):
        perform(f"cycle {toy_settings(toy, tmp_path)} model={toy.model()}")


def test_a_checkpoint_that_was_cut_off_in_copying_is_restored(toy, tmp_path):
    tuning = f"--arch ext_inherit --finetune-from-model {toy.model()} --max-update 2 --save-interval-updates 2"
    run("train", f"{toy.flags()} {TRAINING} {tuning} --save-dir {tmp_path}")
    last = tmp_path / "checkpoint_last.pt"
    whole = last.read_bytes()
    last.write_bytes(whole[: len(whole) // 2])
    assert not is_trained(tmp_path, 3) and last.read_bytes() == whole
    assert is_trained(tmp_path, 2)
