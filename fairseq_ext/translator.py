"""The Python interface: text in, text out."""

import copy
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

from fairseq_ext.decoding.decoder import Batch
from fairseq_ext.decoding.flagged import FlaggedContrast
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.workers import Results, Workers
from fairseq_ext.errors import InputError
from fairseq_ext.flags import as_flags, flag_name, names_in
from fairseq_ext.judging.language_id import load_identifier
from fairseq_ext.task_loading import first_pass, load
from fairseq_ext.text.documents import Cell, copy_line, join_line, split_line, with_code_blocks
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import LONGEST_LINE
from fairseq_ext.translation.report import Tally, Translation
from fairseq_ext.translation.searcher import Run, Searcher
from fairseq_ext.translation.sentences import SentenceTranslator

logger = logging.getLogger(__name__)

BATCH_SENTENCES = {"cpu": 32, "workers": 128, "cuda": 256}  # workers split a batch as suits the model
TOKENS_PER_SENTENCE = 64  # longer sentences make smaller batches
BATCHES_PER_BUFFER = 8  # for each worker
BUFFER_CHARACTERS = 4 * LONGEST_LINE
NO_PLACE_IN_TEXT = ("nbest", "print_alignment", "constraints", "replace_unk", "results_path", "input")
OWN_FLAGS = ("--no-split", "--early-stop")

PathLike = str | os.PathLike[str]


