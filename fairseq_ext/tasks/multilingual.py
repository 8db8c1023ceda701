"""`ext_translation_multi_simple_epoch`: M2M-100-style models, with the language tag on either side."""

import ast
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fairseq.data import Dictionary
from fairseq.data.multilingual.multilingual_data_manager import MultilingualDatasetManager
from fairseq.data.multilingual.multilingual_utils import get_lang_tok
from fairseq.tasks import register_task
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from fairseq_ext.decoding.decoder import wrong_languages
from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.tasks.multilingual_config import ExtMultilingualConfig, stock_arguments
from fairseq_ext.text.layouts import Direction, Layout, Tag, TagLayout, Template

logger = logging.getLogger(__name__)

DATA_SOURCE_TAGS = ("<MINED_DATA>", "<MMT_BT_DATA>", "<SMT_BT_DATA>")  # NLLB's fairseq adds them, for training only


class Tagging(NamedTuple):
    """Where the tags go, in fairseq's terms: `encoder` is src or tgt, and `decoder` is tgt."""

    encoder: str | None
    decoder: str | None
    replaces_ends: bool

    @staticmethod
    def of(flags: Mapping[str, Any]) -> "Tagging":
        specs = flags.get("langtoks") or {}
        specs = ast.literal_eval(specs) if isinstance(specs, str) else specs
        encoder, decoder = specs.get("main") or (
            flags.get("encoder_langtok"),
            "tgt" if flags.get("decoder_langtok") else None,
        )
        return Tagging(encoder, decoder, bool(flags.get("lang_tok_replacing_bos_eos")))

    def __str__(self) -> str:
        flags = [f"--encoder-langtok {self.encoder}", "--decoder-langtok", "--lang-tok-replacing-bos-eos"]
        return " ".join(flag for flag, on in zip(flags, self, strict=True) if on) or "no language tags"


@register_task("ext_translation_multi_simple_epoch", dataclass=ExtMultilingualConfig)
class ExtMultilingualTask(ExtTask, TranslationMultiSimpleEpochTask):
    @classmethod
    def stock_config(cls, cfg: Any) -> Any:
        args = stock_arguments(cfg)
        if bool(args.source_lang) != bool(args.target_lang):
            raise InputError("give both --source-lang and --target-lang")
        if args.lang_pairs is None:
            raise InputError("--lang-pairs is required: the pairs that the model was trained on")
        known = MultilingualDatasetManager.load_langs(
            type(args)(**{**vars(args), "lang_pairs": args.lang_pairs.split(",")})
        )
        for language in filter(None, (args.source_lang, args.target_lang)):
            if language not in known:
                raise InputError(f"unknown language {language!r}: the model has {', '.join(known)}")
        return args

    def stock_record(self) -> Any:
        args = stock_arguments(self.cfg)
        args.add_data_source_prefix_tags = DATA_SOURCE_TAGS[0] in self.target_dictionary
        args.task = args._name = "translation_multi_simple_epoch"
        return args

    def direction(self) -> Direction | None:
        if self.training and self.command.paths:
            raise InputError("give --source-lang and --target-lang")
        return None if self.training else super().direction()

    def data_layout(self) -> TagLayout:
        return self._layout(Tagging.of(vars(self.args)))

    def model_layout(self, model: Any, checkpoint: Checkpoint | None) -> Layout:
        """The command's flags hold, as in fairseq, unless it has none or the models differ in theirs."""
        recorded = _recorded_tagging(checkpoint) if checkpoint else None
        differ = len({_recorded_tagging(each) for each in self.checkpoints.values()} - {None}) > 1
        if recorded and checkpoint and recorded != Tagging.of(vars(self.args)):
            if differ or not any(Tagging.of(vars(self.args))) or checkpoint.path not in self.command.paths:
                logger.info("%s keeps the tags that it was trained with: %s", checkpoint.path, recorded)
                return self._layout(recorded)
            logger.warning("%s was trained with %s, unlike this command", checkpoint.path, recorded)
        return self.data_layout()

    def check_contrast_languages(self) -> None:
        layout = self.data_layout()
        for pair in self.lang_pairs:
            # In training, only what the tags tell is known of a sentence's direction.
            framed = layout.frame((), Direction(*pair.split("-")))
            wrong_languages(self.method, layout, self.direction() or layout.direction_of(framed))

    def check_checkpoints(self, checkpoints: Sequence[Checkpoint]) -> None:
        words = self.target_dictionary
        appended = words.index(get_lang_tok(self.langs[0], self.args.lang_tok_style)) >= words.words_in_file
        for checkpoint in checkpoints if appended else ():
            recorded = checkpoint.flags.get("langs") or []
            recorded = recorded.split(",") if isinstance(recorded, str) else list(recorded)
            if any(name in recorded and recorded.index(name) != place for place, name in enumerate(self.langs)):
                raise InputError(
                    f"the dictionaries differ in their language tags: {checkpoint.path} was trained with "
                    f"--langs {','.join(recorded)}, and this command has {','.join(self.langs)}"
                )
        if any(checkpoint.flags.get("add_data_source_prefix_tags") for checkpoint in checkpoints):
            for dictionary, tag in itertools.product(self.dicts.values(), DATA_SOURCE_TAGS):
                dictionary.add_symbol(tag)
        super().check_checkpoints(checkpoints)

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        if not self.has_sharded_data(split):
            self.datasets.pop(split, None)  # the stock task fails on a split that it has loaded already
        super().load_parallel(split, *args, **kwargs)

    def symbols_to_strip(self, layout: Layout) -> set[int]:
        if self.args.keep_inference_langtok:
            return {self.target_dictionary.eos()}
        return super().symbols_to_strip(layout)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Any:
        dataset = super().build_dataset_for_inference(src_tokens, src_lengths)
        getattr(dataset, "dataset", dataset).constraints = constraints  # the stock task refuses them
        return dataset

    def _layout(self, tagging: Tagging) -> TagLayout:
        eos: Template = (self.target_dictionary.eos(),)
        encoder: Template = ()
        if tagging.encoder:
            encoder = (Tag.SOURCE if tagging.encoder.startswith("src") else Tag.TARGET,)
        decoder: Template = (Tag.TARGET,) if tagging.decoder else ()
        encoder_tags = self._tags(self.source_dictionary, tagging.encoder)
        decoder_tags = self._tags(self.target_dictionary, tagging.decoder)
        if tagging.replaces_ends:
            return TagLayout((), encoder or eos, decoder or eos, eos, encoder_tags, decoder_tags)
        return TagLayout(encoder, eos, eos + decoder, eos, encoder_tags, decoder_tags)

    def _tags(self, dictionary: Dictionary, spec: str | None) -> dict[str, int]:
        style = self.args.lang_tok_style
        return {name: dictionary.index(get_lang_tok(name, style, spec or "main")) for name in self.langs}


def _recorded_tagging(checkpoint: Checkpoint) -> Tagging | None:
    return Tagging.of(checkpoint.flags) if "encoder_langtok" in checkpoint.flags else None
