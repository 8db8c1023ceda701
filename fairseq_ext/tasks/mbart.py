"""`ext_translation_from_pretrained_bart`: mBART, whose target tag starts and ends the translation."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.tasks import register_task
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask

from fairseq_ext.flags import flag
from fairseq_ext.loading.fairseq.stock_tasks import check_mbart_flags
from fairseq_ext.loading.fairseq.tagged import MbartLoader
from fairseq_ext.tasks.bilingual import ExtTranslationConfig
from fairseq_ext.tasks.training import ExtTask


@dataclass
class ExtMbartConfig(ExtTranslationConfig):
    langs: Optional[str] = flag(None, "the languages of pretraining, in that order, separated by commas")
    prepend_bos: bool = flag(False, "put <s> before each sentence, as in mBART's pretraining")


@register_task("ext_translation_from_pretrained_bart", dataclass=ExtMbartConfig)
class ExtMbartTask(ExtTask, TranslationFromPretrainedBARTTask):
    loader_class = MbartLoader

    def __init__(self, cfg: Any, *dictionaries: Any) -> None:
        check_mbart_flags(cfg)
        super().__init__(cfg, *dictionaries)
        self.args = cfg  # the stock task reads it, and no longer sets it
