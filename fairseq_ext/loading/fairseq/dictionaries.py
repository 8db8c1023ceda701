"""The tasks' dictionaries, and checks that checkpoints were trained with them."""

import filecmp
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data import Dictionary
from torch import Tensor

from fairseq_ext.errors import InputError, VocabularyError
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.text.vocabularies import fingerprint


class QuickDictionary(Dictionary):
    file: Path
    words_in_file: int  # tags that the file lacks are appended

    @classmethod
    def from_file(cls, file: str) -> "QuickDictionary":
        try:
            dictionary = cls.load(file)
        except Exception as error:  # fairseq raises several kinds, a bare Exception among them
            if isinstance(error, OSError):
                raise
            if b"fairseq-ext hub dictionary" in Path(file).read_bytes():
                raise InputError(f"{file} is a hub model's dictionary: use that data with --task ext_hub") from None
            raise InputError(f"{file} is not a fairseq dictionary: {str(error).splitlines()[0]}") from None
        dictionary.file, dictionary.words_in_file = Path(file), len(dictionary)
        return dictionary

    def string(self, tensor: Any, *args: Any, **kwargs: Any) -> str:
        """fairseq reads a tensor token by token, and on a GPU waits for each."""
        is_sentence = isinstance(tensor, Tensor) and tensor.dim() == 1
        tokens = tensor.tolist() if is_sentence else tensor
        if args or [*kwargs] != ["extra_symbols_to_ignore"] or isinstance(tokens, Tensor):
            return super().string(tokens, *args, **kwargs)
        hidden = {self.eos_index, self.bos_index, *(kwargs["extra_symbols_to_ignore"] or ())}
        return " ".join(self[token] for token in tokens if token not in hidden)

    def encode_line(self, line: str, *args: Any, **kwargs: Any) -> Tensor:
        """It fills one token by token, too."""
        if args or kwargs != {"add_if_not_exist": False, "append_eos": False}:
            return super().encode_line(line, *args, **kwargs)
        return torch.tensor([self.indices.get(word, self.unk_index) for word in line.split()], dtype=torch.int)


def check_dictionaries(
    checkpoints: Sequence[Checkpoint], dictionaries: Mapping[str, Dictionary], languages: Mapping[str, str]
) -> None:
    """`dictionaries` and `languages` are keyed by side: source and target."""
    for side, dictionary in dictionaries.items():
        sizes = {c.path: _vocab_size(c, side, dictionary) for c in checkpoints if side in c.vocab_sizes}
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{path} has {size:,} words" for path, size in sizes.items())
            raise VocabularyError(f"the models' {side} dictionaries differ: {listed}")
        for path, size in sizes.items():
            if size != len(dictionary):
                raise VocabularyError(
                    f"{path} was trained with a {side} dictionary of {size:,} words, and the one given has "
                    f"{len(dictionary):,}, counting special symbols and language tags: check the data folder, "
                    "and --langs or --fixed-dictionary"
                )
        for checkpoint in checkpoints:
            if checkpoint.fingerprints.get(side) not in (None, fingerprint(dictionary.symbols)):
                raise VocabularyError(
                    f"the {side} dictionaries differ: {checkpoint.path} was trained with one of the same size "
                    "as the one given, but with other words or in another order"
                )
        if len(checkpoints) > 1:
            _compare_saved(checkpoints, side, languages[side])
        for checkpoint in checkpoints:
            if side not in checkpoint.fingerprints:
                _compare_with_own(checkpoint, side, dictionary)


def _vocab_size(checkpoint: Checkpoint, side: str, dictionary: Dictionary) -> int:
    # fairseq drops the last row of a BART model, its <mask>, if the dictionary has no such word.
    size = checkpoint.vocab_sizes[side]
    spare_mask = "bart" in checkpoint.architecture and "<mask>" not in dictionary and size == len(dictionary) + 1
    return size - spare_mask


def _compare_with_own(checkpoint: Checkpoint, side: str, given: Any) -> None:
    """A stock checkpoint's own dictionary lies beside it, or where it was trained, if anywhere."""
    language = getattr(checkpoint.pair, side, None)
    names = [f"dict.{language}.txt" if language else given.file.name, "dict.txt"]
    beside = next(filter(Path.is_file, map(Path(checkpoint.path).with_name, names)), None)
    recorded = _saved_file(checkpoint, side, language or given.file.stem.removeprefix("dict."))
    files = list(filter(None, [beside, recorded]))
    if not given.file.is_file() or any(filecmp.cmp(file, given.file, shallow=False) for file in files):
        return
    words = {file: _symbols_in(file) for file in files}
    fitting = [file for file in files if len(words[file]) == given.words_in_file]
    if fitting and given.symbols[: given.words_in_file] not in words.values():
        raise VocabularyError(
            f"the {side} dictionaries differ: {given.file} has the size of {fitting[0]}, which belongs to "
            f"{checkpoint.path}, but other words or another order. "
            "If it is the right one, put a copy beside the checkpoint"
        )


def _symbols_in(file: Path) -> list[str]:
    """Empty, if the file is no dictionary."""
    try:
        return QuickDictionary.from_file(str(file)).symbols
    except InputError:
        return []


def _compare_saved(checkpoints: Sequence[Checkpoint], side: str, language: str) -> None:
    """A stock checkpoint records only where its dictionary was. Compare those that are still there."""
    files = {c.path: file for c in checkpoints if (file := _saved_file(c, side, language))}
    symbols = {file: _symbols_in(file) for file in set(files.values())}
    for (path, file), (other_path, other_file) in itertools.pairwise(files.items()):
        if symbols[file] != symbols[other_file] and len(symbols[file]) == len(symbols[other_file]):
            raise VocabularyError(
                f"the models' {side} dictionaries differ: {path} was trained with {file}, "
                f"and {other_path} with {other_file}"
            )


def _saved_file(checkpoint: Checkpoint, side: str, language: str) -> Path | None:
    flags = checkpoint.flags
    named = flags.get("fixed_dictionary") or flags.get(f"{side}_dict")
    data = flags.get("data")
    if not named and not isinstance(data, str):
        return None
    file = Path(named) if named else Path(utils.split_paths(data)[0], f"dict.{language}.txt")
    return file if file.is_file() else None
