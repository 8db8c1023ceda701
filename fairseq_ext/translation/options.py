"""All that a `Translator` is told, from Python keywords or from the flags of `translate`."""

import argparse
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Optional

from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.errors import InputError
from fairseq_ext.flags import (
    LENGTH_FLAGS,
    add_flags,
    as_flags,
    check_range,
    flag,
    flag_name,
    from_keywords,
    is_given,
    names_in,
    refuse,
)
from fairseq_ext.judging.choosing import DEFAULT_COEFFICIENTS
from fairseq_ext.loading.models import ModelFlags
from fairseq_ext.loading.options import DeviceOptions, FileOptions, LoadOptions, read_overrides
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.prompts import PromptOptions

NO_PLACE_IN_TEXT = ("print_alignment", "constraints", "replace_unk", "results_path", "input")

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TextOptions:
    no_split: bool = flag(False, "the text has one sentence a line")
    early_stop: bool = flag(False, "stop a search as fairseq does, which can lose text")
    batch_size: Optional[int] = flag(None, "the most sentences in a batch", "--max-sentences")
    max_tokens: Optional[int] = flag(None, "the most source tokens in a batch")
    buffer_size: int = flag(0, "how many lines to read before translating; 0 chooses")
    seed: int = flag(1, "for sampling, dropout and --contrast-source-file")
    model_overrides: str = flag("{}", "a Python dictionary of settings that replace a fairseq checkpoint's")
    nbest: int = flag(1, "must be 1: Translator.candidates and fairseq-interactive give more")


@dataclass
class TextMethod(MethodOptions):
    """With the options for choosing among candidates, which need raw text."""

    candidates: int = flag(0, "choose by consensus among this many of each search; with several vocabularies, --beam")
    similarity_model: Optional[str] = flag(None, "a multilingual sentence encoder that helps to judge")
    risk_weight: float = flag(DEFAULT_COEFFICIENTS.risk, "what a candidate's risk counts for in that choice")
    similarity_weight: float = flag(DEFAULT_COEFFICIENTS.similarity, "what its similarity to the source counts for")
    score_weight: float = flag(DEFAULT_COEFFICIENTS.score, "what the models' score for it counts for")

    def check(self) -> None:
        super().check()
        for name in ("candidates", "risk_weight", "similarity_weight", "score_weight"):
            check_range(flag_name(name), getattr(self, name))

    def as_flags(self) -> list[str]:
        return [word for word in super().as_flags() if word != "--fast"]  # which is the default here


KINDS: tuple[Any, ...] = (TextOptions, FileOptions, PromptOptions, TextMethod, SearchOptions, DeviceOptions)
KEYWORDS = frozenset(item.name for kind in KINDS for item in fields(kind))
TEXT_ONLY = frozenset(item.name for item in fields(TextMethod)) - {item.name for item in fields(MethodOptions)}


@dataclass(frozen=True)
class TranslatorOptions:
    paths: Sequence[str]
    languages: Direction  # as the user wrote them; a bilingual checkpoint needs neither
    text: TextOptions
    method: TextMethod
    search: SearchOptions
    device: DeviceOptions
    models: ModelFlags

    @staticmethod
    def from_flags(flags: Sequence[str]) -> "TranslatorOptions":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.error = refuse  # type: ignore[method-assign]
        parser.add_argument("--path", required=True)
        parser.add_argument("-s", "--source-lang")
        parser.add_argument("-t", "--target-lang")
        for kind in KINDS:
            add_flags(parser, kind)
        parsed, others = parser.parse_known_args(flags)
        keywords = {name: getattr(parsed, name) for name in KEYWORDS}
        return TranslatorOptions.of(parsed.path, parsed.source_lang, parsed.target_lang, keywords, others)

    @staticmethod
    def of(
        path: PathLike | Sequence[PathLike],
        source_lang: str | None,
        target_lang: str | None,
        keywords: Mapping[str, Any],
        other_flags: Sequence[str] = (),
    ) -> "TranslatorOptions":
        """A keyword that is not ours is left to fairseq's parser, which refuses those that it does not know."""
        others = [*other_flags, *as_flags(**{name: x for name, x in keywords.items() if name not in KEYWORDS})]
        text, files, prompt, method, search, device = (from_keywords(kind, keywords) for kind in KINDS)
        for name in (*NO_PLACE_IN_TEXT, "nbest"):
            if name in names_in(others) or (name == "nbest" and text.nbest != 1):
                raise InputError(f"{flag_name(name)} has no place in one line of text: use fairseq-interactive")
        for name in ("batch_size", "max_tokens", "seed"):
            check_range(flag_name(name), getattr(text, name))
        if text.early_stop and search.no_early_stop:
            raise InputError("give only one of --early-stop and --no-early-stop")
        if not any(is_given(keywords.get(name)) for name in LENGTH_FLAGS):  # fairseq's fixed limit loses text
            method = replace(method, fit_max_len=True)
        method.check()
        method = replace(method, fast=not method.no_fast)
        if method.int8:
            device.check_int8()
        languages = Direction(source_lang or "", target_lang or "")
        return TranslatorOptions(
            _paths(path), languages, text, method, search, device, ModelFlags(files, prompt, others)
        )

    def load_options(self) -> LoadOptions:
        sentences = min(self.text.batch_size or math.inf, max(self.text.buffer_size, 0) or math.inf)
        return LoadOptions(
            dtype=self.device.dtype,
            follows_saved_bf16=self.device.follows_saved_bf16,
            int8=self.method.int8,
            prefers_int8=self.method.fast and self.device.suits_int8,
            most_hypotheses=sentences * self.search.beam,
            owns_weights=True,
            any_direction=self.method.any_direction,
            overrides=read_overrides(self.text.model_overrides),
        )


def _paths(given: PathLike | Sequence[PathLike]) -> list[str]:
    """Split as fairseq splits `--path`."""
    texts = map(str, given if isinstance(given, list | tuple) else [given])
    paths = [path for text in texts for path in text.split("|" if "://" in text else os.pathsep)]
    if not (paths and all(paths)):
        raise InputError("--path needs one or more models, and none may be empty")
    return paths
