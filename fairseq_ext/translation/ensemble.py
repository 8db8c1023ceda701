"""Loaded models that share a vocabulary, and so decode together token by token."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from fairseq_ext.data.soft_targets.layout import SPLIT_TEXT
from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.decoder import build_decoder
from fairseq_ext.decoding.model import ModelSet
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.randomness import PrivateRandomness
from fairseq_ext.decoding.recording import Recorder, open_store
from fairseq_ext.decoding.repair import Repairer
from fairseq_ext.decoding.workers import Workers, worker_count
from fairseq_ext.errors import InputError
from fairseq_ext.flags import changed
from fairseq_ext.judging.judge import Judge
from fairseq_ext.loading.groups import Group, open_groups
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.models import find_model, load_models
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.batch_size import TOKENS_PER_SENTENCE, sentences_per_batch
from fairseq_ext.translation.options import TextMethod, TranslatorOptions
from fairseq_ext.translation.other_gpus import OtherGpus
from fairseq_ext.translation.searcher import Searcher


def checked_groups(options: TranslatorOptions, *, mixed: bool = True) -> list[Group]:
    """One for each vocabulary. It raises for all that can be known without reading weights."""
    method, load_options = options.method, options.load_options()
    method.member_weights(len(options.paths))
    members = [find_model(path, load_options.overrides) for path in options.paths]
    amateur = find_model(path, load_options.overrides) if (path := method.amateur_path()) else None
    groups = open_groups(members, amateur, options.languages, options.models, load_options, mixed=mixed)
    if method.save_soft_targets and (len(groups) > 1 or method.candidates > 1):
        raise InputError("--save-soft-targets stores one search's output: it takes one vocabulary, and no --candidates")
    for loader, _, _ in groups:
        loader.check_search(options.search)
        loader.check_method(method, loader.spell(options.languages), options.text.seed)
    return groups


def checked_loader(options: TranslatorOptions) -> Loader:
    """For models that must share a vocabulary."""
    return checked_groups(options, mixed=False)[0].loader


def checked_loaders(options: TranslatorOptions) -> list[Loader]:
    return [group.loader for group in checked_groups(options)]


class Ensemble:
    def __init__(
        self,
        group: Group,
        options: TranslatorOptions,
        on_progress: Callable[[int], object],
        other_gpus: Sequence[str] = (),
    ) -> None:
        self.group, self.loader, self.options, self._on_progress = group, group.loader, options, on_progress
        self.direction = self.loader.spell(options.languages)
        # In a patient search, a small language model's loops come to outscore its translations.
        is_patient = not (options.text.early_stop or self.loader.tokenizer(self.direction).is_prompted)
        self.search = replace(options.search, no_early_stop=options.search.no_early_stop or is_patient)
        self.models = load_models(self.loader, group.amateur, self.direction, self.search, options.device.device)
        self._randomness = PrivateRandomness(options.text.seed, self.models.members[0].backend.device)
        self._workers: dict[Direction, Workers] = {}
        self._running: Workers | None = None
        self._is_closed = False
        # Random draws stay in one process, where the seed governs them.
        self.other_gpus = OtherGpus(() if self.search.is_random else other_gpus, (options, group.places), on_progress)

    def weight(self, method: TextMethod) -> float:
        """Its say among the groups. More members add none: they err alike, and their mean is one opinion."""
        weights = method.member_weights(len(self.options.paths))
        return max(weights[place] for place in self.group.places)

    def searcher(self, languages: Direction, method: TextMethod, judge: Judge) -> Searcher:
        direction, own, text = self.loader.spell(languages), self._own_part(method), self.options.text
        workers = self.workers(direction)
        decoder = replace(workers.decoder, method=own)
        decoder.prepare(direction)
        batch_size = text.batch_size or text.max_tokens or sentences_per_batch(decoder, workers.count)
        plain = _Runner(self, workers, own)
        return Searcher(
            decoder,
            plain,
            Repairer(plain, decoder, workers.count, judge) if own.contrast_when == "flagged" else plain,
            self.loader.hidden_tokens(decoder.layout, direction),
            direction,
            languages,
            batch_size,
            text.max_tokens or batch_size * TOKENS_PER_SENTENCE,
        )

    def recorder(self, searcher: Searcher) -> Recorder:
        settings = {**changed(self.search), **self.loader.other_settings(), "input": SPLIT_TEXT}
        return Recorder(searcher.runner, open_store(searcher.decoder, searcher.direction, settings))

    def workers(self, direction: Direction) -> Workers:
        if direction not in self._workers:
            members = [self.loader.turned(model, direction) for model in self.models.members]
            amateurs = [self.loader.turned(model, direction) for model in self.models.amateurs]
            fused = [replace(model, layout=members[0].layout) for model in self.models.language_models]
            strategy = None
            if self.search.is_diverse:
                from fairseq_ext.loading.fairseq.strategies import stock_strategy  # imports fairseq

                strategy = stock_strategy(self.search, members[0].tokenizer)
            models, method = ModelSet(members, amateurs, fused), self._own_part(self.options.method)
            decoder = build_decoder(models, method, self.search, seed=self.options.text.seed, strategy=strategy)
            self._workers[direction] = Workers(decoder, worker_count(decoder), self._on_progress)
        return self._workers[direction]

    def run(self, workers: Workers, batches: Sequence[Batch]) -> list[Results]:
        if self._is_closed:
            raise InputError("the translator has been closed")
        if self._running not in (None, workers):  # one set of processes, however many directions there are
            self._running.close()
        self._running = workers
        with self._randomness.in_use() if self.search.is_random else contextlib.nullcontext():
            return self.other_gpus.run(batches, workers.run)

    def close(self) -> None:
        if self._running:
            self._running.close()
        self.other_gpus.close()
        self._is_closed = True

    def _own_part(self, method: TextMethod) -> TextMethod:
        """With its own members' weights, and without an amateur of another vocabulary."""
        if method.ensemble_weights and len(self.group.places) < len(self.options.paths):
            weights = [method.ensemble_weights.split(",")[place] for place in self.group.places]
            method = replace(method, ensemble_weights=",".join(weights) if self.weight(method) else None)
        if method.amateur_path() and not self.group.amateur:
            method = replace(method, amateur=None, amateur_weight=None, amateur_beta=None)
        return method


class _Runner(Runner):
    """Gives batches a method that may be another than the decoder's own."""

    def __init__(self, ensemble: Ensemble, workers: Workers, method: MethodOptions) -> None:
        self.ensemble, self.workers = ensemble, workers
        self.method = None if method == workers.decoder.method else method

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        return self.ensemble.run(self.workers, [each._replace(method=each.method or self.method) for each in batches])
