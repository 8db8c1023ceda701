"""`--criterion topk_distillation`: learn from a teacher's top-k distributions, stored or live."""

import math
from dataclasses import dataclass, replace
from typing import Any, Optional

from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range, flag
from fairseq_ext.training.loss import Labels, LossOptions, distillation_loss
from fairseq_ext.training.projection import Projection
from fairseq_ext.training.stored_pairs import Reading, StoredPairs


@dataclass
class TopkDistillationConfig(LabelSmoothedCrossEntropyCriterionConfig):
    soft_targets: Optional[str] = flag(None, "stores to train on, separated by colons")
    reversed_soft_targets: Optional[str] = flag(None, "stores to read backwards: back-translation, with hard labels")
    denoising_stores: Optional[str] = flag(None, "stores whose sources to restore from dropped and shuffled tokens")
    parallel_copies: Optional[int] = flag(None, "how often to mix in the real training data; 0 with stores, else 1")
    teacher: Optional[str] = flag(None, "checkpoints that score each batch, separated by colons")
    distill_alpha: float = flag(0.5, "the weight of the KL term; 0 is sequence-level distillation")
    distill_temperature: float = flag(1.0, "softens the teacher's and the student's distribution")
    distill_tail: str = flag("renormalize", "what becomes of the tokens beyond the top k: renormalize or bucket")


@register_criterion("topk_distillation", dataclass=TopkDistillationConfig)
class TopkDistillationCriterion(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, cfg: TopkDistillationConfig, task: Any) -> None:
        _check(cfg, task)
        student = task.student()
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy)
        self.options = LossOptions(cfg.distill_alpha, cfg.distill_temperature, cfg.distill_tail == "bucket", self.eps)
        self.projection = Projection(student.tokenizer.vocab_size)
        given = {
            Reading.FORWARDS: cfg.soft_targets,
            Reading.BACKWARDS: cfg.reversed_soft_targets,
            Reading.DENOISING: cfg.denoising_stores,
        }
        self.stores = [
            StoredPairs(student, folder, reading)
            for reading, folders in given.items()
            for folder in (utils.split_paths(folders) if folders else [])
        ]
        self.parallel_copies = cfg.parallel_copies or 0
        self.teacher = task.live_teacher() if cfg.teacher else None

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict[str, Any]]:
        # Validation is plain cross-entropy on references, so that it compares between runs.
        if self.teacher and model.training:
            sample = {**sample, **self.teacher.distributions(sample, next(model.parameters()))}
        features, weight, bias, cap = self.projection.run(model, sample["net_input"])
        counted = sample["target"] != self.padding_idx
        counted[:, : self.ignore_prefix_size] = False
        labels = Labels(*(sample[name][counted] for name in Labels._fields if name in sample))
        sums = distillation_loss(features[counted], weight, bias, labels, replace(self.options, cap=cap))
        sample_size = len(counted) if self.sentence_avg else sample["ntokens"]
        log = {name: value.detach() for name, value in sums._asdict().items() if name not in ("nll", "correct")}
        log.update(nll_loss=sums.nll, ntokens=sample["ntokens"], nsentences=len(counted), sample_size=sample_size)
        if self.report_accuracy:
            log.update(n_correct=sums.correct, total=counted.sum())
        return sums.loss, sample_size, log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)

        def total(name: str) -> Any:
            return sum(log.get(name, 0) for log in logging_outputs)

        tokens, taught = total("ntokens"), total("taught")
        metrics.log_scalar("cross_entropy", total("cross_entropy") / tokens / math.log(2), tokens, round=3)
        if taught > 0:
            metrics.log_scalar("kl", total("kl") / taught / math.log(2), taught, round=4)
            metrics.log_scalar("teacher_mass", total("kept_mass") / taught, taught, round=4)
            metrics.log_scalar("top1_agreement", total("agreement") / taught, taught, round=4)


def _check(cfg: TopkDistillationConfig, task: Any) -> None:
    if not hasattr(task, "live_teacher"):
        raise InputError("--criterion topk_distillation needs one of the ext_ tasks, such as --task ext_translation")
    stored = cfg.soft_targets or cfg.reversed_soft_targets or cfg.denoising_stores
    if not (stored or cfg.teacher):
        raise InputError("--criterion topk_distillation needs --soft-targets, --reversed-soft-targets or --teacher")
    if cfg.soft_targets and cfg.teacher:
        raise InputError("give --soft-targets or --teacher, not both")
    if cfg.teacher and (len(task.student().directions) > 1 or cfg.denoising_stores):
        raise InputError("a live teacher cannot be combined with denoising, or a hub model's --lang-pairs: use stores")
    if cfg.parallel_copies is not None and not stored:
        raise InputError("--parallel-copies mixes real data into stores, and there are none")
    if cfg.distill_tail not in ("renormalize", "bucket"):
        raise InputError(f"--distill-tail must be renormalize or bucket, not {cfg.distill_tail!r}")
    if not 0 < cfg.distill_temperature < math.inf:
        raise InputError(f"--distill-temperature must be above 0, not {cfg.distill_temperature}")
    check_range("--distill-alpha", cfg.distill_alpha, most=1)
    check_range("--parallel-copies", cfg.parallel_copies)
    if str(task.cfg.left_pad_target) == "True":  # the multilingual task keeps it as text
        raise InputError("--criterion topk_distillation needs targets that are padded on the right")
