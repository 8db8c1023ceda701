"""Loads bilingual fairseq checkpoints. The loaders of models with language tags extend this one."""

import argparse
import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq import checkpoint_utils, utils
from fairseq.data import encoders

from fairseq_ext.backends.base import Backend
from fairseq_ext.backends.fused import from_fairseq
from fairseq_ext.backends.general import GeneralBackend
from fairseq_ext.compat.guest import own_hydra
from fairseq_ext.data.digests import file_digest
from fairseq_ext.decoding.model import Model
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import Checkpoint, inspect_checkpoint
from fairseq_ext.loading.fairseq.architectures import check_architecture
from fairseq_ext.loading.fairseq.dictionaries import check_dictionaries
from fairseq_ext.loading.fairseq.quick_loading import map_when_loaded
from fairseq_ext.loading.fairseq.tokenizer import FairseqTokenizer
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.options import LoadOptions
from fairseq_ext.text.directions import check_direction
from fairseq_ext.text.layouts import Direction, Layout, TagLayout, framing_tokens


class Stages(NamedTuple):
    """fairseq's settings for raw text."""

    tokenizer: Any = None
    bpe: Any = None


class FairseqLoader(Loader):
    def __init__(
        self,
        task: Any,
        flags: Any,
        stages: Stages,
        checkpoints: Sequence[Checkpoint],
        members: Sequence[str],
        options: LoadOptions,
    ) -> None:
        """`task` has the dictionaries and builds the modules, and `flags` are its own."""
        super().__init__(members, options)
        self.task, self.flags, self.stages = task, flags, stages
        self.checkpoints = {checkpoint.path: checkpoint for checkpoint in checkpoints}
        self.pair = Direction(flags.source_lang or "", flags.target_lang or "")
        self.dictionaries = {"source": task.source_dictionary, "target": task.target_dictionary}
        self._check(checkpoints)
        self._tokenizers: dict[Direction | None, FairseqTokenizer] = {}

    def data_layout(self) -> TagLayout:
        """How the task's datasets frame a sentence."""
        return TagLayout.bilingual(self.task.target_dictionary.eos())

    def layout(self, path: str, direction: Direction | None) -> Layout:
        return self.data_layout()

    def tokenizer(self, direction: Direction | None) -> FairseqTokenizer:
        key = direction if self.stages.tokenizer else None  # only a word tokenizer knows of languages
        if key not in self._tokenizers:
            source, target = self.dictionaries.values()
            build = functools.partial(_build_stages, self.stages, key)
            self._tokenizers[key] = FairseqTokenizer(source, target, build, self.data_layout().encoder_tags.values())
        return self._tokenizers[key]

    def spell(self, asked: Direction) -> Direction:
        for path in () if self.options.any_direction else self.members:
            if path in self.checkpoints and (pair := self.checkpoints[path].pair):
                check_direction(path, asked.filled_from(self.pair), [pair])
        return self.pair

    def read(self, path: str, search: SearchOptions | None = None) -> Any:
        if self.members:
            map_when_loaded([path])
        return _read(path, self.task, dict(self.options.overrides), self._dropout(search))

    def backend(self, module: Any, name: str) -> Backend:
        obstacle = from_fairseq.obstacle(module)
        self._note_backend(name, obstacle)
        return self.general_backend(module) if obstacle else from_fairseq.fuse(module, self._packer())

    def general_backend(self, module: Any) -> GeneralBackend:
        return GeneralBackend(module, left_pad=utils.eval_bool(str(self.flags.left_pad_source)))

    def fingerprint(self, path: str) -> Callable[..., str]:
        return functools.partial(file_digest, [Path(path)])

    def files(self) -> list[Path]:
        subwords = (getattr(self.stages.bpe, name, None) for name in ("sentencepiece_model", "bpe_codes"))
        return [*map(Path, [*self.members, *filter(None, subwords)]), *Path(self.flags.data).glob("*dict*.txt")]

    def other_settings(self) -> dict[str, Any]:
        modules = getattr(self.flags, "retain_dropout_modules", None)
        return {**super().other_settings(), **({"retain_dropout_modules": modules} if modules else {})}

    def language_model(self, path: str, weight: float, like: Any, member: Model) -> Model:
        inspect_checkpoint(path)
        return self.adopt_language_model(_read(path, None, {"data": self.flags.data}).to(like), path, weight, member)

    def adopt_language_model(self, module: Any, path: str, weight: float, member: Model) -> Model:
        if module.decoder.dictionary.symbols != self.task.target_dictionary.symbols:
            raise InputError("the language model's dictionary, dict.txt in the data folder, is not the target one")
        module.eval()
        backend = self.general_backend(module)
        return replace(member, name=path, backend=backend, fingerprint=self.fingerprint(path), weight=weight)

    def hidden_tokens(self, layout: Layout, direction: Direction) -> set[int]:
        return framing_tokens(layout, direction) | framing_tokens(self.data_layout(), direction)

    def _check(self, checkpoints: Sequence[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            if checkpoint.hub:
                raise InputError(f"{checkpoint.path} is a hub model: it runs under --task ext_hub, with its like")
            if self.members:
                check_architecture(checkpoint)
        check_dictionaries(checkpoints, self.dictionaries, self.pair._asdict())

    def _dropout(self, search: SearchOptions | None) -> dict[str, Any]:
        modules = getattr(self.flags, "retain_dropout_modules", None)
        return {"retain_dropout": True, "retain_dropout_modules": modules} if search and search.retain_dropout else {}


def _read(path: str, task: Any, overrides: dict[str, Any], generation: dict[str, Any] | None = None) -> Any:
    """Without a task, the checkpoint brings its own."""
    with own_hydra():
        (module,), _ = checkpoint_utils.load_model_ensemble([path], overrides, task)
    module.prepare_for_inference_(argparse.Namespace(generation=argparse.Namespace(**generation or {})))
    return module


def _build_stages(stages: Stages, direction: Direction | None) -> list[Any]:
    tokenizer = copy.copy(stages.tokenizer)
    if direction and isinstance(tokenizer, argparse.Namespace):  # in fairseq's own commands it has their languages
        tokenizer.source_lang, tokenizer.target_lang = direction
    return [encoders.build_tokenizer(tokenizer), encoders.build_bpe(stages.bpe)]
