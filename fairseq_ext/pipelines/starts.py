"""The models that the user named: importing them, giving each its flags, and finding which share a vocabulary."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.flags import names_in
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.models import find_model
from fairseq_ext.pipelines.model_flags import FairseqKind, HubKind, ModelKind, RunModel, file_flags
from fairseq_ext.pipelines.settings import split_flags
from fairseq_ext.pipelines.stages import Run, Stage
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.prompts import PromptOptions
from fairseq_ext.translation.ensemble import checked_loaders
from fairseq_ext.translation.options import TranslatorOptions

IMPORT_FLAGS = {"revision", *(item.name for item in fields(PromptOptions))}


@dataclass(frozen=True)
class Start:
    """A model that the user named, and the stage that imports it, if it needs one."""

    model: RunModel
    given: str  # it can be loaded already, for the checks
    stage: Stage | None = None


class _Found(NamedTuple):
    name: str
    given: str
    source: Any  # what `find_model` gave
    pair: Direction


def starting_models(run: Run, learners: Sequence[tuple[str, str]]) -> tuple[list[Start], list[Start]]:
    """The learners, of which each is a name and a path, and then the settings' teachers."""
    settings, paths = run.settings, run.settings.teachers
    names = ["teacher"] if len(paths) == 1 else [f"teacher-{number}" for number in range(1, len(paths) + 1)]
    labelled = settings.to_label(settings.directions)[0]
    found = [_Found(name, path, find_model(path), settings.pair) for name, path in learners]
    found += [_Found(name, path, find_model(path), labelled) for name, path in zip(names, paths, strict=True)]

    # Each flag goes to the models that it is for. If there are none, all get it, and refuse it.
    fairseq = [each for each in found if isinstance(each.source, Checkpoint)]
    imported = [each for each in found if each not in fairseq and not each.source.is_checkpoint]
    prompted = [each for each in imported if HubKind(each.source.recipe).is_language_model] or imported or found
    prompt_flags, other_flags = _prompt_flags_apart(split_flags(settings.model_flags))
    starts = [
        _start(
            run,
            each,
            [*(prompt_flags if each in prompted else []), *(other_flags if each in (fairseq or found) else [])],
            settings.examples if each in prompted else None,
        )
        for each in found
    ]
    return starts[: len(learners)], starts[len(learners) :]


def names_for(paths: Sequence[str]) -> list[str]:
    """Short, distinct, and safe in a file's name."""
    for part in (lambda path: path.stem if path.suffix == ".pt" else path.name, lambda path: path.parent.name):
        names = [re.sub(r"[^\w.-]+", "-", part(Path(path).absolute()))[:60] for path in paths]
        if len({*names, "", "mean", "ensemble"}) == len(names) + 3:
            return names
    return [f"member-{number}" for number in range(1, len(paths) + 1)]


def loaders_of(starts: Sequence[Start], direction: Direction, flags: Sequence[str]) -> Sequence[Loader]:
    """One for each vocabulary. Raises if `translate` would refuse these models with these flags."""
    path, own = os.pathsep.join(start.given for start in starts), file_flags([start.model for start in starts])
    words = [f"--path={path}", *own, "-s", direction.source, "-t", direction.target, *flags]
    return checked_loaders(TranslatorOptions.from_flags(words))


def vocabulary_owners(starts: Sequence[Start], pair: Direction) -> dict[ModelKind, ModelKind]:
    """For each model's kind, that of the first model with the same vocabulary."""
    kinds = {find_model(start.given).path: start.model.kind for start in reversed(starts)}
    loaders = loaders_of(starts, pair, ["--any-direction"]) if len(starts) > 1 else []
    owners = {path: kinds[loader.members[0]] for loader in loaders for path in loader.members}
    return {start.model.kind: owners.get(find_model(start.given).path, start.model.kind) for start in starts}


def _prompt_flags_apart(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those of `fairseq-ext import`, and the others."""
    prompt: list[str] = []
    others: list[str] = []
    side = others
    for word in words:
        for name in names_in([word]):
            # argparse takes the beginning of a flag for the flag.
            side = prompt if any(known.startswith(name) for known in IMPORT_FLAGS) else others
        side.append(word)
    return prompt, others


def _start(run: Run, found: _Found, flags: list[str], examples: str | None) -> Start:
    settings, (name, given, source, pair) = run.settings, found
    if isinstance(source, Checkpoint):
        if examples:
            raise InputError(f"examples are for prompted hub models, and {given} is a fairseq model")
        return Start(RunModel(name, Path(source.path).absolute(), FairseqKind(source, flags, pair)), given)
    kind = HubKind(source.recipe)
    if source.is_checkpoint:
        if examples or flags:
            raise InputError(f"{given} has its own prompt: give examples and model_flags only with a name or a folder")
        return Start(RunModel(name, Path(source.path).absolute(), kind), given)
    if examples:
        shots = [] if settings.shots is None else [f"--prompt-shots={settings.shots}"]
        flags = [f"--prompt-examples={os.path.abspath(examples)}", *shots, *flags]
    flags = ["-s", settings.source_lang, "-t", settings.target_lang, *flags]
    # A name is pinned by the stage itself, so that a new commit on the hub does not start the run again.
    content = [kind.recipe.origin.revision, *sorted(Path(given).glob("adapter_*"))] if os.path.isdir(given) else []
    stage = run.stage(f"import.{name}", [*(content or [given]), *flags])
    command = ["fairseq-ext", "import", given, *flags, f"--output={stage.folder / 'model'}"]
    stage.add_job([command], is_done=(stage.folder / "model").exists)
    return Start(RunModel(name, stage.folder / "model" / "model.pt", kind), given, stage)
