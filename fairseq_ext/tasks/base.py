"""All that the `ext_` tasks add to the stock tasks that they extend."""

import argparse
import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.tasks import FairseqTask

from fairseq_ext.backends.base import Backend
from fairseq_ext.backends.fused import from_fairseq
from fairseq_ext.backends.fused.packing import Packer
from fairseq_ext.backends.general import GeneralBackend
from fairseq_ext.backends.process import keep_freed_memory, multiply_with_onednn
from fairseq_ext.decoding.decoder import wrong_languages
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.search import SpecialTokens
from fairseq_ext.decoding.sources import SourcePool
from fairseq_ext.errors import InputError, print_without_traceback
from fairseq_ext.gc_threshold import collect_seldom
from fairseq_ext.judging.language_id import check_libraries
from fairseq_ext.loading.checkpoints import STATE_KEY, STATE_VERSION, Checkpoint, inspect_checkpoint
from fairseq_ext.loading.fairseq.dictionaries import QuickDictionary, check_dictionaries
from fairseq_ext.loading.fairseq.quick_loading import WithoutRandomWeights, map_when_loaded
from fairseq_ext.models import inherited
from fairseq_ext.models.architectures import check_architecture, unwrapped, use_stock_architecture
from fairseq_ext.tasks.assembly import assemble_generator
from fairseq_ext.tasks.command import Command, check_generation_flags, is_random
from fairseq_ext.tasks.generator import Generator
from fairseq_ext.tasks.lookahead import LookAhead
from fairseq_ext.tasks.validation import Validation
from fairseq_ext.text.codec import Codec
from fairseq_ext.text.layouts import Direction, Layout, TagLayout, Tokens, leading_tags
from fairseq_ext.text.lines import read_lines
from fairseq_ext.text.vocabularies import fingerprint
from fairseq_ext.training.pair_dataset import PairDataset
from fairseq_ext.training.stored_pairs import StoredPairs

logger = logging.getLogger(__name__)

LENGTH_RATIO = 2.0
DECODING_PROGRAMS = ("fairseq-generate", "fairseq-interactive")


