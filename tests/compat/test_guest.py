"""`Translator` and the tasks leave their host's process as it was."""

import subprocess
import sys

import pytest
import torch
from commands import ext, generate
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from marks import slow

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


@pytest.mark.parametrize("imported", [False, slow(True)])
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


@pytest.mark.parametrize("program", ["mine.py", "bin/fairseq-generate", "fairseq-train", "fairseq_cli/generate.py"])
def test_a_task_leaves_the_excepthook_of_a_users_program_whatever_its_name(toy, program, monkeypatch):
    def own(*_):
        pass

    flags = f"{toy.flags()} --path {toy.model()} --max-len-b 1"
    monkeypatch.setattr(sys, "excepthook", own)
    monkeypatch.setattr(sys, "argv", [program, *flags.split()])
    parsed = options.parse_args_and_arch(options.get_generation_parser())
    task = tasks.setup_task(convert_namespace_to_omegaconf(parsed).task)
    assert type(task).__name__ == "ExtTranslationTask" and sys.excepthook is own
    generate(flags)
    assert sys.excepthook is not own  # the real command does take it
