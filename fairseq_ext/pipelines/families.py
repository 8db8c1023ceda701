"""What fairseq's commands must be told of a model: its task, its architecture and its vocabulary."""

import copy
import functools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fairseq_ext.compat.checkpoints import inspect_checkpoint
from fairseq_ext.errors import InputError
from fairseq_ext.loading import first_pass, load_task
from fairseq_ext.models.inherited import ARCHITECTURE
from fairseq_ext.pipelines.settings import Optimising
from fairseq_ext.subwords import MODEL, Encoder, subword_encoder, train_sentencepiece
from fairseq_ext.tasks import recorded
from fairseq_ext.text.languages import match_language
from fairseq_ext.text.layouts import Direction

LORA_LR, FULL_HUB_LR, SCRATCH_LR = 5e-4, 5e-5, 1e-3
SCRATCH_ARCHITECTURE = (
    *("--arch=transformer_iwslt_de_en", "--share-all-embeddings", "--dropout=0.3"),
    *("--encoder-normalize-before", "--decoder-normalize-before"),
)
COMPANIONS = {"sentencepiece_model": MODEL, "bpe_codes": "bpecodes"}  # the names that `translate` finds
TEXT_STAGES = (*COMPANIONS, "bpe", "tokenizer", "moses_no_dash_splits")
OTHER_TEXT_FLAGS = ("moses_no_escape",)


class Family(Protocol):
    @property
    def vocabulary_inputs(self) -> Sequence[object]: ...

    def spell(self, direction: Direction) -> Direction:
        """In the model's own language codes."""

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]: ...

    def tuning_flags(self, settings: Optimising) -> list[str]:
        """The architecture and the learning rate, for going on from a checkpoint."""

    def write_vocabulary(self, folder: Path) -> None: ...

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder: ...


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    path: Path
    family: Family
    round: int = 0

    @property
    def title(self) -> str:
        return f"{self.name}-r{self.round}"


class CheckpointFamily:
    """One of fairseq's own models, as its checkpoint describes it."""

    def __init__(self, path: str, flags: Sequence[str], pair: Direction) -> None:
        self.flags, self.pair = [f"--path={path}", *flags], pair
        self.checkpoint = inspect_checkpoint(path)
        self.rate = SCRATCH_LR if self.checkpoint.rate is None else self.checkpoint.rate
        given, _ = first_pass([*self.flags, "-s", pair.source, "-t", pair.target])
        folder, self.values = recorded.recorded_values(self.checkpoint, given)
        self.languages = recorded.known_languages(self.values)
        self.files = {file.name: file for file in sorted(folder.glob("dict*.txt"))}
        for name in (*recorded.FILES, *COMPANIONS):
            if file := self.values.get(name):
                self.files[COMPANIONS.get(name, Path(file).name)] = Path(file)
        stages = [self.values.get(name) for name in TEXT_STAGES]
        self.vocabulary_inputs = [
            *self.files,
            *self.files.values(),
            *stages,
            *filter(self.values.get, OTHER_TEXT_FLAGS),
        ]
        self._task = functools.cache(lambda s, t: load_task([*self.flags, "-s", s, "-t", t]))

    def spell(self, direction: Direction) -> Direction:
        if self.languages:
            source, target = direction
            return Direction(
                match_language(source, self.languages), match_language(target, self.languages, written=True)
            )
        if direction != self.pair:
            raise InputError(
                f"{self.checkpoint.path} is bilingual, so it cannot translate {'-'.join(direction)}: "
                "give both_directions=false and train.pairs=forward, and validation pairs"
            )
        return Direction(self.values["source_lang"], self.values["target_lang"])

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        spelt = list(map(self.spell, directions))
        values = {name: value for name, value in self.values.items() if name not in TEXT_STAGES + OTHER_TEXT_FLAGS}
        values.update(source_lang=spelt[0].source, target_lang=spelt[0].target)
        if values["task"].endswith(recorded.MULTILINGUAL):
            values.update(langs=self.languages, lang_dict=None, lang_pairs=_pairs(spelt))
            if training:
                values.update(source_lang=None, target_lang=None)
        elif len(directions) > 1:
            raise InputError(f"{self.checkpoint.path} learns one direction at a time: give both_directions=false")
        return recorded.as_words(self.checkpoint, values)

    def tuning_flags(self, settings: Optimising) -> list[str]:
        return _inherited(settings, self.rate)

    def write_vocabulary(self, folder: Path) -> None:
        for name, file in self.files.items():
            shutil.copyfile(file, folder / name)

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        task = self._task(*direction)
        moses = copy.copy(task.command.tokenizer)
        if target and hasattr(moses, "source_lang"):
            moses.source_lang = moses.target_lang
        stages = [stage for stage in (task.build_tokenizer(moses), task.build_bpe(task.command.bpe)) if stage]
        words = task.target_dictionary if target else task.source_dictionary
        return words, lambda line: functools.reduce(lambda text, stage: stage.encode(text), stages, line)


