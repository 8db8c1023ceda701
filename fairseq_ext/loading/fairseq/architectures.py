"""Finds the fairseq model behind an architecture's name."""

from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_REGISTRY

from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import Checkpoint

# IndicTrans2 registers these for fairseq's own transformer. They only set sizes, which a checkpoint records.
TRANSFORMER_SIZES = tuple(
    f"transformer_{name}" for name in ("18_18", "24_24", "base18L", "2x", "4x", "9x", "12e12d_9xeq")
)


def check_architecture(checkpoint: Checkpoint) -> None:
    if checkpoint.architecture not in (*ARCH_MODEL_REGISTRY, *MODEL_REGISTRY, *TRANSFORMER_SIZES, "None"):
        raise InputError(
            f"{checkpoint.path} has the architecture {checkpoint.architecture}, which fairseq does not know: "
            "give the --user-dir that defines it, and import fairseq_ext.tasks there"
        )


def use_stock_architecture(config: Any) -> None:
    if getattr(config, "arch", None) in TRANSFORMER_SIZES and config.arch not in ARCH_MODEL_REGISTRY:
        config.arch = config._name = "transformer"
