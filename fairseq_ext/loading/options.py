"""Where a model's files are, and how it is to run."""

import ast
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Optional

import torch

from fairseq_ext.backends import kernels
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag
from fairseq_ext.libraries import require


@dataclass(frozen=True)
class FileOptions:
    """For fairseq checkpoints. Each replaces what the checkpoint records, or what lies beside it."""

    data: Optional[str] = flag(None, "the folder with a fairseq checkpoint's dictionaries, if they are not beside it")
    sentencepiece_model: Optional[str] = flag(None, "its SentencePiece model, if that is not beside it")
    bpe_codes: Optional[str] = flag(None, "or its BPE codes")
    bpe: Optional[str] = flag(None, "its kind of subword model, as in fairseq")
    tokenizer: Optional[str] = flag(None, "its word tokenizer, such as moses")
    task: Optional[str] = flag(None, "the translation task to run it under")
    langs: Optional[str] = flag(None, "its languages, in the order of their tags")
    lang_dict: Optional[str] = flag(None, "or a file that lists them")
    lang_pairs: Optional[str] = flag(None, "the pairs that it was trained on")
    fixed_dictionary: Optional[str] = flag(None, "one dictionary for all its languages")
    source_dict: Optional[str] = flag(None, "or one for its sources")
    target_dict: Optional[str] = flag(None, "and one for its targets")


@dataclass(frozen=True)
class DeviceOptions:
    cpu: bool = flag(False, "use the CPU, even if there is a GPU")
    fp16: bool = flag(False, "compute in float16", "--memory-efficient-fp16")
    bf16: bool = flag(False, "compute in bfloat16", "--memory-efficient-bf16")
    fp32: bool = flag(False, "compute in float32, even under --fast or with hub models that were saved in bfloat16")

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() and not self.cpu else "cpu")

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 else torch.float32

    @property
    def follows_saved_bf16(self) -> bool:
        return not (self.fp16 or self.bf16 or self.fp32) and self.device.type != "cpu" and gpu_has_bf16()

    @property
    def suits_int8(self) -> bool:
        """Whether 8 bits are faster here, and no other precision was asked for."""
        has_kernels = kernels.ARE_USABLE and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return has_kernels and self.device.type == "cpu" and not (self.fp16 or self.bf16 or self.fp32)

    def check_int8(self) -> None:
        require("--int8", "numba")
        if self.device.type != "cpu":
            raise InputError("--int8 is for a CPU: add --cpu, or use --fp16 on the GPU")
        if self.dtype != torch.float32:
            raise InputError("give only one of --int8, --fp16 and --bf16")


@dataclass(frozen=True)
class LoadOptions:
    dtype: torch.dtype = torch.float32
    follows_saved_bf16: bool = False  # hub models that were all saved in bfloat16 run in it, whatever `dtype` is
    int8: bool = False
    prefers_int8: bool = False  # for the models that can run so
    most_hypotheses: float = math.inf  # in one step of a search
    owns_weights: bool = False  # nothing else will use the modules, so packing may free their weights
    any_direction: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of a fairseq checkpoint's settings

    @property
    def fuses_in_int8(self) -> bool:
        return self.int8 or self.prefers_int8


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names each."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [named[number] if named[0] else str(number) for number in range(torch.cuda.device_count())]


def gpu_has_bf16() -> bool:
    return torch.cuda.get_device_capability()[0] >= 8


def read_overrides(text: str) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError):
        raise InputError(f"--model-overrides needs a Python dictionary, not {text!r}") from None
