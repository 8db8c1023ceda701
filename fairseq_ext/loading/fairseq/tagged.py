"""Loads fairseq checkpoints that have language tags: mBART, and M2M-100 with its relatives."""

import ast
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fairseq.data import Dictionary
from fairseq.data.multilingual.multilingual_utils import get_lang_tok

from fairseq_ext.errors import VocabularyError
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.fairseq.loader import FairseqLoader
from fairseq_ext.text.languages import match_direction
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


class _TaggedLoader(FairseqLoader):
    def spell(self, asked: Direction) -> Direction:
        return Direction(*match_direction(*asked.filled_from(self.pair), self.task.langs))


class MbartLoader(_TaggedLoader):
    """The target's tag starts and ends the translation."""

    def data_layout(self) -> TagLayout:
        source, target = self.dictionaries.values()
        return TagLayout(
            before_source=(source.bos(),) if self.flags.prepend_bos else (),
            after_source=(source.eos(), Tag.SOURCE),
            start=(Tag.TARGET,),
            after_target=(target.eos(), Tag.TARGET),
            encoder_tags={language: source.index(f"[{language}]") for language in self.task.langs},
            decoder_tags={language: target.index(f"[{language}]") for language in self.task.langs},
        )


class MultilingualLoader(_TaggedLoader):
    """The tags may be on either side."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._layouts: dict[str, TagLayout] = {}

    def data_layout(self) -> TagLayout:
        return self._layout(Tagging.of(vars(self.flags)))

    def layout(self, path: str, direction: Direction | None) -> Layout:
        if path not in self._layouts:
            self._layouts[path] = self._layout(self._tagging_of(path))
        return self._layouts[path]

    def hidden_tokens(self, layout: Layout, direction: Direction) -> set[int]:
        return set() if self.flags.keep_inference_langtok else super().hidden_tokens(layout, direction)

    def _tagging_of(self, path: str) -> Tagging:
        """The command's flags hold, as in fairseq, unless it has none or the models differ in theirs."""
        given = Tagging.of(vars(self.flags))
        saved = {name: Tagging.of(x.flags) for name, x in self.checkpoints.items() if "encoder_langtok" in x.flags}
        if saved.get(path, given) == given:
            return given
        if len({*saved.values()}) > 1 or not any(given) or path not in self.members:
            logger.info("%s keeps the tags that it was trained with: %s", path, saved[path])
            return saved[path]
        logger.warning("%s was trained with %s, unlike this command", path, saved[path])
        return given

    def _check(self, checkpoints: Sequence[Checkpoint]) -> None:
        dictionary, languages = self.task.target_dictionary, self.task.langs
        first_tag = dictionary.index(get_lang_tok(languages[0], self.flags.lang_tok_style))
        for checkpoint in checkpoints if first_tag >= dictionary.words_in_file else ():
            saved = checkpoint.flags.get("langs") or []
            saved = saved.split(",") if isinstance(saved, str) else list(saved)
            if any(name in saved and saved.index(name) != place for place, name in enumerate(languages)):
                raise VocabularyError(
                    f"the dictionaries differ in their language tags: {checkpoint.path} was trained with "
                    f"--langs {','.join(saved)}, and this command has {','.join(languages)}"
                )
        if any(checkpoint.flags.get("add_data_source_prefix_tags") for checkpoint in checkpoints):
            for each, tag in itertools.product(self.task.dicts.values(), DATA_SOURCE_TAGS):
                each.add_symbol(tag)
        super()._check(checkpoints)

    def _layout(self, tagging: Tagging) -> TagLayout:
        eos: Template = (self.task.target_dictionary.eos(),)
        encoder: Template = ()
        if tagging.encoder:
            encoder = (Tag.SOURCE if tagging.encoder.startswith("src") else Tag.TARGET,)
        decoder: Template = (Tag.TARGET,) if tagging.decoder else ()
        encoder_tags = self._tags(self.task.source_dictionary, tagging.encoder)
        decoder_tags = self._tags(self.task.target_dictionary, tagging.decoder)
        if tagging.replaces_ends:
            return TagLayout((), encoder or eos, decoder or eos, eos, encoder_tags, decoder_tags)
        return TagLayout(encoder, eos, eos + decoder, eos, encoder_tags, decoder_tags)

    def _tags(self, dictionary: Dictionary, spec: str | None) -> dict[str, int]:
        style = self.flags.lang_tok_style
        return {name: dictionary.index(get_lang_tok(name, style, spec or "main")) for name in self.task.langs}
