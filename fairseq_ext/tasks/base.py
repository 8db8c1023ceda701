"""All that the `ext_` tasks add to the stock tasks that they extend."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.tasks import FairseqTask

from fairseq_ext.backends.base import Backend
from fairseq_ext.backends.fused import from_fairseq
from fairseq_ext.backends.general import GeneralBackend
from fairseq_ext.backends.process import tune_for_decoding
from fairseq_ext.compat.checkpoints import (
    STATE_KEY,
    STATE_VERSION,
    Checkpoint,
    fingerprint,
    inspect_checkpoint,
)
from fairseq_ext.decoding.decoder import Decoder, assemble_cast, wrong_languages
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.search import SpecialTokens
from fairseq_ext.decoding.sources import SourcePool
from fairseq_ext.decoding.views import Model
from fairseq_ext.decoding.workers import Workers, worker_count
from fairseq_ext.errors import InputError, print_without_traceback
from fairseq_ext.tasks.alignment import AttentionAligner
from fairseq_ext.tasks.command import Command, check_generation_flags
from fairseq_ext.tasks.dictionaries import check_dictionaries
from fairseq_ext.tasks.generator import BatchReader, Generator
from fairseq_ext.tasks.lookahead import LookAhead
from fairseq_ext.tasks.validation import Validation
from fairseq_ext.text.layouts import Direction, Layout, TagLayout, Tokens
from fairseq_ext.text.lines import read_lines

logger = logging.getLogger(__name__)


class ExtTask(FairseqTask):
    """Goes before a stock task among a class's bases. That class says how its sentences are framed."""

    def data_layout(self) -> TagLayout:
        """How the task's datasets frame a sentence."""
        raise NotImplementedError

    def model_layout(self, model: Any, checkpoint: Checkpoint | None) -> Layout:
        return self.data_layout()

    def direction(self) -> Direction | None:
        """None if it differs between sentences."""
        return Direction(self.cfg.source_lang, self.cfg.target_lang)

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        print_without_traceback()
        gen_parser_from_dataclass(parser, getattr(cls, "__dataclass")())

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> "ExtTask":
        method, command = MethodOptions.of(cfg), Command.around(cfg)
        method.member_weights(len(command.paths) or 1)
        task = super().setup_task(cls.stock_config(cfg), **kwargs)
        task.cfg = cfg
        task._extend(method, command)
        return task

    @classmethod
    def stock_config(cls, cfg: Any) -> Any:
        return cfg

    def _extend(self, method: MethodOptions, command: Command) -> None:
        """Check all that can be checked before a model is loaded."""
        self.method, self.command = method, command
        # Taken now: fairseq-generate adds words to the target dictionary as it runs.
        self.vocabulary_size = len(self.target_dictionary)
        self.dictionaries = {"source": self.source_dictionary, "target": self.target_dictionary}
        self.fingerprints = {side: fingerprint(words.symbols) for side, words in self.dictionaries.items()}
        self.validation = Validation(self.cfg, self.target_dictionary) if self.cfg.eval_bleu else None
        self._validator: Generator | None = None
        self.check_contrast_languages()
        paths = [*([] if command.sharded_checkpoints else command.paths), method.amateur_checkpoint()]
        self.checkpoints = {path: inspect_checkpoint(path, command.overrides) for path in paths if path}
        self.check_checkpoints(list(self.checkpoints.values()))
        self.pool = self._source_pool(method.contrast_source_file)

    def check_contrast_languages(self) -> None:
        if direction := self.direction():
            wrong_languages(self.method, self.data_layout(), direction)

    def check_checkpoints(self, checkpoints: Sequence[Checkpoint]) -> None:
        check_dictionaries(checkpoints, self.dictionaries, (self.direction() or Direction("", ""))._asdict())

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            STATE_KEY: {"version": STATE_VERSION, "dictionaries": self.fingerprints},
        }

    def filter_indices_by_size(self, indices: np.ndarray, dataset: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        # fairseq-generate 0.12.2 accepts --num-shards and then translates everything.
        if self.command.shards > 1:
            indices = indices[indices % self.command.shards == self.command.shard]
            if not len(indices):
                raise InputError(f"shard {self.command.shard} is empty: there are more shards than sentences")
        return super().filter_indices_by_size(indices, dataset, *args, **kwargs)

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        epochs = super().get_batch_iterator(dataset, *args, **kwargs)
        return LookAhead(epochs) if self.command.paths and self.datasets else epochs

    def build_generator(
        self,
        models: Sequence[Any],
        args: Any,
        seq_gen_cls: Any = None,
        extra_gen_cls_kwargs: dict[str, Any] | None = None,
        prefix_allowed_tokens_fn: Any = None,
    ) -> Generator:
        if seq_gen_cls is not None:
            raise InputError("the ext_ tasks run their own generator: use the stock task for another")
        check_generation_flags(args, has_dataset=bool(self.datasets) or not self.command.paths)
        if self.command.shards > 1 and not self.datasets:
            raise InputError("--num-shards needs a dataset: use fairseq-generate")
        score_reference = getattr(args, "score_reference", False)
        # fairseq's own reading of its flags, which ends by calling the class that it is given.
        search = {} if score_reference else FairseqTask.build_generator(
            self, models, args, lambda *_, **options: options, None, prefix_allowed_tokens_fn
        )  # fmt: skip
        strategy = search.pop("search_strategy", None)
        options = SearchOptions(**search)
        options = replace(options, beam_size=min(options.beam_size, self.vocabulary_size - 1))

        paths = self.command.paths if len(self.command.paths) == len(models) else [""] * len(models)
        members = [self._wrap(model, path) for model, path in zip(models, paths, strict=True)]
        amateur_path = self.method.amateur_checkpoint()
        amateur = self._wrap(self._load(amateur_path, models[0], self), amateur_path) if amateur_path else None
        language_model = (
            None
            if score_reference
            else self._language_model(args, extra_gen_cls_kwargs or {}, models[0], members[0].layout)
        )
        cast = assemble_cast(members, self.method, amateur, language_model)

        words = self.target_dictionary
        reader = BatchReader(self.data_layout(), self.direction(), words.pad())
        special = SpecialTokens(words.pad(), words.unk())
        decoder = Decoder(cast, self.method, options, special, self.vocabulary_size, self.pool, strategy)
        if reader.direction:
            decoder.prepare(reader.direction)
        # Random draws stay in one process, where the seed governs them.
        random = getattr(args, "sampling", False) or getattr(args, "retain_dropout", False)
        count = worker_count(self.method.cpu_workers, models) if self.command.paths and not random else 1
        if self.command.paths:
            tune_for_decoding()
        return Generator(
            Workers(decoder, count),
            reader,
            symbols_to_strip=self.symbols_to_strip(decoder.layout),
            score_reference=score_reference,
            align=self._aligner(models, members, getattr(args, "print_alignment", None)),
        )

    def symbols_to_strip(self, layout: Layout) -> set[int]:
        symbols = {self.target_dictionary.eos()}
        if direction := self.direction():
            for each in (self.data_layout(), layout):
                symbols.update(each.closing(direction), each.frame((), direction).start[1:])
        return symbols

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        if not isinstance(generator, Generator):
            return super().inference_step(generator, models, sample, prefix_tokens, constraints)
        return generator.generate(models, sample, prefix_tokens, constraints)

    def backend(self, model: Any, name: str) -> Backend:
        obstacle = from_fairseq.obstacle(model)
        logger.info("%s runs on the %s", name, f"general backend: {obstacle}" if obstacle else "fused backend")
        return self._general_backend(model) if obstacle else from_fairseq.fuse(model)

    def _general_backend(self, model: Any) -> GeneralBackend:
        return GeneralBackend(model, left_pad=utils.eval_bool(self.cfg.left_pad_source))

    def _wrap(self, model: Any, path: str) -> Model:
        if self.command.bf16:
            model.to(torch.bfloat16)
        model.eval()
        name = path or "the model"
        return Model(name, self.backend(model, name), self.model_layout(model, self.checkpoints.get(path)))

    def _load(self, path: str, like: Any, task: Any, **overrides: Any) -> Any:
        (model,), _ = checkpoint_utils.load_model_ensemble([path], {**self.command.overrides, **overrides}, task)
        model.to(next(like.parameters())).make_generation_fast_()
        return model

    def _language_model(self, args: Any, extras: dict[str, Any], like: Any, layout: Layout) -> Model | None:
        model, path = extras.get("lm_model"), getattr(args, "lm_path", None)
        if model is None and path:  # fairseq-interactive accepts --lm-path and does not load it
            inspect_checkpoint(path)
            model = self._load(path, like, None, data=self.cfg.data)
        if model is None:
            return None
        if model.decoder.dictionary.symbols != self.target_dictionary.symbols:
            raise InputError("the language model's dictionary, dict.txt in the data folder, is not the target one")
        weight = extras.get("lm_weight", getattr(args, "lm_weight", 1.0))
        return Model(path or "the language model", self._general_backend(model.eval()), layout, weight)

    def _aligner(self, models: Sequence[Any], members: Sequence[Model], kind: Any) -> AttentionAligner | None:
        if not kind:
            return None
        weights = self.method.member_weights(len(members))
        general = [
            replace(member, backend=self._general_backend(model), weight=weight)
            for member, model, weight in zip(members, models, weights, strict=True)
        ]
        return AttentionAligner(general, soft=kind == "soft", pad=self.target_dictionary.pad())

    def _source_pool(self, path: str | None) -> SourcePool:
        pool = SourcePool(
            self._encode_file(path) if path else (), seed=self.command.seed, filler=self.source_dictionary.unk()
        )
        if path and not pool.sentences:
            raise InputError(f"--contrast-source-file {path} has no sentences")
        return pool

    def _encode_file(self, path: str) -> Iterator[Tokens]:
        stages = [self.build_tokenizer(self.command.tokenizer), self.build_bpe(self.command.bpe)]
        for line in read_lines(path):
            for stage in filter(None, stages):
                line = stage.encode(line)
            yield tuple(self.source_dictionary.encode_line(line, add_if_not_exist=False, append_eos=False).tolist())

    # The three below skip the stock task's --eval-bleu, which only the bilingual one has.

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        return FairseqTask.build_model(self, cfg, from_checkpoint)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        loss, sample_size, log = FairseqTask.valid_step(self, sample, model, criterion)
        if self.validation:
            if self._validator is None:
                bare_model = getattr(model, "module", model)
                self._validator = self.build_generator([bare_model], self.validation.generation_flags)
            log.update(self.validation.statistics(self._validator, sample))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Any, criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        if self.validation:
            self.validation.reduce(logging_outputs)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        self._validator = None  # the fused backend holds a copy of the weights, which is about to go stale
        return super().train_step(*args, **kwargs)
