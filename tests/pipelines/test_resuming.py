"""Runs with real jobs, killed in every stage."""

import contextlib
import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import filelock
import pytest
import torch
from commands import run, weights
from runs import perform, report_of, toy_settings
from toy import TRAINING

from fairseq_ext import InputError
from fairseq_ext.errors import JobError
from fairseq_ext.pipelines import cluster
from fairseq_ext.pipelines.cluster import Cluster
from fairseq_ext.pipelines.jobs import Job
from fairseq_ext.pipelines.settings import Jobs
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


@pytest.mark.slow
def test_a_run_that_is_killed_in_each_stage_ends_the_same(toy, tmp_path):
    def flags(folder):
        training = "train.updates=95 promote_worse=true 'train.flags=--save-interval-updates 10'"
        return f"cycle {toy_settings(toy, folder)} model={toy.model()} sentences=600 label.shards=2 {training}"

    perform(flags(tmp_path / "straight"))
    folder, command = tmp_path / "killed", [COMMAND, *shlex.split(flags(tmp_path / "killed"))]
    for place, (pattern, kill) in enumerate(KILLS):
        with subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL) as process:
            # On a busy machine a sign may come and go unseen. A later one serves then.
            while process.poll() is None and not any(any(folder.glob(f"stages/{x}")) for x, _ in KILLS[place:]):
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


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)], ids=["ctrl-c", "term"])
def test_an_interrupted_run_takes_its_jobs_with_it(toy, tmp_path, number, status):
    flags = f"cycle {toy_settings(toy, tmp_path)} model={toy.model()} 'evaluate.flags=--min-len 200 --batch-size 1'"
    command = [COMMAND, *shlex.split(flags), f"valid={toy.folder}/train"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob("stages/valid.*/.*.partial")):
            time.sleep(0.005)
        process.send_signal(number)
        errors = process.stderr.read()
    assert process.returncode == status and "Traceback" not in errors
    assert ("run the same command to go on" in errors) == (number == signal.SIGINT)
    (stage,) = tmp_path.glob("stages/valid.*")
    with filelock.FileLock(stage / "jobs/job.lock"):  # which the job holds while it lives
        assert not (stage / "jobs/job.done").exists() and not (stage / "en-de.txt").exists()


def test_a_full_disk_ends_the_run_and_room_lets_it_finish(toy, tmp_path):
    flags = f"cycle {toy_settings(toy, tmp_path)} model={toy.model()}"
    full = mock.patch("torch.save", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    with full, pytest.raises(JobError, match=r"train\.model-r1\.\w+ failed"):
        perform(flags)
    assert not (tmp_path / "best").exists() and not report_of(tmp_path)["finished"]
    assert perform(flags)[1] == ["train.model-r1", "valid.model-r1"] and report_of(tmp_path)["finished"]


@pytest.mark.slow
def test_a_run_that_was_copied_with_its_links_resolved_goes_on(toy, tmp_path):
    perform(f"cycle {toy_settings(toy, tmp_path / 'run')} model={toy.model()}")
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    (copy / "best" / "notes.txt").write_text("mine")
    assert not perform(f"cycle {toy_settings(toy, copy)} model={toy.model()}")[1]
    assert (copy / "best").is_symlink() and report_of(copy) == report_of(tmp_path / "run")
    assert [path.read_text() for path in copy.glob("stages/copy-of-best.*/notes.txt")] == ["mine"]


SQUEUE = """#!/bin/sh
# Fails twice, shows job 7 twice, but only with --all, and then lets it finish.
echo >> "$0.calls"
calls=$(wc -l < "$0.calls")
if [ "$calls" -le 2 ] || [ -e "$0.down" ]; then echo "no controller" >&2; exit 1; fi
if [ "$calls" -gt 4 ]; then touch "$0.done"; exit 0; fi
case "$*" in *--all*) echo 7;; esac
"""


def test_polling_slurm(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text(SQUEUE)
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(cluster.POLL_SECONDS, "slurm", 0.01)
    monkeypatch.setattr(cluster, "SHARED_FILES_SECONDS", 0)
    monkeypatch.setattr(Cluster, "_submit", lambda *_: mock.Mock(job_id="7"))

    def wait_for(marker):
        Cluster(Jobs(cluster="slurm")).run([Job([], tmp_path / marker)], lambda: None)

    wait_for("squeue.done")
    assert (tmp_path / "squeue.calls").read_text().count("\n") == 5
    with pytest.raises(JobError, match="it was killed or cancelled"):
        wait_for("other.done")
    (tmp_path / "squeue.down").touch()
    monkeypatch.setattr(cluster, "SLURM_OUTAGE_SECONDS", 0.1)
    with pytest.raises(JobError, match="squeue keeps failing: no controller"):
        wait_for("other.done")


def test_local_jobs_share_out_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,7,9,3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    slots = Cluster(Jobs(gpus=2))._slots(10)
    assert [slot[-1] for slot in slots] == ["CUDA_VISIBLE_DEVICES=GPU-a,GPU-b", "CUDA_VISIBLE_DEVICES=7,9"]
