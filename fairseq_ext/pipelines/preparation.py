"""Turns raw text into a fairseq data folder."""

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.data import indexed_dataset

from fairseq_ext.data.subwords import MODEL, Encoder, subword_encoder, train_sentencepiece
from fairseq_ext.errors import InputError
from fairseq_ext.loading.models import as_hub_source, find_model
from fairseq_ext.text.corpora import count_lines
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import file_of, plain_line, read_lines
from fairseq_ext.text.outputs import atomic_folder

logger = logging.getLogger(__name__)

DEFAULT_WORDS = 8000


@dataclass(frozen=True)
class RawData:
    pairs: Sequence[Direction]
    parallel: Mapping[str, str]  # each split's prefix
    mono: str | None = None

    def datasets(self) -> Iterator[dict[str, Path]]:
        """Each one's text files by the names to write them under: a source, and any translation."""
        for source, target in self.pairs:
            for split, prefix in self.parallel.items():
                has_target = split != "test" or file_of(prefix, target).exists()
                languages = (source, target) if has_target else (source,)
                yield {f"{split}.{source}-{target}.{language}": file_of(prefix, language) for language in languages}
            for own, other in ((source, target), (target, source)):
                if self.mono and file_of(self.mono, own).exists():
                    yield {f"mono.{own}-{other}.{own}": file_of(self.mono, own)}

    def checked_lengths(self) -> list[int]:
        """The lines of each dataset."""
        datasets = list(self.datasets())
        if self.mono and not any(name.startswith("mono.") for files in datasets for name in files):
            raise InputError(f"there is no file {self.mono}.LANG for any of the languages")
        if not datasets:
            raise InputError("give some text: --train, --valid, --test or --mono")
        return [count_lines(*files.values()) for files in datasets]

    def training_files(self) -> list[str]:
        named = (item for files in self.datasets() for item in files.items())
        return list(dict.fromkeys(str(file) for name, file in named if name.startswith(("train.", "mono."))))


@dataclass(frozen=True)
class Vocabulary:
    size: int | None = None
    sentencepiece_model: str | None = None
    dictionary: str | None = None
    hub_model: str | None = None

    def check(self) -> None:
        if sum(choice is not None for choice in (self.size, self.sentencepiece_model, self.hub_model)) > 1:
            raise InputError("give only one of --vocab-size, --sentencepiece-model and --hub-model")
        if self.dictionary and not self.sentencepiece_model:
            raise InputError("--dict needs the --sentencepiece-model that it was made with")
        for file in filter(None, (self.sentencepiece_model, self.dictionary)):
            if not os.path.isfile(file):
                raise InputError(f"{file} does not exist")


def prepare(corpus: RawData, vocabulary: Vocabulary, output: str | Path) -> None:
    vocabulary.check()
    lengths = corpus.checked_lengths()
    with atomic_folder(output) as folder:
        split: Callable[[str], str] = str
        if vocabulary.hub_model:
            sides = _hub_dictionaries(vocabulary.hub_model)
        else:
            words, split = _subword_dictionary(corpus, vocabulary, folder)
            sides = words, words
        sides[0].save(str(folder / "dict.txt"))
        for pair in corpus.pairs:
            for language, words in zip(pair, sides, strict=True):
                words.save(str(folder / f"dict.{language}.txt"))
        for files, length in zip(corpus.datasets(), lengths, strict=True):
            for (name, file), words in zip(files.items(), sides, strict=False):
                binarise(itertools.islice(read_lines(file), length), str(folder / name), words, split)


def binarise(text: Iterable[str], prefix: str, words: Any, split: Callable[[str], str]) -> None:
    builder = indexed_dataset.make_builder(indexed_dataset.data_file_path(prefix), "mmap", vocab_size=len(words))
    lines = tokens = unknown = 0
    for line in text:
        encoded: torch.Tensor = words.encode_line(split(plain_line(line)), add_if_not_exist=False)
        builder.add_item(encoded)
        lines, tokens, unknown = lines + 1, tokens + len(encoded), unknown + encoded.tolist().count(words.unk())
    builder.finalize(indexed_dataset.index_file_path(prefix))
    logger.info(f"{Path(prefix).name}: {lines:,} lines, {tokens:,} tokens, {unknown / tokens:.2%} unknown")


def _hub_dictionaries(name: str) -> tuple[Any, Any]:
    from fairseq_ext.loading.hub.dictionary import HubDictionary  # needs transformers

    origin = as_hub_source(find_model(name)).recipe.origin
    return HubDictionary(origin), HubDictionary(origin, target=True)


def _subword_dictionary(corpus: RawData, vocabulary: Vocabulary, folder: Path) -> Encoder:
    given = vocabulary.sentencepiece_model
    if not given:
        train_sentencepiece(corpus.training_files(), vocabulary.size or DEFAULT_WORDS, folder / MODEL)
        return subword_encoder(folder / MODEL)
    shutil.copyfile(given, folder / MODEL)
    # The model that is being reused may have a dictionary in another order, which its checkpoints need.
    beside = Path(given).with_name("dict.txt")
    if file := vocabulary.dictionary or (beside if beside.is_file() else None):
        logger.info("using the dictionary %s", file)
    return subword_encoder(given, file)
