"""The flags outside a task's own that it has to honour. fairseq hands a task only its own."""

import math
import os
from dataclasses import dataclass, field
from typing import Any

from fairseq import checkpoint_utils, utils
from fairseq.dataclass.utils import omegaconf_no_object_check
from omegaconf import DictConfig, open_dict

from fairseq_ext.compat.callers import calling_command
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.errors import InputError
from fairseq_ext.flags import from_config
from fairseq_ext.loading.fairseq.loader import Stages
from fairseq_ext.loading.options import DeviceOptions, LoadOptions, read_overrides


@dataclass(frozen=True)
class Command:
    name: str | None = None  # of the fairseq command that runs; None in a program of the user's
    paths: list[str] = field(default_factory=list)  # the members; none unless the command decodes
    teachers: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    sharded_checkpoints: bool = False
    seed: int = 1
    device: DeviceOptions = field(default_factory=DeviceOptions)
    start: str | None = None  # the checkpoint that training starts from
    split: str = "test"
    shards: int = 1
    shard: int = 0
    stages: Stages = field(default_factory=Stages)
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
            name=calling_command(),
            paths=paths,
            teachers=utils.split_paths(teacher) if (teacher := getattr(root.criterion, "teacher", None)) else [],
            overrides=read_overrides(root.common_eval.model_overrides),
            sharded_checkpoints=root.checkpoint.checkpoint_shard_count > 1,
            seed=root.common.seed,
            device=from_config(DeviceOptions, root.common),
            start=None if paths else _first_checkpoint(root.checkpoint),
            root=root,
            split=root.dataset.gen_subset,
            shards=root.dataset.num_shards if paths else 1,
            shard=root.dataset.shard_id,
            stages=Stages(root.tokenizer, root.bpe),
        )

    @property
    def only_decodes(self) -> bool:
        """Nothing but the generator will then use the models."""
        return bool(self.paths) and self.name in ("generate", "interactive")

    def load_options(self, method: MethodOptions) -> LoadOptions:
        if method.int8:
            self.device.check_int8()
        prefers_int8 = method.fast and self.device.suits_int8
        if not self.paths:
            return LoadOptions(int8=method.int8, prefers_int8=prefers_int8, overrides=self.overrides)
        generation = self.root.generation
        sentences = min(
            count or math.inf for count in (self.root.dataset.batch_size, self.root.interactive.buffer_size)
        )
        return LoadOptions(
            dtype=self.device.dtype,
            int8=method.int8,
            prefers_int8=prefers_int8,
            most_hypotheses=math.inf if generation.score_reference else sentences * generation.beam,
            owns_weights=self.only_decodes and not generation.print_alignment,  # which runs the modules themselves
            any_direction=method.any_direction,
            overrides=self.overrides,
        )

    def record(self, part: str, config: Any) -> None:
        """Replace a part of the config that checkpoints keep. With stock parts, they load without this plugin."""
        if config is not None and self.root is not None:
            with omegaconf_no_object_check(), open_dict(self.root):
                del self.root[part]  # OmegaConf 2.0 would hold the new value to the old one's type
                self.root[part] = config


def _first_checkpoint(flags: Any) -> str | None:
    """As fairseq's trainer finds it."""
    if flags.restore_file != "checkpoint_last.pt":
        return flags.restore_file if os.path.exists(flags.restore_file) else None
    last = os.path.join(flags.save_dir, f"checkpoint_last{flags.checkpoint_suffix}.pt")
    return last if os.path.exists(last) else flags.finetune_from_model
