"""What an `ext_` task does for `fairseq-train`. Calling FairseqTask skips the stock --eval-bleu."""

import logging
from collections.abc import Sequence
from typing import Any

from fairseq import utils
from fairseq.tasks import FairseqTask

from fairseq_ext.backends.process import keep_freed_memory, multiply_with_onednn
from fairseq_ext.criterions.topk_distillation import TopkDistillationCriterion
from fairseq_ext.loading.checkpoints import STATE_KEY, STATE_VERSION
from fairseq_ext.models import inherited
from fairseq_ext.tasks.generation import GeneratingTask
from fairseq_ext.tasks.generator import Generator
from fairseq_ext.tasks.validation import Validation
from fairseq_ext.training.pair_dataset import PairDataset
from fairseq_ext.training.projection import unwrapped
from fairseq_ext.training.student import Student
from fairseq_ext.training.teacher import LiveTeacher

logger = logging.getLogger(__name__)


class ExtTask(GeneratingTask):
    """Goes before a stock task among a class's bases."""

    _distillation: TopkDistillationCriterion | None = None
    _validator: Generator | None = None

    def _begin(self, *parts: Any) -> None:
        super()._begin(*parts)
        command = self.command
        self._validation = Validation(self.cfg, self.target_dictionary) if self.cfg.eval_bleu else None
        if command.paths:
            return
        if not (command.teachers or self._validation) and (idle := self.method.as_flags()):
            logger.warning("%s has no effect on training without --eval-bleu or --teacher", " ".join(idle))
        command.record("task", self.stock_record())
        if command.name and command.device.device.type == "cpu":
            keep_freed_memory()
            multiply_with_onednn()

    def stock_record(self) -> Any:
        """The stock task's config, if it can run the models that this one trains."""
        return None

    def student(self) -> Student:
        return Student(
            self.vocabulary,
            self.data_layout(),
            directions=list(filter(None, [self.direction()])),
            seed=self.command.seed,
            left_pad=utils.eval_bool(str(self.cfg.left_pad_source)),  # it takes a real True for False
        )

    def live_teacher(self) -> LiveTeacher:
        return LiveTeacher(self.loader, self.command.teachers, self.method, self.batch_reader(), self.command.seed)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if getattr(cfg, "_name", None) == inherited.ARCHITECTURE:
            cfg, from_checkpoint = inherited.inherited_config(self.command.start, cfg), True
            self.command.record("model", cfg)
        return super().build_model(cfg, from_checkpoint)

    def build_criterion(self, cfg: Any) -> Any:
        criterion = super().build_criterion(cfg)
        self._distillation = criterion if isinstance(criterion, TopkDistillationCriterion) else None
        return criterion

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        criterion = self._distillation
        if not (criterion and criterion.stores) or split != self.cfg.train_subset:
            self.load_parallel(split, *args, **kwargs)
            return
        self.datasets.pop(split, None)
        if criterion.parallel_copies:
            self.load_parallel(split, *args, **kwargs)
        real = self.datasets.get(split)
        self.datasets[split] = PairDataset(self.student(), criterion.stores, real, criterion.parallel_copies)

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)

    def own_state(self) -> dict[str, Any]:
        return {"dictionaries": self.vocabulary.fingerprints}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), STATE_KEY: {"version": STATE_VERSION, **self.own_state()}}

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        self._validator = None  # the fused backend holds a copy of the weights, which is about to go stale
        return super().train_step(*args, **kwargs)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        loss, sample_size, log = FairseqTask.valid_step(self, sample, model, criterion)
        if self._validation:
            if self._validator is None:
                self._validator = self.build_generator([unwrapped(model)], self._validation.generation_flags)
            log.update(self._validation.statistics(self._validator, sample))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Sequence[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        if self._validation:
            self._validation.reduce(logging_outputs)
