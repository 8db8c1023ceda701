"""How an `ext_` task begins: it reads its command, opens a loader, and checks all that needs no weights."""

import argparse
import logging
import os
from collections.abc import Sequence
from typing import Any

from fairseq import utils
from fairseq.dataclass.utils import gen_parser_from_dataclass

from fairseq_ext.compat.callers import calling_command
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.errors import InputError, print_without_traceback
from fairseq_ext.flags import from_config
from fairseq_ext.loading.checkpoints import inspect_checkpoint
from fairseq_ext.loading.fairseq.loader import FairseqLoader
from fairseq_ext.loading.fairseq.stock_tasks import ReadsCheckpoints
from fairseq_ext.loading.options import LoadOptions
from fairseq_ext.tasks.command import Command
from fairseq_ext.text.layouts import Direction, TagLayout

logger = logging.getLogger(__name__)


class TaskSetUp(ReadsCheckpoints):
    loader_class: type[FairseqLoader] = FairseqLoader

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        if calling_command():
            print_without_traceback()
        gen_parser_from_dataclass(parser, getattr(cls, "__dataclass")())

    @classmethod
    def stock_config(cls, cfg: Any) -> Any:
        """What the stock task is set up with."""
        if not (cfg.source_lang and cfg.target_lang) and not any(
            name.count(".") > 2 for name in os.listdir(utils.split_paths(cfg.data)[0])
        ):
            raise InputError("give --source-lang and --target-lang")
        return cfg

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        method, command = from_config(MethodOptions, cfg), Command.around(cfg)
        method.check()
        method.member_weights(len(command.paths or command.teachers) or 1)
        if method.save_soft_targets and not command.paths:
            raise InputError("--save-soft-targets is for decoding: to train on a store, give --soft-targets")
        stock_config = cls.stock_config(cfg)
        task = super().setup_task(stock_config, **kwargs)
        task._begin(cfg, stock_config, method, command)
        return task

    def _begin(self, cfg: Any, stock_config: Any, method: MethodOptions, command: Command) -> None:
        self.cfg, self.method, self.command = cfg, method, command
        self.loader: Any = self._open_loader(stock_config, command.load_options(method))
        if command.paths and (direction := self.direction()):
            self.loader.spell(direction)
        for direction in self._checked_directions():
            self.loader.check_method(method, direction, command.seed)
        # Now, since fairseq-generate adds words to the target dictionary as it runs.
        self.vocabulary = self.loader.tokenizer(self.direction())

    def _open_loader(self, stock_config: Any, options: LoadOptions) -> Any:
        command = self.command
        own = [] if command.sharded_checkpoints else [*command.paths, command.start]
        paths = filter(None, [*own, *command.teachers, self.method.amateur_path()])
        checkpoints = [inspect_checkpoint(path, command.overrides) for path in paths]
        return self.loader_class(self, stock_config, command.stages, checkpoints, command.paths, options)

    def _checked_directions(self) -> Sequence[Direction]:
        return list(filter(None, [self.direction()]))

    def direction(self) -> Direction | None:
        """None if it differs between sentences."""
        return Direction(self.cfg.source_lang, self.cfg.target_lang)

    def data_layout(self) -> TagLayout:
        """How the task's datasets frame a sentence."""
        return self.loader.data_layout()
