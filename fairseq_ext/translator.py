"""The Python interface: text in, text out."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from types import TracebackType
from typing import Any, overload

from typing_extensions import Unpack

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.recording import StreamRecorder
from fairseq_ext.decoding.repair import Repairer
from fairseq_ext.decoding.screening import text_judge
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name, from_keywords
from fairseq_ext.gc_threshold import collecting_seldom
from fairseq_ext.judging.choosing import Coefficients, Weighting
from fairseq_ext.judging.judge import Judge
from fairseq_ext.judging.language_id import load_identifier
from fairseq_ext.judging.similarity import load_encoder
from fairseq_ext.libraries import require
from fairseq_ext.loading.options import visible_gpus
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.combining import Combiner
from fairseq_ext.translation.documents import DocumentTranslator, Line
from fairseq_ext.translation.ensemble import Ensemble, checked_groups
from fairseq_ext.translation.keywords import Keywords, MethodKeywords
from fairseq_ext.translation.options import PathLike, TextMethod, TranslatorOptions
from fairseq_ext.translation.report import Candidate, Tally, Translation
from fairseq_ext.translation.searcher import Searcher
from fairseq_ext.translation.sentences import SentenceTranslator

logger = logging.getLogger(__name__)

BATCHES_PER_BUFFER = 8  # for each worker


class Translator:
    """Translates raw text with fairseq checkpoints or hub models.

        with Translator("google-t5/t5-small", "en", "de", source_contrast=0.7) as translator:
            translator.translate(["Good morning."])

    Each keyword is a flag of `fairseq-ext translate`. Each method takes `source_lang` and `target_lang`, for any
    other pair that the models know.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        source_lang: str | None = None,
        target_lang: str | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._load(TranslatorOptions.of(path, source_lang, target_lang, keywords))

    @classmethod
    def from_flags(
        cls, flags: Sequence[str], on_progress: Callable[[int], object] = lambda _: None, *, every_gpu: bool = False
    ) -> "Translator":
        """`on_progress` hears how many more sentences have been decoded."""
        translator, options = cls.__new__(cls), TranslatorOptions.from_flags(flags)
        translator._load(options, on_progress, visible_gpus()[1:] if every_gpu and not options.device.cpu else ())
        return translator

    @collecting_seldom()
    def _load(
        self,
        options: TranslatorOptions,
        on_progress: Callable[[int], object] = lambda _: None,
        other_gpus: Sequence[str] = (),
    ) -> None:
        load_identifier()
        self.options, self.method = options, options.method
        groups, similarity_model = checked_groups(options), self.method.similarity_model
        self._encoder = load_encoder(similarity_model) if similarity_model else None
        self._ensembles = [Ensemble(group, options, on_progress, other_gpus) for group in groups]
        self._documents: dict[Direction, DocumentTranslator] = {}
        self._searchers: list[Searcher] = []
        # A bilingual checkpoint may call its sides src and tgt.
        self.languages = options.languages.filled_from(self._ensembles[0].direction)
        self._for()
        searcher, first = self._searchers[0], self._ensembles[0]
        self._recorder = StreamRecorder(first.recorder(searcher)) if self.method.save_soft_targets else None
        self._tally = Tally()
        workers = first.workers(first.direction).count + len(first.other_gpus.devices)
        default_buffer = max(searcher.batch_size, 32) * BATCHES_PER_BUFFER * workers
        self.buffer_size: int = max(options.text.buffer_size, 0) or default_buffer

    @overload
    def translate(self, text: str, *, source_lang: str | None = None, target_lang: str | None = None) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def translate(
        self, text: Iterable[str], *, source_lang: str | None = None, target_lang: str | None = None
    ) -> list[str]: ...

    def translate(
        self, text: str | Iterable[str], *, source_lang: str | None = None, target_lang: str | None = None
    ) -> str | list[str]:
        """One translation for each text, in order. A text with line breaks is translated line by line."""
        texts = [each.split("\n") for each in _texts(text)]
        lines = self.stream(itertools.chain.from_iterable(texts), source_lang=source_lang, target_lang=target_lang)
        results = ["\n".join(itertools.islice(lines, len(each))) for each in texts]
        return results[0] if isinstance(text, str) else results

    def stream(
        self, lines: Iterable[str], *, source_lang: str | None = None, target_lang: str | None = None
    ) -> Iterator[str]:
        """One translation for each line, in order, holding only a buffer of them in memory."""
        return (line.text for line in self.report(lines, source_lang=source_lang, target_lang=target_lang))

    def report(
        self, lines: Iterable[str], *, source_lang: str | None = None, target_lang: str | None = None
    ) -> Iterator[Translation]:
        """As `stream`, with each line's `text`, `flags`, `risk` and `repaired`."""
        return itertools.chain.from_iterable(self.report_buffers(lines, source_lang, target_lang))

    def report_buffers(
        self, lines: Iterable[str], source_lang: str | None = None, target_lang: str | None = None
    ) -> Iterator[list[Translation]]:
        """As `report`, a buffer at a time."""
        documents = self._for(source_lang, target_lang)
        if self._recorder and documents is not self._for():
            raise InputError("a store of soft targets holds one direction: use another Translator for this one")
        return (self._translate(documents, buffer) for buffer in documents.buffers(lines, self.buffer_size))

    @overload
    def candidates(  # type: ignore[overload-overlap]
        self, texts: str, n: int = 5, *, source_lang: str | None = None, target_lang: str | None = None
    ) -> list[Candidate]: ...

    @overload
    def candidates(
        self, texts: Iterable[str], n: int = 5, *, source_lang: str | None = None, target_lang: str | None = None
    ) -> list[list[Candidate]]: ...

    def candidates(
        self, texts: str | Iterable[str], n: int = 5, *, source_lang: str | None = None, target_lang: str | None = None
    ) -> list[Candidate] | list[list[Candidate]]:
        """For each text up to `n` distinct translations, best first, with `text`, `score`, `flags` and `risk`."""
        if not isinstance(n, int) or n < 1:
            raise InputError(f"n must be a whole number from 1, not {n!r}")
        documents = self._for(source_lang, target_lang)
        found = [each for part in self._parts(_texts(texts)) for each in documents.candidates(part, n)]
        return found[0] if isinstance(texts, str) else found

    @overload
    def score(  # type: ignore[overload-overlap]
        self, sources: str, translations: str, *, source_lang: str | None = None, target_lang: str | None = None
    ) -> float: ...

    @overload
    def score(
        self,
        sources: Iterable[str],
        translations: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[float]: ...

    def score(
        self,
        sources: str | Iterable[str],
        translations: str | Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> float | list[float]:
        """For each pair, the mean natural log-probability of the translation's tokens, without contrast."""
        documents, pairs = self._for(source_lang, target_lang), _pairs(sources, translations)
        scores = [each for part in self._parts(pairs) for each in documents.score(part)]
        return scores[0] if isinstance(sources, str) else scores

    def with_method(self, method: MethodOptions | None = None, **changes: Unpack[MethodKeywords]) -> "Translator":
        """The same loaded models under other ensemble and contrast settings. It stores no soft targets."""
        other = copy.copy(self)
        other.method = self._changed_method(self.method if method is None else method, changes)
        other._documents, other._searchers, other._recorder, other._tally = {}, [], None, Tally()
        other._for()
        return other

    def learn_weights(self, sources: Iterable[str], references: Iterable[str]) -> dict[str, Any]:
        """Keywords that weigh models of several vocabularies by how they do on these validation pairs."""
        if len(self._ensembles) < 2:
            raise InputError("the models have one vocabulary, so they decode together: tune searches their weights")
        given, method = self.method.member_weights(len(self.options.paths)), self.method
        active = [ensemble for ensemble in self._ensembles if ensemble.weight(method)]
        judged = self.with_method(candidates=method.candidates or self.options.search.beam, score_weight=1)
        weighting = judged._for().learn_weighting(_pairs(sources, references))
        weights = [0.0] * len(given)
        for ensemble, weight in zip(active, weighting.systems, strict=True):
            for place in ensemble.group.places:
                weights[place] = weight * given[place] / ensemble.weight(method)
        learnt = {"ensemble_weights": ",".join(f"{weight / max(weights):.3g}" for weight in weights)}
        if weighting.alone is not None:
            return {**learnt, "candidates": 0}
        return {**learnt, **{f"{name}_weight": value for name, value in weighting.coefficients._asdict().items()}}

    def groups(self) -> list[list[int]]:
        """The places of the models that share each vocabulary."""
        return [ensemble.group.places for ensemble in self._ensembles]

    def files(self) -> list[Path]:
        """Those that the models were read from."""
        return [file for ensemble in self._ensembles for file in ensemble.loader.files()]

    def finish(self) -> None:
        """Log how many lines were doubtful, and mark the store of `save_soft_targets` as whole."""
        for searcher in self._searchers:
            if isinstance(searcher.runner, Repairer):
                logger.info(searcher.runner.summary())
        logger.log(logging.WARNING if self._tally.doubtful else logging.INFO, self._tally.summary())
        if self._recorder:
            self._recorder.finish()

    def close(self) -> None:
        """End the worker processes, and let go of the models."""
        for ensemble in self._ensembles:
            ensemble.close()
        self._ensembles.clear()
        self._documents, self._searchers, self._recorder, self._encoder = {}, [], None, None

    def __enter__(self) -> "Translator":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        """Unless the block failed, a store is marked as whole."""
        try:
            if self._recorder and kind is None:
                self._recorder.finish()
        finally:
            self.close()

    def _for(self, source_lang: str | None = None, target_lang: str | None = None) -> DocumentTranslator:
        if not self._ensembles:
            raise InputError("the translator has been closed")
        languages = Direction(source_lang or "", target_lang or "").filled_from(self.languages)
        if languages not in self._documents:
            splits = not self.options.text.no_split
            self._documents[languages] = DocumentTranslator(self._system(languages), languages, splits=splits)
        return self._documents[languages]

    def _system(self, languages: Direction) -> SentenceTranslator | Combiner:
        method, judge = self.method, text_judge(languages)
        if self._encoder:
            judge = Judge(*languages, self._encoder)
        weights = {ensemble: weight for ensemble in self._ensembles if (weight := ensemble.weight(method))}
        searchers = [ensemble.searcher(languages, method, judge) for ensemble in weights]
        self._searchers += searchers
        groups = [SentenceTranslator(searcher, judge) for searcher in searchers]
        if len(groups) == 1 and method.candidates <= 1:
            return groups[0]
        require("choosing among candidates", "fastchrf")
        coefficients = Coefficients(method.risk_weight, method.similarity_weight, method.score_weight)
        weighting = Weighting(tuple(weights.values()), coefficients)
        return Combiner(groups, weighting, method.candidates or self.options.search.beam)

    def _translate(self, documents: DocumentTranslator, buffer: Sequence[Line]) -> list[Translation]:
        results = documents.translate(buffer, self._recorder)
        for line in results:
            self._tally.add(line)
        self._tally.warn_of_common_faults(documents.languages.target)
        return results

    def _parts(self, items: list[Any]) -> Iterator[list[Any]]:
        return (items[start : start + self.buffer_size] for start in range(0, len(items), self.buffer_size))

    def _changed_method(self, method: MethodOptions, changes: Any) -> TextMethod:
        if not isinstance(method, MethodOptions):
            raise InputError(f"with_method takes keywords such as source_contrast=0.5, not a {type(method).__name__}")
        changeable = MethodKeywords.__annotations__
        for name in changes.keys() - changeable.keys():
            raise InputError(f"with_method cannot set {name}, only {', '.join(changeable)}")
        fixed = {
            item.name: getattr(self.method, item.name) for item in fields(TextMethod) if item.name not in changeable
        }
        for name, value in fixed.items():
            if getattr(method, name, value) not in (value, getattr(TextMethod, name)):
                raise InputError(f"{flag_name(name)} is fixed when the models are loaded")
        checked = from_keywords(TextMethod, {**vars(method), **changes, **fixed})
        checked.check()
        if checked.amateur_path() not in (None, self.options.method.amateur_path()):
            raise InputError(f"the amateur {checked.amateur} is not loaded: give it to Translator itself")
        return replace(checked, save_soft_targets=None)


def _pairs(sources: str | Iterable[str], translations: str | Iterable[str]) -> list[tuple[str, str]]:
    given, translated = _texts(sources), _texts(translations)
    if len(given) != len(translated):
        raise InputError(f"there are {len(given):,} sources and {len(translated):,} translations")
    return list(zip(given, translated, strict=True))


def _texts(given: str | Iterable[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else list(given)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"a text must be a string, not {type(text).__name__}")
    return texts
