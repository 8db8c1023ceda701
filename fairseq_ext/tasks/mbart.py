"""`ext_translation_from_pretrained_bart`: mBART, whose target tag starts and ends the translation."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.tasks import register_task
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask

from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.tasks.bilingual import ExtTranslationConfig
from fairseq_ext.text.layouts import Tag, TagLayout


@dataclass
class ExtMbartConfig(ExtTranslationConfig):
    langs: Optional[str] = flag(None, "the languages of pretraining, in that order, separated by commas")
    prepend_bos: bool = flag(False, "put <s> before each sentence, as in mBART's pretraining")


@register_task("ext_translation_from_pretrained_bart", dataclass=ExtMbartConfig)
class ExtMbartTask(ExtTask, TranslationFromPretrainedBARTTask):
    def __init__(self, cfg: Any, *dictionaries: Any) -> None:
        if not cfg.langs:
            raise InputError("mBART needs --langs: the languages of its pretraining, in that order")
        super().__init__(cfg, *dictionaries)
        self.args = cfg  # the stock task reads it, and no longer sets it
        for language in (cfg.source_lang, cfg.target_lang):
            if language not in self.langs:
                raise InputError(f"unknown language {language!r}: --langs has {', '.join(self.langs)}")

    def data_layout(self) -> TagLayout:
        source, target = self.source_dictionary, self.target_dictionary
        return TagLayout(
            before_source=(source.bos(),) if self.cfg.prepend_bos else (),
            after_source=(source.eos(), Tag.SOURCE),
            start=(Tag.TARGET,),
            after_target=(target.eos(), Tag.TARGET),
            encoder_tags={language: source.index(f"[{language}]") for language in self.langs},
            decoder_tags={language: target.index(f"[{language}]") for language in self.langs},
        )