class Translator:
    """Translates raw text with fairseq checkpoints or hub models.

        translator = Translator("google-t5/t5-small", "en", "de", source_contrast=0.7)
        translator.translate(["Good morning."])

    Each keyword is a flag of `fairseq-ext translate`.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        source_lang: str | None = None,
        target_lang: str | None = None,
        **flags: Any,
    ) -> None:
        self._set_up(as_flags(path=path, source_lang=source_lang, target_lang=target_lang, **flags))

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> "Translator":
        translator = cls.__new__(cls)
        translator._set_up(flags)
        return translator

    def _set_up(self, flags: Sequence[str]) -> None:
        load_identifier()
        given, self._splits = names_in(flags), "--no-split" not in flags
        loaded = load([flag for flag in flags if flag not in OWN_FLAGS], early_stop="--early-stop" in flags)
        for name in NO_PLACE_IN_TEXT:
            if name in given and not (name == "nbest" and loaded.config.generation.nbest == 1):
                raise InputError(f"{flag_name(name)} has no place in one line of text: use fairseq-interactive")
        self.task, generator, dataset = loaded.task, loaded.generator, loaded.config.dataset
        self.workers, self.codec = generator.workers, self.task.codec
        self._recorder, self._selective = generator.recorder, generator.selective
        self._stored = 0  # sentences so far, which numbers them in a store
        direction, asked, decoder = self.task.direction(), first_pass(flags)[0], self.workers.decoder
        assert direction is not None
        self.direction, decoder.nbest = direction, None
        # A bilingual checkpoint may call its sides src and tgt.
        self.languages = Direction(asked.source_lang or direction.source, asked.target_lang or direction.target)
        self.tally = Tally(self.languages.target)

        target_room = min(member.backend.max_target_length for member in decoder.cast.members)
        longest = min(decoder.source_room(direction), int(target_room / self.task.length_ratio()))
        if longest < 1:
            raise InputError("the prompt leaves no room for a source: use fewer examples")
        device = "workers" if self.workers.count > 1 else decoder.cast.members[0].backend.device.type
        batch_size = dataset.batch_size or (dataset.max_tokens or BATCH_SENTENCES[device])
        default_buffer = max(batch_size, 32) * BATCHES_PER_BUFFER * self.workers.count
        self.buffer_size: int = max(loaded.config.interactive.buffer_size, 0) or default_buffer
        searcher = Searcher(
            self.workers,
            (self._selective or self.workers).run,
            decoder.method,
            self.codec,
            generator.symbols_to_strip_from_output,
            direction,
            batch_size,
            dataset.max_tokens or batch_size * TOKENS_PER_SENTENCE,
        )
        self._sentences = SentenceTranslator(
            searcher, self.languages, longest=longest, is_prompted=self.task.is_prompted
        )
        load_identifier().result()  # before any worker is forked

    @overload
    def translate(self, text: str) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def translate(self, text: Iterable[str]) -> list[str]: ...

    def translate(self, text: str | Iterable[str]) -> str | list[str]:
        """One translation for each text, in order. A text with line breaks is translated line by line."""
        texts = [each.split("\n") for each in ([text] if isinstance(text, str) else text)]
        lines = self.stream(itertools.chain.from_iterable(texts))
        results = ["\n".join(itertools.islice(lines, len(each))) for each in texts]
        return results[0] if isinstance(text, str) else results

    def stream(self, lines: Iterable[str]) -> Iterator[str]:
        """One translation for each line, in order, holding only a buffer of them in memory."""
        return (line.text for line in self.report(lines))

    def report(self, lines: Iterable[str]) -> Iterator[Translation]:
        """As `stream`, with each line's `text`, `flags`, `risk` and `repaired`."""
        return itertools.chain.from_iterable(map(self.translate_buffer, self.buffers(lines)))

    def finish(self) -> None:
        """Log how many lines were doubtful, and mark the store of `save_soft_targets` as whole."""
        if self._selective:
            logger.info(self._selective.summary())
        logger.log(logging.WARNING if self.tally.doubtful else logging.INFO, self.tally.summary())
        if self._recorder:
            self._recorder.writer.finish(self._stored)

    def with_method(self, method: MethodOptions) -> "Translator":
        """The same loaded models under other ensemble and contrast settings. It stores no soft targets."""
        other = copy.copy(self)
        other._recorder = None
        other._selective = FlaggedContrast(self.workers, method) if method.contrast_when == "flagged" else None
        run: Run = other._selective.run if other._selective else partial(_run_with, self.workers, method)
        other._sentences = self._sentences.with_searcher(replace(self._sentences.searcher, run=run, method=method))
        return other

    def canonical(self, method: MethodOptions) -> MethodOptions:
        """One spelling for settings that decode alike. Raises if the models cannot be run so."""
        decoder = replace(self.workers.decoder, method=method)
        languages = list(map(decoder.layout.language, decoder.wrong_languages(method, self.direction)))
        if not languages:
            return replace(method, language_contrast=0.0, contrast_langs=MethodOptions.contrast_langs)
        is_source = len(languages) == 1 and languages[0] == decoder.layout.language(self.direction.source)
        return replace(method, contrast_langs="src") if is_source else method

    def buffers(self, lines: Iterable[str]) -> Iterator[list[tuple[str, bool]]]:
        """Lines, each with whether it is in a block of code."""
        buffer: list[tuple[str, bool]] = []
        characters = 0
        # With a buffer of one line, a pipe waits for each answer.
        read = with_code_blocks(lines, read_ahead=self.buffer_size > 1) if self._splits else ((x, False) for x in lines)
        for line, is_code in read:
            buffer.append((line, is_code))
            characters += len(line)
            if len(buffer) >= self.buffer_size or characters >= BUFFER_CHARACTERS:
                yield buffer
                buffer, characters = [], 0
        if buffer:
            yield buffer

    def translate_buffer(self, buffer: Sequence[tuple[str, bool]]) -> list[Translation]:
        lines = [copy_line(line) if is_code else self._split(line) for line, is_code in buffer]
        sentences = [sentence for cells in lines for cell in cells for sentence in cell.sentences]
        translated = iter(self._sentences.translate(sentences, self._run_and_store if self._recorder else None))
        results = []
        for cells in lines:
            parts = [next(translated) for cell in cells for _ in cell.sentences]
            results.append(Translation.of_parts(join_line(cells, (part.text for part in parts)), parts))
            self.tally.add(results[-1])
        self.tally.warn_of_common_faults()
        return results

    def _split(self, line: str) -> list[Cell]:
        return [
            Cell(layout, [part for sentence in sentences for part in self._sentences.split_to_fit(sentence)])
            for layout, sentences in split_line(line, self.languages.source, split=self._splits)
        ]

    def _run_and_store(self, batches: Sequence[Batch]) -> list[Results]:
        """A store keeps one hypothesis, so a resumed run must not have needed more."""
        assert self._recorder
        first = self._stored
        self._stored += sum(len(batch.sources) for batch in batches)
        numbered = [batch._replace(ids=[first + each for each in batch.ids or ()]) for batch in batches]
        return [[found[:1] for found in results] for results in self._recorder.run(numbered)]


def _run_with(workers: Workers, method: MethodOptions, batches: Sequence[Batch]) -> list[Results]:
    return workers.run([batch._replace(method=method) for batch in batches])
