"""Loads models from a checkpoint's path or a hub name alone, through the same tasks as fairseq's commands."""

import argparse
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_ext.tasks  # noqa: F401 (registers them)
from fairseq_ext.errors import InputError
from fairseq_ext.flags import LENGTH_FLAGS, as_flags, flag_name, names_in
from fairseq_ext.gc_threshold import collecting_seldom
from fairseq_ext.loading.checkpoints import inspect_checkpoint
from fairseq_ext.loading.fairseq.saved_flags import OVERRIDES, recorded_flags
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.tasks.command import is_random
from fairseq_ext.tasks.generator import Generator


@dataclass
class Loaded:
    config: Any
    task: ExtTask
    generator: Generator


def load_task(flags: Sequence[str]) -> ExtTask:
    """The checked task, without its models. `flags` are those of `fairseq-ext translate`."""
    given, rest = first_pass(flags)
    paths = [find_checkpoint(path) for path in utils.split_paths(given.path)]
    first = inspect_checkpoint(paths[0])
    head = _hub_flags(paths[0], given) if first.hub else recorded_flags(first, given)
    parser = options.get_generation_parser(interactive=True)
    with without_hydra_notes():
        arguments = parse(parser, [*head, f"--path={os.pathsep.join(paths)}", *rest])
        return tasks.setup_task(convert_namespace_to_omegaconf(arguments).task)


def parse(parser: Any, flags: Sequence[str]) -> argparse.Namespace:
    """By one of fairseq's parsers, whose complaints become errors of ours."""
    parser.error, parser.allow_abbrev = _refuse, False
    return options.parse_args_and_arch(parser, list(flags))


@contextmanager
def without_hydra_notes() -> Iterator[None]:
    """Hydra warns of how fairseq calls it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@collecting_seldom()
def load(flags: Sequence[str], *, early_stop: bool = False) -> Loaded:
    """With fairseq's defaults, but for those that lose text."""
    task = load_task(flags if names_in(flags) & LENGTH_FLAGS else [*flags, "--fit-max-len"])
    config = task.command.root
    if early_stop and config.generation.no_early_stop:
        raise InputError("give only one of --early-stop and --no-early-stop")
    # In a patient search, a small language model's loops come to outscore its translations.
    config.generation.no_early_stop |= not (early_stop or task.is_prompted)
    task.own_models()
    with without_hydra_notes():
        models, _ = checkpoint_utils.load_model_ensemble(task.command.paths, task.command.overrides, task)
    for model in models:
        model.to("cuda" if torch.cuda.is_available() and not config.common.cpu else "cpu", task.command.dtype)
        model.prepare_for_inference_(config)
    if is_random(config.generation):
        utils.set_torch_seed(config.common.seed)
    task.numbers_its_input = True
    return Loaded(config, task, task.build_generator(models, config.generation))


def first_pass(flags: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.error = _refuse  # type: ignore[method-assign]
    parser.add_argument("--path", required=True)
    parser.add_argument("-s", "--source-lang")
    parser.add_argument("-t", "--target-lang")
    for name in ("data", *OVERRIDES):
        parser.add_argument(flag_name(name))
    given, rest = parser.parse_known_args(flags)
    given.any_direction = "--any-direction" in rest  # which the task needs too
    return given, rest


def find_checkpoint(path: str) -> str:
    on_disk = path.endswith((".pt", ".pth")) or os.path.isfile(path)
    if on_disk or (os.path.isabs(path) and not os.path.exists(path)):
        return path
    from fairseq_ext.loading.hub.exchange import as_checkpoint  # needs transformers

    return as_checkpoint(path)


def _hub_flags(path: str, given: argparse.Namespace) -> list[str]:
    from fairseq_ext.loading.hub.exchange import dictionary_folder

    for name in OVERRIDES:
        if getattr(given, name) not in (None, "ext_hub"):
            raise InputError(f"{flag_name(name)} is for fairseq checkpoints: a hub model has its own tokenizer")
    if not (given.source_lang and given.target_lang):
        raise InputError("give --source-lang and --target-lang")
    folder = Path(given.data) if given.data else dictionary_folder(path)
    return [str(folder), "--task=ext_hub", *as_flags(source_lang=given.source_lang, target_lang=given.target_lang)]


def _refuse(message: str) -> NoReturn:
    raise InputError(message)
