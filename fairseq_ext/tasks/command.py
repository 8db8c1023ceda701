"""The flags outside a task's own that it has to honour. fairseq hands a task only its own."""

import ast
import logging
import math
import os
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.dataclass.utils import omegaconf_no_object_check
from omegaconf import DictConfig, open_dict

from fairseq_ext.backends.fused.quantised import weight_levels
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name

logger = logging.getLogger(__name__)

NON_AUTOREGRESSIVE_FLAGS = (
    *(
        "print_step",
        "retain_iter_history",
        "decoding_format",
        "iter_decode_eos_penalty",
        "iter_decode_max_iter",
    ),
    *("iter_decode_force_max_iter", "iter_decode_with_beam", "iter_decode_with_external_reranker"),
)
SEARCH_FLAGS = (
    *("max_len_a", "max_len_b", "min_len", "match_source_len", "unnormalized", "lenpen", "unkpen"),
    *("prefix_size", "no_repeat_ngram_size", "sampling", "temperature", "diverse_beam_groups"),
    *("diversity_rate", "constraints", "lm_path", "no_early_stop"),
)
# A flag that does nothing without another one.
COMPANIONS = {
    "lm_path": "lm_weight",
    "lm_weight": "lm_path",
    "diverse_beam_strength": "diverse_beam_groups",
    "retain_dropout_modules": "retain_dropout",
}


@dataclass(frozen=True)
class Command:
    paths: list[str] = field(default_factory=list)  # the members; none unless the command decodes
    teachers: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    sharded_checkpoints: bool = False
    seed: int = 1
    dtype: torch.dtype = torch.float32  # to decode in
    start: str | None = None  # the checkpoint that training starts from
    split: str = "test"
    shards: int = 1
    shard: int = 0
    tokenizer: Any = None
    bpe: Any = None
    root: Any = None  # the whole config

    @staticmethod
    def around(task_config: Any) -> "Command":
        root: Any = task_config._get_root() if isinstance(task_config, DictConfig) else task_config
        if root is task_config or "common_eval" not in root:
            return Command()
        paths = [
            checkpoint_utils.get_maybe_sharded_checkpoint_filename(path, root.checkpoint.checkpoint_suffix, 0, 1)
            for path in (utils.split_paths(root.common_eval.path) if root.common_eval.path else [])
        ]
        if not 0 <= root.dataset.shard_id < root.dataset.num_shards:
            raise InputError(f"--shard-id must be from 0 to {root.dataset.num_shards - 1} (--num-shards less 1)")
        return Command(
            paths=paths,
            teachers=utils.split_paths(teacher) if (teacher := getattr(root.criterion, "teacher", None)) else [],
            overrides=ast.literal_eval(root.common_eval.model_overrides),
            sharded_checkpoints=root.checkpoint.checkpoint_shard_count > 1,
            seed=root.common.seed,
            dtype=_precision(root.common) if paths else torch.float32,
            start=None if paths else _first_checkpoint(root.checkpoint),
            root=root,
            split=root.dataset.gen_subset,
            shards=root.dataset.num_shards if paths else 1,
            shard=root.dataset.shard_id,
            tokenizer=root.tokenizer,
            bpe=root.bpe,
        )

    @property
    def on_cpu(self) -> bool:
        return self.root is not None and (self.root.common.cpu or not torch.cuda.is_available())

    @property
    def most_hypotheses(self) -> float:
        """In one step of a search."""
        if not self.paths or self.root.generation.score_reference:
            return math.inf
        sentences = self.root.dataset.batch_size, self.root.interactive.buffer_size
        return min(count or math.inf for count in sentences) * self.root.generation.beam

    def check_int8(self) -> None:
        if not self.on_cpu:
            raise InputError("--int8 is for a CPU: add --cpu, or use --fp16 on the GPU")
        if _precision(self.root.common) != torch.float32:
            raise InputError("give only one of --int8, --fp16 and --bf16")
        if not weight_levels():
            raise InputError("--int8 needs oneDNN's 8-bit products, which this CPU or build of torch lacks")

    def record(self, part: str, config: Any) -> None:
        """Replace a part of the config that checkpoints keep. With stock parts, they load without this plugin."""
        if config is not None and self.root is not None:
            with omegaconf_no_object_check(), open_dict(self.root):
                del self.root[part]  # OmegaConf 2.0 would hold the new value to the old one's type
                self.root[part] = config


def _precision(flags: Any) -> torch.dtype:
    return torch.bfloat16 if flags.bf16 else torch.float16 if flags.fp16 else torch.float32


def _first_checkpoint(flags: Any) -> str | None:
    """As fairseq's trainer finds it."""
    if flags.restore_file != "checkpoint_last.pt":
        return flags.restore_file if os.path.exists(flags.restore_file) else None
    last = os.path.join(flags.save_dir, f"checkpoint_last{flags.checkpoint_suffix}.pt")
    return last if os.path.exists(last) else flags.finetune_from_model


def is_random(flags: Any) -> bool:
    """Whether decoding with these generation flags draws random numbers."""
    return getattr(flags, "sampling", False) or getattr(flags, "retain_dropout", False)


def changed_flags(flags: Any) -> dict[str, Any]:
    """The generation flags that are not at their defaults."""
    defaults = vars(GenerationConfig()).items()
    return {name: getattr(flags, name) for name, default in defaults if getattr(flags, name, default) != default}


def check_generation_flags(flags: Any, *, has_dataset: bool) -> None:
    """Refuse, or warn of, each of fairseq's generation flags that would otherwise be ignored."""
    defaults, given = GenerationConfig(), changed_flags(flags)
    for name in given:
        if name in NON_AUTOREGRESSIVE_FLAGS:
            raise InputError(f"{flag_name(name)} is for non-autoregressive models, which this task does not run")
        if name in ("prefix_size", "score_reference") and not has_dataset:
            raise InputError(f"{flag_name(name)} needs references: use fairseq-generate")
        if name == "eos_token":
            logger.warning("%s has no effect on translation, as in fairseq", flag_name(name))
        elif name in SEARCH_FLAGS and "score_reference" in given:
            logger.warning("%s has no effect with --score-reference, as in fairseq", flag_name(name))
        elif name in COMPANIONS and COMPANIONS[name] not in given:
            logger.warning("%s has no effect without %s", flag_name(name), flag_name(COMPANIONS[name]))
    if "constraints" in given and {
        "sampling",
        "diverse_beam_groups",
        "diversity_rate",
        "match_source_len",
    } & {*given}:
        raise InputError("--constraints cannot be combined with sampling, diverse search or --match-source-len")
    if "diverse_beam_groups" in given and getattr(flags, "beam", defaults.beam) % flags.diverse_beam_groups:
        raise InputError("--beam must be a multiple of --diverse-beam-groups")
    if getattr(flags, "nbest", 1) > getattr(flags, "beam", defaults.beam):
        logger.warning("--nbest is above --beam, which limits the number of hypotheses")
