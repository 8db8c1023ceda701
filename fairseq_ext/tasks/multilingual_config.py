"""A config dataclass for fairseq's multilingual task, which has only argparse flags.

Hydra needs one. Its fields are made from the stock flags, and keep as text what those would parse.
"""

import argparse
import copy
import dataclasses
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask
from omegaconf import II

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name
from fairseq_ext.tasks.validation import EVAL_FIELDS

_PARSER = argparse.ArgumentParser(add_help=False, exit_on_error=False)
TranslationMultiSimpleEpochTask.add_args(_PARSER)
# What the stock task reads of other flags.
_SHARED = {
    "seed": "common.seed",
    "train_subset": "dataset.train_subset",
    "dataset_impl": "dataset.dataset_impl",
}


def _field(action: argparse.Action) -> tuple[str, Any, Any]:
    kind: Any = bool if action.nargs == 0 else action.type if action.type in (int, float) else str
    metadata = {"help": action.help}
    if len(action.option_strings) > 1:
        metadata["argparse_alias"] = action.option_strings[0]
    field = dataclasses.field(default=action.default, metadata=metadata)
    return action.dest, Optional[kind] if action.default is None else kind, field


ExtMultilingualConfig = dataclasses.make_dataclass(
    "ExtMultilingualConfig",
    [
        *map(_field, _PARSER._actions),
        *((item.name, item.type, copy.copy(item)) for item in EVAL_FIELDS),
        *((name, Any, dataclasses.field(default=II(key))) for name, key in _SHARED.items()),
    ],
    bases=(MethodOptions, FairseqDataclass),
)
ExtMultilingualConfig.__module__ = __name__  # so that spawned workers can unpickle it


def stock_arguments(config: Any) -> argparse.Namespace:
    """The config as the stock task's own parser reads it."""
    if config.data is None:
        raise InputError("the data folder is missing")
    words = []
    for action in _PARSER._actions:
        value = getattr(config, action.dest)
        if action.option_strings and value != action.default:
            words.append(flag_name(action.dest) + ("" if action.nargs == 0 else f"={value}"))
    shared = argparse.Namespace(**{name: getattr(config, name) for name in _SHARED})
    try:
        return _PARSER.parse_args([*words, "--", config.data], shared)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None
