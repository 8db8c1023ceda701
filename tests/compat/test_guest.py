"""`Translator` leaves its host's process as it was. Each test runs a program of its own."""

import subprocess
import sys

import pytest
import torch
from commands import ext

from fairseq_ext import Translator
from fairseq_ext.loading.checkpoints import read_checkpoint

STATE = """
import ctypes, gc, logging, os, random, sys, warnings
import numpy, torch

def returns_memory():
    libc, resident = ctypes.CDLL(None), lambda: int(open("/proc/self/statm").read().split()[1])
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    block = libc.malloc(1 << 27)
    ctypes.memset(block, 1, 1 << 27)
    before = resident()
    libc.free(block)
    return before - resident() > 10_000

def state():
    root = logging.getLogger()
    return {
        "excepthook": sys.excepthook, "logger": (root.level, list(root.handlers)), "gc": gc.get_threshold(),
        "torch": torch.get_rng_state().tolist(), "numpy": numpy.random.get_state()[1].tolist(),
        "random": random.getstate(), "threads": torch.get_num_threads(), "malloc": returns_memory(),
    }

before = state()
from fairseq_ext import Translator
with Translator(sys.argv[1], "en", "de", sampling=True, max_len_b=5) as translator:
    assert translator.translate("w1 w2")
print([name for name, value in state().items() if value != before[name]], "fairseq" in sys.modules)
"""
HYDRA = """
import sys
import hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base=None, config_path=None)
def main(config):
    from fairseq_ext import Translator

    print(Translator(config.path).translate("w1 w2"))
    assert HydraConfig.get().job.name == "program" and hydra.compose(overrides=["+a=1"]).a == 1

main()
"""


def output_of(program, folder, *arguments):
    (folder / "program.py").write_text(program)
    command = [sys.executable, "program.py", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_a_fairseq_checkpoint_changes_nothing(toy, tmp_path):
    assert output_of(STATE, tmp_path, toy.model()) == "[] True"


@pytest.mark.parametrize("imported", [False, True])
def test_a_hub_model_changes_nothing_and_needs_no_fairseq(hub, tmp_path, imported):
    path = ext(f"import {hub('t5')[0]} -o {tmp_path}/model").strip() if imported else hub("t5")[0]
    assert output_of(STATE, tmp_path, path) == "[] False"


def test_inside_a_hydra_program(toy, tmp_path):
    """With a checkpoint of the old format, which fairseq reads through Hydra."""
    state = read_checkpoint(toy.model())
    arguments = state.pop("cfg")["model"]
    torch.save({**state, "args": arguments}, tmp_path / "old.pt")
    printed = output_of(HYDRA, tmp_path, f"+path={tmp_path}/old.pt")  # after Hydra's own log
    assert printed.splitlines()[-1] == Translator(toy.model()).translate("w1 w2")
