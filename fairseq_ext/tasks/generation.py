"""What an `ext_` task does for fairseq's decoding commands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fairseq_ext.backends.process import keep_freed_memory
from fairseq_ext.decoding.batch import Runner
from fairseq_ext.decoding.decoder import Decoder, build_decoder
from fairseq_ext.decoding.model import Model, ModelSet
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.recording import Recorder, open_store
from fairseq_ext.decoding.repair import Repairer
from fairseq_ext.decoding.workers import Workers, worker_count
from fairseq_ext.errors import InputError
from fairseq_ext.flags import from_config
from fairseq_ext.gc_threshold import collect_seldom
from fairseq_ext.loading.fairseq.parsing import changed_flags, check_generation_flags
from fairseq_ext.loading.fairseq.quick_loading import map_when_loaded
from fairseq_ext.loading.fairseq.strategies import stock_strategy
from fairseq_ext.loading.loader import UNNAMED
from fairseq_ext.tasks.alignment import AttentionAligner
from fairseq_ext.tasks.generator import Generator
from fairseq_ext.tasks.lookahead import LookAhead
from fairseq_ext.tasks.set_up import TaskSetUp
from fairseq_ext.tasks.split_digests import describe_split
from fairseq_ext.text.layouts import leading_tags
from fairseq_ext.training.samples import BatchReader


class GeneratingTask(TaskSetUp):
    _lines_read = _buffer_start = 0  # by fairseq-interactive
    _skipped: Sequence[int] = ()  # the sentences that are too long to decode

    def _begin(self, *parts: Any) -> None:
        super()._begin(*parts)
        command = self.command
        map_when_loaded(command.paths if command.only_decodes else ())
        if command.only_decodes:
            collect_seldom()
        # With the draws left out, a seed would give other samples than in fairseq.
        is_repeatable = command.only_decodes and not from_config(SearchOptions, command.root.generation).is_random
        self.skips_initialisation = is_repeatable

    def get_interactive_tokens_and_lengths(self, lines: Sequence[str], encode_fn: Any) -> Any:
        self._buffer_start, self._lines_read = self._lines_read, self._lines_read + len(lines)
        return super().get_interactive_tokens_and_lengths(lines, encode_fn)

    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        # fairseq-generate 0.12.2 accepts --num-shards and then translates everything.
        if self.command.shards > 1:
            indices = indices[indices % self.command.shards == self.command.shard]
            if not len(indices):
                raise InputError(f"shard {self.command.shard} is empty: there are more shards than sentences")
        refuses = self.command.paths and not ignore_invalid_inputs
        if refuses and (too_long := list(dataset.filter_indices_by_size(indices, max_positions)[1])):
            first = min(too_long)
            raise InputError(
                f"line {self._buffer_start + first + 1} has {dataset.num_tokens(first):,} tokens, more than the model "
                "takes: fairseq-ext translate splits such lines, and --skip-invalid-size-inputs-valid-test skips them"
            )
        kept = super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)
        if self.method.save_soft_targets:
            self._skipped = np.setdiff1d(indices, kept).tolist()
        return kept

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
        self._check_generation(args)
        command, direction = self.command, self.direction()
        score_reference = getattr(args, "score_reference", False)
        decoder = self._decoder(models, args, extra_gen_cls_kwargs or {}, prefix_allowed_tokens_fn)
        hidden = {self.target_dictionary.eos()}
        if direction:
            decoder.prepare(direction)
            hidden |= self.loader.hidden_tokens(decoder.layout, direction)
            if score_reference:  # fairseq prints a reference with its tag
                hidden -= set(leading_tags(decoder.layout, direction))
        if command.only_decodes:
            keep_freed_memory()
        workers = Workers(decoder, worker_count(decoder) if command.paths else 1)
        is_selective = decoder.method.contrast_when == "flagged"
        selective = Repairer(workers, decoder, workers.count) if is_selective else None
        return Generator(
            self._recorded(selective or workers, decoder, args),
            self.batch_reader(),
            symbols_to_strip=hidden,
            score_reference=score_reference,
            blank=None if self.datasets else self.target_dictionary.eos(),
            align=self._aligner(models, decoder, getattr(args, "print_alignment", None)),
            summary=selective.summary if selective else None,
            works_ahead=lambda: command.only_decodes and workers.are_running,
        )

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        if not isinstance(generator, Generator):
            return super().inference_step(generator, models, sample, prefix_tokens, constraints)
        return generator.generate(models, sample, prefix_tokens, constraints)

    def batch_reader(self) -> BatchReader:
        return BatchReader(self.data_layout(), self.direction(), self.target_dictionary.pad())

    def _check_generation(self, flags: Any) -> None:
        check_generation_flags(flags, has_dataset=bool(self.datasets) or not self.command.paths)
        self.loader.check_search(from_config(SearchOptions, flags))
        if self.command.shards > 1 and not self.datasets:
            raise InputError("--num-shards needs a dataset: use fairseq-generate")
        if self.method.save_soft_targets and not self.datasets:
            raise InputError("--save-soft-targets needs fairseq-generate or fairseq-ext translate")
        if self.method.save_soft_targets and getattr(flags, "nbest", 1) > 1:
            raise InputError("--save-soft-targets keeps one translation of each sentence, so --nbest must be 1")
        if self.method.contrast_when == "flagged" and getattr(flags, "score_reference", False):
            raise InputError("--contrast-when flagged needs a search, and --score-reference makes none")

    def _decoder(self, modules: Sequence[Any], flags: Any, extras: dict[str, Any], allowed_tokens: Any) -> Decoder:
        command, search = self.command, from_config(SearchOptions, flags)
        method = MethodOptions() if command.teachers else self.method  # the flags then describe the teacher
        paths = command.paths if len(command.paths) == len(modules) else [UNNAMED] * len(modules)
        members = list(map(self._adopt, modules, paths))
        like, amateur = next(modules[0].parameters()), method.amateur_path()
        amateurs = [self._adopt(self.loader.read(amateur).to(like), amateur)] if amateur else []
        if getattr(flags, "score_reference", False):
            search = SearchOptions(retain_dropout=search.retain_dropout)
            return build_decoder(ModelSet(members, amateurs), method, search, seed=command.seed)
        fused, weight = [], extras.get("lm_weight", getattr(flags, "lm_weight", 1.0))
        if extras.get("lm_model") is not None:
            name = search.lm_path or "the language model"
            fused.append(self.loader.adopt_language_model(extras["lm_model"], name, weight, members[0]))
        elif search.lm_path:  # fairseq-interactive accepts --lm-path and does not load it
            fused.append(self.loader.language_model(search.lm_path, weight, like, members[0]))
        # A program of the user's expects every hypothesis, and a repair looks through them.
        needs_beam = not command.only_decodes or method.contrast_when == "flagged"
        return build_decoder(
            ModelSet(members, amateurs, fused),
            method,
            search,
            seed=command.seed,
            nbest=None if needs_beam else max(flags.nbest, 1),
            strategy=stock_strategy(search, self.vocabulary, getattr(flags, "constraints", None), allowed_tokens),
        )

    def _adopt(self, module: Any, path: str) -> Model:
        if self.loader.options.dtype == torch.bfloat16:  # fairseq itself casts only to fp16
            module.to(torch.bfloat16)
        return self.loader.adopt(module, path, self.direction())

    def _recorded(self, runner: Runner, decoder: Decoder, flags: Any) -> Runner:
        folder, direction = self.method.save_soft_targets, self.direction()
        if not (folder and direction):
            return runner
        generation, dataset = changed_flags(flags), self.datasets[self.command.split]
        sides = ("source", "target") if {"score_reference", "prefix_size"} & {*generation} else ("source",)
        described = describe_split(dataset, self.cfg.data, self.command.split, direction, sides, folder)
        settings = {**generation, **self.loader.other_settings(), **described}
        recorder = Recorder(runner, open_store(decoder, direction, settings, len(dataset)))
        recorder.skip(self._skipped)
        return recorder

    def _aligner(self, modules: Sequence[Any], decoder: Decoder, kind: Any) -> AttentionAligner | None:
        if not kind:
            return None
        weights = self.method.member_weights(len(modules))
        general = [
            replace(member, backend=self.loader.general_backend(module), weight=weight)
            for member, module, weight in zip(decoder.loaded.members, modules, weights, strict=True)
        ]
        return AttentionAligner(general, soft=kind == "soft", pad=self.target_dictionary.pad())
