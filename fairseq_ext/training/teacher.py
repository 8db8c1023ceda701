"""A frozen teacher that scores each batch as it is trained on. It is no module, so no checkpoint holds it."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.decoding.views import ModelSet
from fairseq_ext.tasks.assembly import as_member, load_model
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.tasks.generator import BatchReader
from fairseq_ext.text.layouts import leading_tags
from fairseq_ext.training.pair_dataset import pad_distributions


class LiveTeacher:
    def __init__(self, task: ExtTask, paths: Sequence[str]) -> None:
        self.task, self.members = task, len(paths)
        self.paths = [*paths, *filter(None, [task.amateur_path])]
        self.models = [load_model(task, path) for path in self.paths]
        self.reader = BatchReader(task.data_layout(), task.direction(), task.target_dictionary.pad())
        self._decoder: Decoder | None = None

    def distributions(self, sample: dict[str, Any], like: Tensor) -> dict[str, Tensor]:
        """As a store would add them to the batch. `like` is one of the student's parameters."""
        decoder = self._decoder or self._prepare(like)
        rows: list[Any] = [None] * len(sample["target"])
        k = min(self.task.method.soft_targets_k, self.task.vocabulary_size)
        for places, batch in self.reader.batches(sample, with_targets=True):
            lead = len(leading_tags(self.reader.layout, batch.direction))
            for place, target, (scored,) in zip(
                places, batch.targets or (), decoder.run(batch._replace(top_k=k)), strict=True
            ):
                rows[place] = lead, tuple(part[: len(target) + 1] for part in scored.top or ())
        return {name: x.to(like.device) for name, x in pad_distributions(rows, sample["target"].size(1)).items()}

    def _prepare(self, like: Tensor) -> Decoder:
        """At the first batch, once the trainer has moved and cast the student."""
        task = self.task
        models = [as_member(task, model.to(like), path) for model, path in zip(self.models, self.paths, strict=True)]
        cast = ModelSet(models[: self.members], models[self.members :])
        self._decoder = Decoder(
            cast, task.method, SearchOptions(), task.special_tokens(), task.vocabulary_size, task.pool
        )
        return self._decoder
