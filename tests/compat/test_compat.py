"""The start-up hook and the remedies."""

import argparse
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.data import EpochBatchIterator, FairseqDataset
from fairseq.logging.meters import AverageMeter
from omegaconf import OmegaConf

from fairseq_ext.loading.checkpoints import read_checkpoint


def python(code, folder):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


def test_the_hook_is_idle_until_fairseq_is_imported_and_leaves_no_trace(tmp_path):
    python(
        """
import sys
assert "fairseq_ext_startup" in sys.modules and not {"torch", "fairseq", "fairseq_ext"} & set(sys.modules)
import dataclasses, torch
before = dataclasses._process_class, set(map(repr, torch.serialization.get_safe_globals()))
import fairseq, gc
assert gc.isenabled()
assert "fairseq_ext" not in sys.modules and dataclasses._process_class is before[0]
assert "<class 'argparse.Namespace'>" not in map(repr, torch.serialization.get_safe_globals())
""",
        tmp_path,
    )


@pytest.mark.slow
def test_the_plugin_may_be_imported_twice(tmp_path):
    python(
        """
import argparse, fairseq_ext
from fairseq import tasks, utils
for folder in ("fairseq_ext", fairseq_ext.__path__[0] + "/../fairseq_ext/"):
    utils.import_user_module(argparse.Namespace(user_dir=folder))
assert "ext_translation" in tasks.TASK_REGISTRY
""",
        tmp_path,
    )


@pytest.mark.parametrize(
    "extra",
    [AverageMeter(), np.float64(2), np.arange(3), OmegaConf.create({"a": [1, "b"], "c": {"d": None}})],
    ids=lambda value: type(value).__name__,
)
def test_what_older_checkpoints_hold_can_be_loaded(toy, extra, tmp_path):
    torch.save({**read_checkpoint(toy.model()), "extra": extra}, tmp_path / "old.pt")
    assert type(checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "old.pt"))["extra"]) is type(extra)
    assert argparse.Namespace not in torch.serialization.get_safe_globals()


@pytest.mark.slow
def test_a_missing_fairseq_gets_its_install_command(toy, tmp_path):
    (tmp_path / "fairseq.py").write_text("raise ModuleNotFoundError(name='fairseq')")
    command = [
        sys.executable,
        "-c",
        "from fairseq_ext.cli.main import main; main()",
        "translate",
        "--path",
        toy.model(),
    ]
    result = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"fairseq-ext: error: .* pip install .*--no-deps fairseq==0\.12\.2\n", result.stderr)


def test_data_loaders_fork_so_their_datasets_need_no_pickling():
    class Local(FairseqDataset):
        def __getitem__(self, index):
            return index, os.getpid()

    ((number, process),) = next(EpochBatchIterator(Local(), dict, [[7]], num_workers=1).next_epoch_itr()).items()
    assert number == 7 and process != os.getpid()