class ExtTask(FairseqTask):
    """Goes before a stock task among a class's bases."""

    # Set by the distillation criterion.
    stores: Sequence[StoredPairs] = ()
    parallel_copies = 0

    names_directions = False  # a batch tells the model each sentence's direction, where tags do not
    is_prompted = False  # its models are language models
    owns_models = False
    numbers_its_input = False  # the caller gives sentences their numbers, as a dataset would
    lines_read = buffer_start = 0  # by fairseq-interactive
    skipped: Sequence[int] = ()  # the sentences that are too long to decode

    # What a task says of its sentences and models.

    def data_layout(self) -> TagLayout:
        """How the task's datasets frame a sentence."""
        raise NotImplementedError

    def model_layout(self, model: Any, checkpoint: Checkpoint | None) -> Layout:
        return self.data_layout()

    def direction(self) -> Direction | None:
        """None if it differs between sentences."""
        return Direction(self.cfg.source_lang, self.cfg.target_lang)

    def taught_directions(self) -> Sequence[Direction]:
        """What a store may teach. Empty if the tags decide."""
        return list(filter(None, [self.direction()]))

    def continuation(self) -> Callable[[Tokens], Tokens]:
        """Turns a bare text's tokens into those that the model would write for it."""
        return tuple

    def stock_record(self) -> Any:
        """The stock task's config, if it can run the models that this one trains."""
        return None

    def special_tokens(self) -> SpecialTokens:
        return SpecialTokens(self.target_dictionary.pad(), self.target_dictionary.unk())

    def length_ratio(self) -> float:
        """How many tokens a translation may need for each of its source."""
        return LENGTH_RATIO

    def filler(self) -> int:
        """The token that stand-in sources are made of."""
        return self.source_dictionary.unk()

    def symbols_to_strip(self, layout: Layout) -> set[int]:
        symbols = {self.target_dictionary.eos()}
        if direction := self.direction():
            for each in (self.data_layout(), layout):
                symbols.update(each.closing(direction), leading_tags(each, direction))
        return symbols

    def backend(self, model: Any, name: str) -> Backend:
        obstacle = from_fairseq.obstacle(model)
        self.note_backend(name, obstacle)
        return self.general_backend(model) if obstacle else from_fairseq.fuse(model, self.packer())

    def general_backend(self, model: Any) -> GeneralBackend:
        return GeneralBackend(model, left_pad=utils.eval_bool(self.cfg.left_pad_source))

    def packer(self, *, shared_weights: bool = False) -> Packer:
        aligns = self.command.paths and self.command.root.generation.print_alignment  # with the models' own modules
        consume = self.owns_models and not (aligns or shared_weights)
        return Packer(int8=self.method.int8, consume=consume, rows=self.command.most_hypotheses)

    def note_backend(self, name: str, obstacle: str | None) -> None:
        if obstacle and self.method.int8:
            raise InputError(f"--int8 needs the fused backend, and {name} cannot run on it: {obstacle}")
        logger.info("%s runs on the %s", name, f"general backend: {obstacle}" if obstacle else "fused backend")

    def find_checkpoint(self, path: str) -> str:
        return path

    @functools.cached_property
    def codec(self) -> Codec:
        words = self.source_dictionary
        controls = [words.bos(), words.pad(), words.eos(), *self.data_layout().encoder_tags.values()]
        stages = [self.build_tokenizer(self.command.tokenizer), self.build_bpe(self.command.bpe)]
        return Codec(words, self.target_dictionary, stages, controls)

    # Setting up.

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        print_without_traceback()
        gen_parser_from_dataclass(parser, getattr(cls, "__dataclass")())

    @classmethod
    def dictionary_file(cls, filename: str) -> str:
        """One `dict.txt` serves the languages that have no file of their own."""
        shared = os.path.join(os.path.dirname(filename), "dict.txt")
        for_language = os.path.basename(filename).startswith("dict.")
        if os.path.exists(filename) or "://" in filename:
            return filename
        if for_language and os.path.exists(shared):
            return shared
        raise InputError(f"the dictionary {filename} does not exist")

    @classmethod
    def load_dictionary(cls, filename: str) -> Any:
        return QuickDictionary.from_file(cls.dictionary_file(filename))

    @classmethod
    def stock_config(cls, cfg: Any) -> Any:
        if not (cfg.source_lang and cfg.target_lang) and not any(
            name.count(".") > 2 for name in os.listdir(utils.split_paths(cfg.data)[0])
        ):
            raise InputError("give --source-lang and --target-lang")
        return cfg

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> "ExtTask":
        method, command = MethodOptions.of(cfg), Command.around(cfg)
        method.member_weights(len(command.paths or command.teachers) or 1)
        if method.save_soft_targets and not command.paths:
            raise InputError("--save-soft-targets is for decoding: to train on a store, give --soft-targets")
        task = super().setup_task(cls.stock_config(cfg), **kwargs)
        task.cfg, task.method, task.command = cfg, method, command
        map_when_loaded(())  # whatever an earlier task asked for
        if command.paths and os.path.basename(sys.argv[0]) in DECODING_PROGRAMS:
            collect_seldom()
            task.own_models()
        if method.int8:
            command.check_int8()
        task.check_before_loading()
        if not command.paths:
            command.record("task", task.stock_record())
        if command.on_cpu and not command.paths:
            keep_freed_memory()
            multiply_with_onednn()
        return task

    def own_models(self) -> None:
        """Hears, just before they are loaded, that nothing but the generator will use the models."""
        self.owns_models = True
        map_when_loaded(self.command.paths)

    def check_before_loading(self) -> None:
        """Read and check all that needs no model, so that a mistake costs no time."""
        method, command = self.method, self.command
        self.validation = Validation(self.cfg, self.target_dictionary) if self.cfg.eval_bleu else None
        self._validator: Generator | None = None
        self.check_contrast_languages()
        if method.contrast_when == "flagged":
            check_libraries()
        self.amateur_path = self.find_checkpoint(path) if (path := method.amateur_checkpoint()) else None
        self.teacher_paths = [self.find_checkpoint(path) for path in command.teachers]
        paths = [*([] if command.sharded_checkpoints else command.paths), *self.teacher_paths, self.amateur_path]
        self.checkpoints = {path: inspect_checkpoint(path, command.overrides) for path in paths if path}
        self.dictionaries = {"source": self.source_dictionary, "target": self.target_dictionary}
        start = [inspect_checkpoint(command.start)] if command.start and not command.sharded_checkpoints else []
        self.check_checkpoints([*self.checkpoints.values(), *start])
        # Taken now: fairseq-generate adds words to the target dictionary as it runs.
        self.vocabulary_size = len(self.target_dictionary)
        self.fingerprints = {side: fingerprint(words.symbols) for side, words in self.dictionaries.items()}
        for path in () if method.any_direction else command.paths:
            if path in self.checkpoints:
                self.check_direction(self.checkpoints[path])
        self.pool = self._source_pool(method.contrast_source_file)
        idle = [] if command.paths or command.teachers or self.validation else method.as_flags()
        if idle:
            logger.warning("%s has no effect on training without --eval-bleu or --teacher", " ".join(idle))

    def _source_pool(self, file: str | None) -> SourcePool:
        sentences = map(self.codec.encode, read_lines(file)) if file else ()
        pool = SourcePool(sentences, seed=self.command.seed, filler=self.filler())
        tokens = [token for sentence in pool.sentences for token in sentence]
        if file and not tokens:
            raise InputError(f"--contrast-source-file {file} has no sentences")
        if 3 * tokens.count(self.source_dictionary.unk()) > len(tokens):  # SentencePiece adds a known ▁ to each
            logger.warning("most words of %s are unknown: split it into subwords, or give --bpe", file)
        return pool

    def check_contrast_languages(self) -> None:
        if direction := self.direction():
            wrong_languages(self.method, self.data_layout(), direction)

    def check_checkpoints(self, checkpoints: Sequence[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            if checkpoint.hub:
                raise InputError(f"{checkpoint.path} is a hub model: it runs under --task ext_hub, with its like")
            if self.command.paths:
                check_architecture(checkpoint)
        check_dictionaries(checkpoints, self.dictionaries, (self.direction() or Direction("", ""))._asdict())

    def check_direction(self, checkpoint: Checkpoint) -> None:
        """Raises if this member is known not to have learnt the command's direction."""

    def check_generation(self, flags: Any) -> None:
        check_generation_flags(flags, has_dataset=bool(self.datasets) or not self.command.paths)
        if self.command.shards > 1 and not self.datasets:
            raise InputError("--num-shards needs a dataset: use fairseq-generate")
        if self.method.save_soft_targets and not (self.datasets or self.numbers_its_input):
            raise InputError("--save-soft-targets needs fairseq-generate or fairseq-ext translate")

    # Decoding.

    def get_interactive_tokens_and_lengths(self, lines: Sequence[str], encode_fn: Any) -> Any:
        self.buffer_start, self.lines_read = self.lines_read, self.lines_read + len(lines)
        return super().get_interactive_tokens_and_lengths(lines, encode_fn)

    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        # fairseq-generate 0.12.2 accepts --num-shards and then translates everything.
        if self.command.shards > 1:
            indices = indices[indices % self.command.shards == self.command.shard]
            if not len(indices):
                raise InputError(f"shard {self.command.shard} is empty: there are more shards than sentences")
        if self.command.paths and not ignore_invalid_inputs:
            self._refuse_long_sentences(indices, dataset, max_positions)
        kept = super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)
        if self.method.save_soft_targets:
            self.skipped = np.setdiff1d(indices, kept).tolist()
        return kept

    def _refuse_long_sentences(self, indices: np.ndarray, dataset: Any, max_positions: Any) -> None:
        if too_long := list(dataset.filter_indices_by_size(indices, max_positions)[1]):
            first = min(too_long)
            raise InputError(
                f"line {self.buffer_start + first + 1} has {dataset.num_tokens(first):,} tokens, more than the model "
                "takes: fairseq-ext translate splits such lines, and --skip-invalid-size-inputs-valid-test skips them"
            )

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
        self.check_generation(args)
        return assemble_generator(self, models, args, extra_gen_cls_kwargs or {}, prefix_allowed_tokens_fn)

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        if not isinstance(generator, Generator):
            return super().inference_step(generator, models, sample, prefix_tokens, constraints)
        return generator.generate(models, sample, prefix_tokens, constraints)

    # Training. Calling FairseqTask skips the stock --eval-bleu, which only the bilingual task has.

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        if not self.stores or split != self.cfg.train_subset:
            self.load_parallel(split, *args, **kwargs)
            return
        self.datasets.pop(split, None)
        if self.parallel_copies:
            self.load_parallel(split, *args, **kwargs)
        self.datasets[split] = PairDataset(self, self.stores, self.datasets.get(split), self.parallel_copies)

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)

    def own_state(self) -> dict[str, Any]:
        return {"dictionaries": self.fingerprints}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), STATE_KEY: {"version": STATE_VERSION, **self.own_state()}}

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if getattr(cfg, "_name", None) == inherited.ARCHITECTURE:
            cfg, from_checkpoint = inherited.inherited_config(self.command.start, cfg), True
            self.command.record("model", cfg)
        use_stock_architecture(cfg)
        # With the draws left out, a seed would give other samples than in fairseq.
        quick = from_checkpoint and self.owns_models and not is_random(self.command.root.generation)
        with WithoutRandomWeights() if quick else contextlib.nullcontext():
            return FairseqTask.build_model(self, cfg, from_checkpoint)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        loss, sample_size, log = FairseqTask.valid_step(self, sample, model, criterion)
        if self.validation:
            if self._validator is None:
                self._validator = self.build_generator([unwrapped(model)], self.validation.generation_flags)
            log.update(self.validation.statistics(self._validator, sample))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Any, criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        if self.validation:
            self.validation.reduce(logging_outputs)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        self._validator = None  # the fused backend holds a copy of the weights, which is about to go stale
        return super().train_step(*args, **kwargs)
