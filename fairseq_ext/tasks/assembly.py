"""Puts a task's models and flags together into a generator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask

from fairseq_ext.backends.process import keep_freed_memory
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.flagged import FlaggedContrast
from fairseq_ext.decoding.graphs import Graphs
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.recording import Recorder, describe
from fairseq_ext.decoding.views import Model, ModelSet
from fairseq_ext.decoding.workers import Runner, Workers, worker_count
from fairseq_ext.errors import InputError, as_users_name_it
from fairseq_ext.loading.checkpoints import inspect_checkpoint
from fairseq_ext.tasks.alignment import AttentionAligner
from fairseq_ext.tasks.command import is_random
from fairseq_ext.tasks.generator import BatchReader, Generator
from fairseq_ext.tasks.screening import TextScreen
from fairseq_ext.text.layouts import leading_tags

if TYPE_CHECKING:
    from fairseq_ext.tasks.base import ExtTask


def assemble_generator(
    task: "ExtTask", models: Sequence[Any], flags: Any, extras: dict[str, Any], allowed_tokens: Any
) -> Generator:
    score_reference = getattr(flags, "score_reference", False)
    options, strategy = (SearchOptions(), None) if score_reference else _search(task, flags, allowed_tokens)
    paths = task.command.paths if len(task.command.paths) == len(models) else [""] * len(models)
    members = [as_member(task, model, path) for model, path in zip(models, paths, strict=True)]
    like, amateur = next(models[0].parameters()), None
    method = MethodOptions() if task.teacher_paths else task.method  # the flags then describe the teacher
    if task.amateur_path and not task.teacher_paths:
        amateur = as_member(task, load_model(task, task.amateur_path).to(like), task.amateur_path)
    language_model = None if score_reference else _language_model(task, flags, extras, like, members[0])
    cast = ModelSet(members, [amateur] if amateur else [], [language_model] if language_model else [])
    decoder = Decoder(cast, method, options, task.special_tokens(), task.vocabulary_size, task.pool, strategy)
    if method.save_soft_targets:  # a store may be finished later, or by shards
        decoder.sampling_seed = task.command.seed
    decoder.graphs = _graphs(cast) if method.cuda_graphs else None
    if task.owns_models:  # a program of the user's expects them all, as from fairseq
        decoder.nbest = max(flags.nbest, 1)
    hidden = task.symbols_to_strip(decoder.layout)
    decoder.screen = screen = TextScreen(task, hidden)
    reader = BatchReader(task.data_layout(), task.direction(), task.target_dictionary.pad())
    if reader.direction:
        decoder.prepare(reader.direction)
        if method.contrast_when == "flagged":
            screen.prepare(reader.direction)
    if method.contrast_when == "flagged" and score_reference:
        raise InputError("--contrast-when flagged needs a search, and --score-reference makes none")
    if score_reference and reader.direction:  # fairseq prints a reference with its tag
        hidden = hidden - set(leading_tags(decoder.layout, reader.direction))

    # Random draws stay in one process, where the seed governs them.
    workers = worker_count(task.method.cpu_workers, models) if task.command.paths and not is_random(flags) else 1
    if task.command.paths:
        keep_freed_memory()
    pool = Workers(decoder, workers)
    selective = FlaggedContrast(pool, method) if method.contrast_when == "flagged" else None
    return Generator(
        pool,
        reader,
        selective=selective,
        symbols_to_strip=hidden,
        score_reference=score_reference,
        blank=None if task.datasets else task.target_dictionary.eos(),
        align=_aligner(task, models, members, getattr(flags, "print_alignment", None)),
        recorder=_recorder(task, selective or pool, decoder, flags),
    )


def as_member(task: "ExtTask", model: Any, path: str) -> Model:
    if task.command.dtype == torch.bfloat16:  # fairseq itself casts only to fp16
        model.to(torch.bfloat16)
    model.eval()
    name = as_users_name_it(path) or "the model"
    return Model(name, task.backend(model, name), task.model_layout(model, task.checkpoints.get(path)))


def load_model(task: Any, path: str, **overrides: Any) -> Any:
    """A checkpoint's model, ready to decode. Without a task it brings its own."""
    overrides = {**(task.command.overrides if task else {}), **overrides}
    (model,), _ = checkpoint_utils.load_model_ensemble([path], overrides, task)
    model.make_generation_fast_()
    return model


def _graphs(cast: ModelSet) -> Graphs:
    for model in (*cast.members, *cast.amateurs, *cast.language_models):
        if not getattr(model.backend, "static_shapes", False):
            raise InputError(f"--cuda-graphs needs a GPU and the fused backend, and {model.name} runs otherwise")
    return Graphs()


def _recorder(task: "ExtTask", runner: Runner, decoder: Decoder, flags: Any) -> Recorder | None:
    if not task.method.save_soft_targets:
        return None
    if getattr(flags, "nbest", 1) > 1:
        raise InputError("--save-soft-targets keeps one translation of each sentence, so --nbest must be 1")
    symbols = [words.symbols for words in task.dictionaries.values()]
    recorder = Recorder(runner, StoreWriter(task.method.save_soft_targets, describe(task, decoder, flags), symbols))
    recorder.skip(task.skipped)
    return recorder


def _search(task: "ExtTask", flags: Any, allowed_tokens: Any) -> tuple[SearchOptions, Any]:
    # fairseq's own reading of its flags, which ends by calling the class that it is given.
    read = FairseqTask.build_generator(task, [], flags, lambda *_, **options: options, None, allowed_tokens)
    strategy = read.pop("search_strategy")
    read["beam_size"] = min(read["beam_size"], task.vocabulary_size - 1)
    ratio = task.length_ratio() if task.method.fit_max_len else 0
    return SearchOptions(**read, no_early_stop=getattr(flags, "no_early_stop", False), length_ratio=ratio), strategy


def _language_model(task: "ExtTask", flags: Any, extras: dict[str, Any], like: Any, member: Model) -> Model | None:
    model, path = extras.get("lm_model"), getattr(flags, "lm_path", None)
    if model is None and path:  # fairseq-interactive accepts --lm-path and does not load it
        inspect_checkpoint(path)
        model = load_model(None, path, data=task.cfg.data).to(like)
    if model is None:
        return None
    if model.decoder.dictionary.symbols != task.target_dictionary.symbols:
        raise InputError("the language model's dictionary, dict.txt in the data folder, is not the target one")
    weight = extras.get("lm_weight", getattr(flags, "lm_weight", 1.0))
    model.eval()
    return Model(path or "the language model", task.general_backend(model), member.layout, weight)


def _aligner(task: "ExtTask", models: Sequence[Any], members: Sequence[Model], kind: Any) -> AttentionAligner | None:
    if not kind:
        return None
    general = [
        replace(member, backend=task.general_backend(model), weight=weight)
        for member, model, weight in zip(members, models, task.method.member_weights(len(members)), strict=True)
    ]
    return AttentionAligner(general, soft=kind == "soft", pad=task.target_dictionary.pad())
