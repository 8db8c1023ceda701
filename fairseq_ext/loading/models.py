"""From paths and names to loaders, and from those to models. fairseq and transformers are imported only if needed."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fairseq_ext.decoding.model import ModelSet
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.errors import InputError, VocabularyError
from fairseq_ext.flags import changed, flag_name
from fairseq_ext.loading.checkpoints import Checkpoint, inspect_checkpoint
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.options import FileOptions, LoadOptions
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.prompts import PromptOptions

if TYPE_CHECKING:
    from fairseq_ext.loading.hub.source import HubSource


@dataclass(frozen=True)
class ModelFlags:
    """What a user may say of models beside their paths."""

    files: FileOptions = field(default_factory=FileOptions)
    prompt: PromptOptions = field(default_factory=PromptOptions)
    others: Sequence[str] = ()  # for fairseq's own parser


def find_model(path: str, overrides: Mapping[str, Any] | None = None) -> "Checkpoint | HubSource":
    """What a checkpoint, a folder or a name on the hub says about itself. No weights are read."""
    is_file = path.endswith((".pt", ".pth")) or os.path.isfile(path) or "://" in path
    if Path(path, "model.pt").is_file():
        path = str(Path(path, "model.pt"))
    elif not is_file and (os.path.exists(path) or not os.path.isabs(path)):
        from fairseq_ext.loading.hub.source import HubSource

        return HubSource.named(path)
    checkpoint = inspect_checkpoint(path, overrides)
    return as_hub_source(checkpoint) if checkpoint.hub else checkpoint


def as_hub_source(found: "Checkpoint | HubSource") -> "HubSource":
    from fairseq_ext.loading.hub.source import HubSource

    return found if isinstance(found, HubSource) else HubSource.saved(found)


def open_loader(
    members: "Sequence[Checkpoint | HubSource]",
    amateur: "Checkpoint | HubSource | None",
    asked: Direction,
    flags: ModelFlags,
    options: LoadOptions,
) -> Loader:
    """For models that must share a vocabulary."""
    found, paths = [*members, *filter(None, [amateur])], [member.path for member in members]
    checkpoints = [each for each in found if isinstance(each, Checkpoint)]
    if not isinstance(found[0], Checkpoint):
        return _open_hub_models(list(map(as_hub_source, found)), paths, asked, flags, options)
    from fairseq_ext.loading.fairseq.opening import open_checkpoints

    for each in found:
        if not isinstance(each, Checkpoint):
            raise VocabularyError(f"{each.path} is a hub model and {paths[0]} is not: their vocabularies differ")
    for name in changed(flags.prompt):
        raise InputError(f"{flag_name(name)} is for hub models, and {paths[0]} is a fairseq model")
    return open_checkpoints(checkpoints, paths, asked, flags.files, flags.others, options)


def load_models(
    loader: Loader, amateur: str | None, direction: Direction, search: SearchOptions, device: torch.device
) -> ModelSet:
    like = torch.empty(0, dtype=loader.options.dtype).to(device)
    with torch.random.fork_rng(devices=[]):  # building a module may draw from the host program's generator
        members = [loader.load(path, direction, like, search) for path in loader.members]
        amateurs = [loader.load(amateur, direction, like)] if amateur else []
        fused = [loader.language_model(search.lm_path, search.lm_weight, like, members[0])] if search.lm_path else []
    return ModelSet(members, amateurs, fused)


def _open_hub_models(
    sources: "Sequence[HubSource]", members: Sequence[str], asked: Direction, flags: ModelFlags, options: LoadOptions
) -> Loader:
    from fairseq_ext.loading.hub.loader import HubLoader

    for name, value in changed(flags.files).items():
        if name != "data" and value != "ext_hub":
            raise InputError(f"{flag_name(name)} is for fairseq checkpoints: a hub model has its own tokenizer")
    if not all(asked):
        raise InputError("give --source-lang and --target-lang")
    if flags.others:  # none of them changes a hub model's output, but a misspelt flag must be refused
        from fairseq_ext.loading.fairseq.parsing import parse_for_text

        parse_for_text([os.curdir, *flags.others])
    adjust = functools.partial(PromptOptions.applied, flags.prompt, direction=asked)
    return HubLoader([(source.path, source) for source in sources], members, options, adjust=adjust)
