"""Loaded models that share a vocabulary, and so decode together token by token."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from fairseq_ext.data.soft_targets.layout import SPLIT_TEXT
from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.decoder import build_decoder
from fairseq_ext.decoding.flagged import FlaggedContrast
from fairseq_ext.decoding.model import ModelSet
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.randomness import PrivateRandomness
from fairseq_ext.decoding.recording import Recorder, open_store
from fairseq_ext.decoding.workers import Workers, worker_count
from fairseq_ext.errors import InputError
from fairseq_ext.flags import changed
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.models import find_model, load_models, open_loader
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.options import TranslatorOptions
from fairseq_ext.translation.searcher import Searcher

BATCH_SENTENCES = {"cpu": 32, "workers": 128, "cuda": 256}  # workers split a batch as suits the model
TOKENS_PER_SENTENCE = 64  # longer sentences make smaller batches


def checked_loader(options: TranslatorOptions) -> tuple[Loader, str | None]:
    """With the amateur's path. It raises for all that can be known without reading weights."""
    method, load_options = options.method, options.load_options()
    method.member_weights(len(options.paths))
    members = [find_model(path, load_options.overrides) for path in options.paths]
    amateur = find_model(path, load_options.overrides) if (path := method.amateur_path()) else None
    loader = open_loader(members, amateur, options.languages, options.models, load_options)
    loader.check_search(options.search)
    loader.check_method(method, loader.spell(options.languages), options.text.seed)
    return loader, amateur.path if amateur else None


class Ensemble:
    def __init__(self, options: TranslatorOptions, on_progress: Callable[[int], object]) -> None:
        self.loader, amateur = checked_loader(options)
        self.options, self._on_progress = options, on_progress
        self.direction = self.loader.spell(options.languages)
        # In a patient search, a small language model's loops come to outscore its translations.
        is_patient = not (options.text.early_stop or self.loader.tokenizer(self.direction).is_prompted)
        self.search = replace(options.search, no_early_stop=options.search.no_early_stop or is_patient)
        self.models = load_models(self.loader, amateur, self.direction, self.search, options.device.device)
        self._randomness = PrivateRandomness(options.text.seed, self.models.members[0].backend.device)
        self._workers: dict[Direction, Workers] = {}
        self._running: Workers | None = None

    def searcher(self, direction: Direction, method: MethodOptions) -> Searcher:
        """`direction` is in the models' own codes."""
        workers, text = self.workers(direction), self.options.text
        replace(workers.decoder, method=method).prepare(direction)
        device = "workers" if workers.count > 1 else workers.decoder.device.type
        batch_size = text.batch_size or text.max_tokens or BATCH_SENTENCES[device]
        plain = _Runner(self, workers, method)
        return Searcher(
            workers.decoder,
            plain,
            FlaggedContrast(plain, workers.decoder, workers.count, method)
            if method.contrast_when == "flagged"
            else plain,
            method,
            self.loader.hidden_tokens(workers.decoder.layout, direction),
            direction,
            batch_size,
            text.max_tokens or batch_size * TOKENS_PER_SENTENCE,
        )

    def recorder(self, searcher: Searcher) -> Recorder:
        settings = {**changed(self.search), **self.loader.other_settings(), "input": SPLIT_TEXT}
        return Recorder(searcher.runner, open_store(searcher.decoder, searcher.direction, settings))

    def workers(self, direction: Direction) -> Workers:
        if direction not in self._workers:
            loaded, strategy = self.models, None
            members, amateurs = (
                [self.loader.turned(x, direction) for x in y] for y in (loaded.members, loaded.amateurs)
            )
            fused = [replace(model, layout=members[0].layout) for model in loaded.language_models]
            if self.search.is_diverse:
                from fairseq_ext.loading.fairseq.strategies import stock_strategy  # imports fairseq

                strategy = stock_strategy(self.search, members[0].tokenizer)
            models, seed = ModelSet(members, amateurs, fused), self.options.text.seed
            decoder = build_decoder(models, self.options.method, self.search, seed=seed, strategy=strategy)
            self._workers[direction] = Workers(decoder, worker_count(decoder), self._on_progress)
        return self._workers[direction]

    def run(self, workers: Workers, batches: Sequence[Batch]) -> list[Results]:
        if not self._workers:
            raise InputError("the translator has been closed")
        if self._running not in (None, workers):  # one set of processes, however many directions there are
            self._running.close()
        self._running = workers
        with self._randomness.in_use() if self.search.is_random else contextlib.nullcontext():
            return workers.run(batches)

    def close(self) -> None:
        if self._running:
            self._running.close()
        self._workers.clear()


class _Runner(Runner):
    """Gives batches a method that may be another than the decoder's own."""

    def __init__(self, ensemble: Ensemble, workers: Workers, method: MethodOptions) -> None:
        self.ensemble, self.workers = ensemble, workers
        self.method = None if method == workers.decoder.method else method

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        return self.ensemble.run(
            self.workers, [batch._replace(method=batch.method or self.method) for batch in batches]
        )
