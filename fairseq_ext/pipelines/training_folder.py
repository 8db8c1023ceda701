"""What a training job does to fairseq's save folder, so that a kill at any point does no harm."""

import os
import re
from pathlib import Path

import torch

from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.text.outputs import atomic_file

LAST = "checkpoint_last.pt"
OPTIMIZER = "last_optimizer_state"
LOG_TAIL = 4096


def is_trained(folder: Path, updates: int) -> bool:
    """If not, the folder is left ready to resume. fairseq would train a finished model for one more update."""
    # fairseq saves these atomically, and then copies them to checkpoint_last.pt, which a kill can cut off.
    numbered = sorted(folder.glob("checkpoint_*_*.pt"), key=_updates_in_name)
    try:
        state = read_checkpoint(str(folder / LAST))
    except InputError:
        if not numbered:
            return False
        os.replace(numbered[-1], folder / LAST)
        state = read_checkpoint(str(folder / LAST))
    return OPTIMIZER not in state or state["optimizer_history"][-1]["num_updates"] >= updates


def keep_only_the_model(folder: Path) -> None:
    """The optimizer's state is two thirds of a checkpoint, and the next round begins without it."""
    state = read_checkpoint(str(folder / LAST))
    state.pop(OPTIMIZER, None)
    with atomic_file(folder / LAST) as draft, open(draft, "wb") as file:
        torch.save(state, file)
    for other in {*folder.glob("checkpoint*.pt*"), *folder.glob(".*.partial")} - {folder / LAST}:
        other.unlink()


def updates_in_log(folder: Path) -> int:
    counts = [0]
    for log in folder.glob("jobs/*_log.out"):
        with open(log, "rb") as file:
            file.seek(max(log.stat().st_size - LOG_TAIL, 0))
            counts += map(int, re.findall(rb"num_updates=(\d+)", file.read()))
    return max(counts)


def _updates_in_name(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])