class ScratchFamily:
    """Multilingual models that the run trains itself, with one SentencePiece model for all languages."""

    def __init__(self, languages: Sequence[str], texts: Sequence[str], words: int, rate: float | None) -> None:
        self.languages, self.texts, self.words = languages, texts, words
        self.rate = SCRATCH_LR if rate is None else rate
        self.vocabulary_inputs = [*texts, words]

    def spell(self, direction: Direction) -> Direction:
        return _without_dashes(direction)

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        spelt = list(map(self.spell, directions))
        return [
            f"--task=ext_{recorded.MULTILINGUAL}",
            f"--langs={','.join(self.languages).replace('-', '_')}",
            f"--lang-pairs={_pairs(spelt)}",
            *("--encoder-langtok=src", "--decoder-langtok"),
            *([] if training else _languages(spelt[0])),
        ]

    def tuning_flags(self, settings: Optimising) -> list[str]:
        return _inherited(settings, self.rate)

    def first_flags(self) -> list[str]:
        return [*SCRATCH_ARCHITECTURE, f"--lr={self.rate:g}", "--label-smoothing=0.1"]

    def write_vocabulary(self, folder: Path) -> None:
        train_sentencepiece(self.texts, self.words, folder / MODEL)
        subword_encoder(folder / MODEL)[0].save(str(folder / "dict.txt"))

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        return subword_encoder(vocabulary / MODEL, vocabulary / "dict.txt")


class HubFamily:
    def __init__(self, checkpoint: str) -> None:
        from fairseq_ext.hub.exchange import recipe_of  # needs transformers
        from fairseq_ext.hub.tokenizer import tokenizer_of

        self.recipe = recipe_of(checkpoint)
        self.vocabulary_inputs = [tokenizer_of(self.recipe.origin).fingerprint]

    def spell(self, direction: Direction) -> Direction:
        return _without_dashes(direction)

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        spelt = list(map(self.spell, directions))
        return ["--task=ext_hub", *_languages(spelt[0]), *[f"--lang-pairs={_pairs(spelt)}"] * (len(spelt) > 1)]

    def tuning_flags(self, settings: Optimising) -> list[str]:
        """A model that has been trained goes on in the same way."""
        rank = 0 if self.recipe.lora or self.recipe.own_weights else settings.lora_rank
        usual = LORA_LR if rank or self.recipe.lora else FULL_HUB_LR
        rate = usual if settings.lr is None else settings.lr
        return ["--arch=ext_hub", f"--lr={rate:g}", *[f"--lora-rank={rank}"] * bool(rank)]

    def write_vocabulary(self, folder: Path) -> None:
        from fairseq_ext.hub.exchange import write_dictionaries

        write_dictionaries(self.recipe.origin, folder)

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        from fairseq_ext.hub.dictionary import HubDictionary

        return HubDictionary(self.recipe.origin, target), str


def _inherited(settings: Optimising, first_rate: float) -> list[str]:
    rate = first_rate / 2 if settings.lr is None else settings.lr
    return [f"--arch={ARCHITECTURE}", f"--lr={rate:g}", "--dropout=0.1", "--label-smoothing=0.1"]


def _without_dashes(direction: Direction) -> Direction:
    """fairseq splits a pair at its dash."""
    return Direction(*(code.replace("-", "_") for code in direction))


def _pairs(directions: Sequence[Direction]) -> str:
    return ",".join(map("-".join, directions))


def _languages(direction: Direction) -> list[str]:
    return [f"--source-lang={direction.source}", f"--target-lang={direction.target}"]
