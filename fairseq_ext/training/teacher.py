"""A frozen teacher that scores each batch as it is trained on. It is no module, so no checkpoint holds it."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fairseq_ext.decoding.decoder import Decoder, build_decoder
from fairseq_ext.decoding.model import ModelSet
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.errors import InputError
from fairseq_ext.loading.loader import Loader
from fairseq_ext.text.layouts import leading_tags
from fairseq_ext.training.pair_dataset import pad_distributions
from fairseq_ext.training.samples import BatchReader


class LiveTeacher:
    def __init__(
        self, loader: Loader, paths: Sequence[str], method: MethodOptions, reader: BatchReader, seed: int
    ) -> None:
        if method.contrast_when == "flagged":
            raise InputError("--contrast-when flagged needs a search, and a live teacher only scores: use a store")
        self.loader, self.method, self.reader, self.seed, self.members = loader, method, reader, seed, len(paths)
        self.modules = [(loader.read(path), path) for path in filter(None, [*paths, method.amateur_path()])]
        self._decoder: Decoder | None = None

    def distributions(self, sample: dict[str, Any], like: Tensor) -> dict[str, Tensor]:
        """As a store would add them to the batch. `like` is one of the student's parameters."""
        decoder = self._decoder = self._decoder or self._build(like)
        rows: list[Any] = [None] * len(sample["target"])
        k = min(self.method.soft_targets_k, decoder.tokenizer.vocab_size)
        for places, batch in self.reader.batches(sample, with_targets=True):
            lead = len(leading_tags(self.reader.layout, batch.direction))
            for place, target, (scored,) in zip(
                places, batch.targets or (), decoder.run(batch._replace(top_k=k)), strict=True
            ):
                rows[place] = lead, tuple(part[: len(target) + 1] for part in scored.top or ())
        return {name: x.to(like.device) for name, x in pad_distributions(rows, sample["target"].size(1)).items()}

    def _build(self, like: Tensor) -> Decoder:
        """At the first batch, once the trainer has moved and cast the student."""
        models = [self.loader.adopt(module.to(like), path, self.reader.direction) for module, path in self.modules]
        teachers = ModelSet(models[: self.members], models[self.members :])
        return build_decoder(teachers, self.method, SearchOptions(), seed=self.seed)
