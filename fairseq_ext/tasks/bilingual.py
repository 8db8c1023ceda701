"""`ext_translation`: bilingual models."""

from dataclasses import dataclass, fields
from typing import Any

from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.text.directions import check_direction
from fairseq_ext.text.layouts import Direction, TagLayout


@dataclass
class ExtTranslationConfig(MethodOptions, TranslationConfig):
    pass


@register_task("ext_translation", dataclass=ExtTranslationConfig)
class ExtTranslationTask(ExtTask, TranslationTask):
    def data_layout(self) -> TagLayout:
        return TagLayout.bilingual(self.target_dictionary.eos())

    def check_direction(self, checkpoint: Checkpoint) -> None:
        if checkpoint.pair:
            check_direction(checkpoint.path, Direction(self.cfg.source_lang, self.cfg.target_lang), [checkpoint.pair])

    def stock_record(self) -> Any:
        values = {item.name: getattr(self.cfg, item.name) for item in fields(TranslationConfig)}
        return {**values, "_name": "translation", "dataset_impl": getattr(self.cfg.dataset_impl, "value", None)}
