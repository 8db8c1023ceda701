"""The Python interface: text in, text out."""

import copy
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

from fairseq_ext.decoding.decoder import Batch
from fairseq_ext.decoding.flagged import FlaggedContrast
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.workers import Results, Workers
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name
from fairseq_ext.loading import Loaded, as_flags, load
from fairseq_ext.text.layouts import Tokens
from fairseq_ext.text.lines import LONGEST_LINE, plain_line
from fairseq_ext.text.splitting import join_pieces, split_line

logger = logging.getLogger(__name__)

COMFORTABLE_TOKENS = 128  # models that learnt from sentences drop parts of longer input
LENGTH_RATIO = 2  # a translation may be this many times as long as its source
BATCH_SENTENCES = {"cpu": 32, "workers": 128, "cuda": 256}  # workers split a batch as suits the model
TOKENS_PER_SENTENCE = 64  # longer sentences make smaller batches
BATCHES_PER_BUFFER = 8  # for each worker
BUFFER_CHARACTERS = 4 * LONGEST_LINE
NO_PLACE_IN_TEXT = ("nbest", "print_alignment", "constraints", "replace_unk", "results_path", "input")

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
        self._set_up(load(as_flags(path=path, source_lang=source_lang, target_lang=target_lang, **flags)))

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> "Translator":
        translator = cls.__new__(cls)
        translator._set_up(load(flags))
        return translator

    def _set_up(self, loaded: Loaded) -> None:
        for name in NO_PLACE_IN_TEXT:
            if name in loaded.given and not (name == "nbest" and loaded.config.generation.nbest == 1):
                raise InputError(f"{flag_name(name)} has no place in one line of text: use fairseq-interactive")
        self.task, self.workers = loaded.task, loaded.generator.workers
        self._run: Callable[[Sequence[Batch]], list[Results]] = loaded.generator.run
        self._recorder, self._selective = loaded.generator.recorder, loaded.generator.selective
        self._translated = 0  # sentences so far, which numbers them in a store
        self.codec, self._hidden = loaded.task.codec, loaded.generator.symbols_to_strip_from_output
        direction, decoder, dataset = loaded.task.direction(), self.workers.decoder, loaded.config.dataset
        assert direction is not None
        self.direction = direction
        if not loaded.given & {"max_len_a", "max_len_b"}:
            decoder.options = replace(decoder.options, least_len_ratio=LENGTH_RATIO)
        target_room = min(member.backend.max_target_length for member in decoder.cast.members)
        self._longest = min(decoder.source_room(direction), target_room // LENGTH_RATIO)
        if self._longest < 1:
            raise InputError("the prompt leaves no room for a source: use fewer examples")
        device = "workers" if self.workers.count > 1 else decoder.cast.members[0].backend.device.type
        self._batch_size = dataset.batch_size or (dataset.max_tokens or BATCH_SENTENCES[device])
        self._batch_tokens = dataset.max_tokens or self._batch_size * TOKENS_PER_SENTENCE
        default_buffer = max(self._batch_size, 32) * BATCHES_PER_BUFFER * self.workers.count
        self.buffer_size: int = max(loaded.config.interactive.buffer_size, 0) or default_buffer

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
        for buffer in self.buffers(lines):
            yield from self.translate_buffer(buffer)

    def finish(self) -> None:
        """Log what was flagged, and mark the store of `save_soft_targets` as whole."""
        if self._selective:
            logger.info(self._selective.summary())
        if self._recorder:
            self._recorder.writer.finish(self._translated)

    def with_method(self, method: MethodOptions) -> "Translator":
        """The same loaded models under other ensemble and contrast settings. It stores no soft targets."""
        other = copy.copy(self)
        other._recorder = None
        other._selective = FlaggedContrast(self.workers, method) if method.contrast_when == "flagged" else None
        other._run = other._selective.run if other._selective else partial(_run_with, self.workers, method)
        return other

    def canonical(self, method: MethodOptions) -> MethodOptions:
        """One spelling for settings that decode alike. Raises if the models cannot be run so."""
        decoder = replace(self.workers.decoder, method=method)
        languages = list(map(decoder.layout.language, decoder.wrong_languages(method, self.direction)))
        if not languages:
            return replace(method, language_contrast=0.0, contrast_langs=MethodOptions.contrast_langs)
        is_source = len(languages) == 1 and languages[0] == decoder.layout.language(self.direction.source)
        return replace(method, contrast_langs="src") if is_source else method

    def buffers(self, lines: Iterable[str]) -> Iterator[list[str]]:
        buffer: list[str] = []
        characters = 0
        for line in lines:
            buffer.append(line)
            characters += len(line)
            if len(buffer) >= self.buffer_size or characters >= BUFFER_CHARACTERS:
                yield buffer
                buffer, characters = [], 0
        if buffer:
            yield buffer

    def translate_buffer(self, lines: Sequence[str]) -> list[str]:
        pieces = [self.split(line) for line in lines]
        sources = [piece for line in pieces for piece in line if not isinstance(piece, str)]
        texts = iter(self._translate(sources))
        return [join_pieces([piece if isinstance(piece, str) else next(texts) for piece in line]) for line in pieces]

    def split(self, line: str) -> list[Tokens | str]:
        return split_line(plain_line(line), self.codec.encode, comfortable=COMFORTABLE_TOKENS, longest=self._longest)

    def _translate(self, sources: Sequence[Tokens]) -> list[str]:
        groups = list(self.batches(sources))
        whole = Batch(self.direction, sources, ids=range(self._translated, self._translated + len(sources)))
        self._translated += len(sources)
        texts = [""] * len(sources)
        for group, results in zip(groups, self._run([whole.select(group) for group in groups]), strict=True):
            for index, hypotheses in zip(group, results, strict=True):
                texts[index] = " ".join(self.codec.decode(hypotheses[0].tokens.tolist(), self._hidden).splitlines())
        return texts

    def batches(self, sources: Sequence[Tokens]) -> Iterator[list[int]]:
        """Places of sources of similar length."""
        batch: list[int] = []
        for index in sorted(range(len(sources)), key=lambda index: len(sources[index])):
            if batch and (
                len(batch) == self._batch_size or (len(batch) + 1) * len(sources[index]) > self._batch_tokens
            ):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch


def _run_with(workers: Workers, method: MethodOptions, batches: Sequence[Batch]) -> list[Results]:
    return workers.run([batch._replace(method=method) for batch in batches])
