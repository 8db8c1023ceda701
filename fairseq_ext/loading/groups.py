"""Sorts any models into groups that share a vocabulary, and so can decode together token by token."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fairseq_ext.errors import VocabularyError
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.models import ModelFlags, open_loader
from fairseq_ext.loading.options import FileOptions, LoadOptions
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.prompts import PromptOptions


class Group(NamedTuple):
    loader: Loader
    places: list[int]  # of its members, among all
    amateur: str | None = None  # the path, if the amateur has this vocabulary


def open_groups(
    members: Sequence[Any], amateur: Any, asked: Direction, flags: ModelFlags, options: LoadOptions, *, mixed: bool
) -> list[Group]:
    """In the order of their first members. Each model is what `find_model` gave. Unless `mixed`, there is one."""

    def opened(places: list[int], weak: Any = None) -> Group:
        own = [members[place] for place in places]
        loader = open_loader(own, weak, asked, _flags_for(own[0], members, flags), options)
        return Group(loader, places, weak.path if weak else None)

    try:
        return [opened(list(range(len(members))), amateur)]
    except VocabularyError:
        if not mixed:
            raise
    groups: list[Group] = []
    for place in range(len(members)):
        for number, group in enumerate(groups):
            with contextlib.suppress(VocabularyError):
                groups[number] = opened([*group.places, place])
                break
        else:
            groups.append(opened([place]))
    errors = []
    for number, group in enumerate(groups) if amateur else ():
        try:
            groups[number] = opened(group.places, amateur)
        except VocabularyError as error:
            errors.append(error)
    if len(errors) == len(groups):
        raise errors[0]
    return groups


def _flags_for(model: Any, members: Sequence[Any], flags: ModelFlags) -> ModelFlags:
    """Each flag goes to the kind of model that it is for. If there is none, all get it, and refuse it."""
    kind, kinds = _kind_of(model), set(map(_kind_of, members))
    if kind != "fairseq" and "fairseq" in kinds:
        flags = replace(flags, files=FileOptions(), others=())
    prompted = next((each for each in ("language model", "encoder-decoder") if each in kinds), kind)
    return flags if kind == prompted else replace(flags, prompt=PromptOptions())


def _kind_of(model: Any) -> str:
    if isinstance(model, Checkpoint):
        return "fairseq"
    from fairseq_ext.loading.hub.tokenizer import tokenizer_of  # needs transformers

    return "language model" if tokenizer_of(model.recipe.origin).is_causal else "encoder-decoder"
