"""`--arch ext_inherit`: fine-tune a fairseq checkpoint without repeating the flags of its architecture."""

import argparse
import copy
from dataclasses import dataclass
from typing import Any, Optional

from fairseq import checkpoint_utils
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models import BaseFairseqModel, register_model

from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag
from fairseq_ext.loading.checkpoints import inspect_checkpoint

ARCHITECTURE = "ext_inherit"


@dataclass
class InheritedConfig(FairseqDataclass):
    dropout: Optional[float] = flag(None, "in place of the checkpoint's")


@register_model(ARCHITECTURE, dataclass=InheritedConfig)
class InheritedModel(BaseFairseqModel):
    """Only a name: the task builds the checkpoint's own architecture, and checkpoints record that."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> BaseFairseqModel:
        raise InputError(f"--arch {ARCHITECTURE} needs one of the ext_ tasks")


def inherited_config(start: str | None, given: InheritedConfig) -> Any:
    """The model's settings in the checkpoint that training starts from."""
    if not start:
        raise InputError(f"--arch {ARCHITECTURE} needs --finetune-from-model")
    inspect_checkpoint(start)
    state = checkpoint_utils.load_checkpoint_to_cpu(start)
    config = state["cfg"] if state.get("args") is None else convert_namespace_to_omegaconf(state["args"])
    model = copy.deepcopy(config.model)
    if given.dropout is not None:
        # Recurrent models have several kinds, which were set from this one.
        for name in list(vars(model) if isinstance(model, argparse.Namespace) else model):
            if name == "dropout" or name.endswith(("_dropout_in", "_dropout_out")):
                setattr(model, name, given.dropout)
    return model
