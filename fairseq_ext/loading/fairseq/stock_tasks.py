"""fairseq's translation tasks, as far as they read dictionaries and build models."""

import argparse
import contextlib
import os
from typing import Any

from fairseq.data.multilingual.multilingual_data_manager import MultilingualDatasetManager
from fairseq.tasks import TASK_REGISTRY, FairseqTask

from fairseq_ext.errors import InputError
from fairseq_ext.loading.fairseq.architectures import use_stock_architecture
from fairseq_ext.loading.fairseq.dictionaries import QuickDictionary
from fairseq_ext.loading.fairseq.quick_loading import WithoutRandomWeights
from fairseq_ext.loading.fairseq.saved_flags import MBART, MULTILINGUAL


class ReadsCheckpoints(FairseqTask):
    """Goes before a stock task among a class's bases."""

    skips_initialisation = True  # of weights that are about to be loaded

    @classmethod
    def load_dictionary(cls, filename: str) -> Any:
        return QuickDictionary.from_file(dictionary_file(filename))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Calling FairseqTask skips the stock --eval-bleu."""
        use_stock_architecture(cfg)
        with WithoutRandomWeights() if from_checkpoint and self.skips_initialisation else contextlib.nullcontext():
            return FairseqTask.build_model(self, cfg, from_checkpoint)


def stock_task(flags: argparse.Namespace) -> Any:
    """Straight from parsed flags: Hydra would only copy them."""
    if flags.task == MULTILINGUAL:
        check_multilingual_flags(flags)
    elif flags.task == MBART:
        check_mbart_flags(flags)
    stock = TASK_REGISTRY[flags.task]
    return type(stock.__name__, (ReadsCheckpoints, stock), {}).setup_task(flags)  # type: ignore[attr-defined]


def dictionary_file(filename: str) -> str:
    """One `dict.txt` serves the languages that have no file of their own."""
    shared = os.path.join(os.path.dirname(filename), "dict.txt")
    if os.path.exists(filename) or "://" in filename:
        return filename
    if os.path.basename(filename).startswith("dict.") and os.path.exists(shared):
        return shared
    raise InputError(f"the dictionary {filename} does not exist")


def check_multilingual_flags(flags: argparse.Namespace) -> None:
    if bool(flags.source_lang) != bool(flags.target_lang):
        raise InputError("give both --source-lang and --target-lang")
    if flags.lang_pairs is None:
        raise InputError("--lang-pairs is required: the pairs that the model was trained on")
    listed = argparse.Namespace(**{**vars(flags), "lang_pairs": flags.lang_pairs.split(",")})
    known = MultilingualDatasetManager.load_langs(listed)
    for language in filter(None, (flags.source_lang, flags.target_lang)):
        if language not in known:
            raise InputError(f"unknown language {language!r}: the model has {', '.join(known)}")


def check_mbart_flags(flags: Any) -> None:
    if not flags.langs:
        raise InputError("mBART needs --langs: the languages of its pretraining, in that order")
    for language in (flags.source_lang, flags.target_lang):
        if language not in flags.langs.split(","):
            raise InputError(f"unknown language {language!r}: --langs has {flags.langs.replace(',', ', ')}")
