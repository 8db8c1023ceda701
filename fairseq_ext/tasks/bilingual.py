"""`ext_translation`: bilingual models."""

from dataclasses import dataclass, fields
from typing import Any

from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.tasks.training import ExtTask


@dataclass
class ExtTranslationConfig(MethodOptions, TranslationConfig):
    pass


@register_task("ext_translation", dataclass=ExtTranslationConfig)
class ExtTranslationTask(ExtTask, TranslationTask):
    def stock_record(self) -> Any:
        values = {item.name: getattr(self.cfg, item.name) for item in fields(TranslationConfig)}
        return {**values, "_name": "translation", "dataset_impl": getattr(self.cfg.dataset_impl, "value", None)}
