"""Reads what a fairseq checkpoint says about itself, without building its model or running its code."""

import argparse
import contextlib
import functools
import os
import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_ext.compat import legacy_format
from fairseq_ext.compat.guest import import_fairseq
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction

STATE_KEY = "fairseq_ext"  # our entry in a checkpoint's task state
STATE_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    path: str
    flags: Mapping[str, Any]  # the task's flags at training time
    architecture: str
    vocab_sizes: Mapping[str, int]  # rows of the "source" and "target" embeddings, where they are known
    fingerprints: Mapping[str, str]  # of both dictionaries, if one of our tasks trained it
    hub: Mapping[str, Any] | None  # the recipe of a hub model
    task: str
    text_stages: Mapping[str, Mapping[str, Any]]  # its "tokenizer" and "bpe" settings, if it has any
    learning_rate: float | None  # the first learning rate

    @property
    def pair(self) -> Direction | None:
        """The one direction of a bilingual model."""
        pair = Direction(self.flags.get("source_lang") or "", self.flags.get("target_lang") or "")
        return pair if self.task.removeprefix("ext_") == "translation" and all(pair) else None


def inspect_checkpoint(path: str, overrides: Mapping[str, Any] | None = None) -> Checkpoint:
    state = read_checkpoint(path)
    config = state.get("cfg") or {}
    parts = ("task", "model", "optimization")
    task, model, optimization = (_as_mapping(state.get("args") or config.get(part)) for part in parts)
    rates = optimization.get("lr")
    ours = (state.get("task_state") or {}).get(STATE_KEY, {})
    if ours.get("version", STATE_VERSION) > STATE_VERSION:
        raise InputError(f"the checkpoint {path} was written by a newer fairseq-ext: upgrade to read it")
    embeddings = {"source": "encoder.embed_tokens.weight", "target": "decoder.embed_tokens.weight"}
    return Checkpoint(
        path,
        {**task, **(overrides or {})},
        str(model.get("arch") or model.get("_name")),
        {side: len(state["model"][name]) for side, name in embeddings.items() if name in state["model"]},
        ours.get("dictionaries", {}),
        ours.get("hub"),
        str(task.get("task") or task.get("_name") or "translation"),
        {stage: _text_stage(stage, config, task) for stage in ("tokenizer", "bpe")},
        rates[0] if isinstance(rates, Sequence) and rates else None,
    )


def read_checkpoint(path: str) -> dict[str, Any]:
    """The checkpoint's content. Its tensors are mapped into memory, not read, where the format allows."""
    local = _fetched(path) if "://" in path else path
    if not os.path.isfile(local):
        raise InputError(f"the checkpoint {path} {'is a folder' if Path(path).is_dir() else 'does not exist'}")
    if torch.__version__ < "2.6":
        raise InputError(f"torch {torch.__version__} cannot read a checkpoint safely: upgrade to torch 2.6 or later")
    try:
        state = _load(local)
    except PermissionError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None
    except ImportError:
        raise
    except Exception as error:  # damaged bytes can fail in any way
        refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if refused:
            raise InputError(f"the checkpoint {path} is refused: loading it would run {refused[1]}") from None
        raise InputError(f"the checkpoint {path} is cut off, damaged or not a checkpoint") from error
    if not isinstance(state, dict) or "model" not in state or not (state.get("args") or state.get("cfg")):
        raise InputError(f"{path} is not a fairseq checkpoint: it lacks a model or its configuration")
    return state


def _load(path: str) -> Any:
    """A hub model's checkpoint holds only plain values, and so needs no fairseq."""
    load = functools.partial(legacy_format.load, path, map_location="cpu", weights_only=True, mmap=True)
    if "fairseq" not in sys.modules:
        with contextlib.suppress(pickle.UnpicklingError):
            return load()
    import_fairseq()
    from fairseq_ext.compat.remedies import checkpoint_classes

    with checkpoint_classes():
        return load()


def _fetched(url: str) -> str:
    import_fairseq()
    from fairseq.file_io import PathManager

    return PathManager.get_local_path(url) if PathManager.isfile(url) else url


def _as_mapping(config: Any) -> Mapping[str, Any]:
    if isinstance(config, argparse.Namespace):
        return vars(config)
    return config or {}


def _text_stage(stage: str, config: Mapping[str, Any], flags: Mapping[str, Any]) -> Mapping[str, Any]:
    settings = config.get(stage)
    return {**flags, "_name": flags.get(stage)} if isinstance(settings, str | None) else _as_mapping(settings)
