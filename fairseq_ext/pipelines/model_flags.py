"""What fairseq's commands must be told of a model: its task, its architecture and its vocabulary."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from fairseq_ext.data.subwords import MODEL, Encoder, subword_encoder, train_sentencepiece
from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.fairseq import saved_flags
from fairseq_ext.models.inherited import ARCHITECTURE
from fairseq_ext.pipelines.settings import Optimising
from fairseq_ext.text.languages import match_direction
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.ensemble import checked_loader
from fairseq_ext.translation.options import TranslatorOptions

if TYPE_CHECKING:
    from fairseq_ext.loading.hub.recipe import Recipe

LORA_LR, FULL_HUB_LR, SCRATCH_LR = 5e-4, 5e-5, 1e-3
SCRATCH_ARCHITECTURE = (
    *("--arch=transformer_iwslt_de_en", "--share-all-embeddings", "--dropout=0.3"),
    *("--encoder-normalize-before", "--decoder-normalize-before"),
)
COMPANIONS = {"sentencepiece_model": MODEL, "bpe_codes": "bpecodes"}  # the names that `translate` finds
TEXT_STAGES = (*COMPANIONS, "bpe", "tokenizer", "moses_no_dash_splits")
OTHER_TEXT_FLAGS = ("moses_no_escape",)


class ModelKind(Protocol):
    flags: Sequence[str] = ()  # the user's, which say where its files are
    vocabulary_inputs: Sequence[object]
    is_saved_in_bf16: bool = False

    def spell(self, direction: Direction) -> Direction:
        """In the model's own language codes."""

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]: ...

    def tuning_flags(self, settings: Optimising) -> list[str]:
        """The architecture and the learning rate, for going on from a checkpoint."""

    def write_vocabulary(self, folder: Path) -> None: ...

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder: ...


@dataclass(frozen=True, eq=False)
class RunModel:
    name: str
    path: Path
    kind: ModelKind
    round: int = 0
    search_flags: Sequence[str] = ()  # its own, for evaluating

    @property
    def exists(self) -> bool:
        """One that is to be trained from scratch has no path."""
        return self.path != Path()

    @property
    def title(self) -> str:
        return f"{self.name}-r{self.round}"


def file_flags(models: Sequence[RunModel]) -> list[str]:
    """The user's are the same for every fairseq checkpoint."""
    return next((list(model.kind.flags) for model in models if model.kind.flags), [])


class FairseqKind(ModelKind):
    """One of fairseq's own models, as its checkpoint describes it."""

    def __init__(self, checkpoint: Checkpoint, flags: Sequence[str], pair: Direction) -> None:
        self.checkpoint, self.flags, self.pair = checkpoint, flags, pair
        self.learning_rate = SCRATCH_LR if self.checkpoint.learning_rate is None else self.checkpoint.learning_rate
        options = TranslatorOptions.from_flags([f"--path={checkpoint.path}", *flags, "-s", pair[0], "-t", pair[1]])
        self.loader: Any = checked_loader(options)
        folder, self.values = saved_flags.saved_values(checkpoint, options.models.files, pair)
        self.languages = saved_flags.known_languages(self.values)
        self.files = {file.name: file for file in sorted(folder.glob("dict*.txt"))}
        for name in (*saved_flags.FILES, *COMPANIONS):
            if file := self.values.get(name):
                self.files[COMPANIONS.get(name, Path(file).name)] = Path(file)
        stages = [self.values.get(name) for name in TEXT_STAGES]
        self.vocabulary_inputs = [
            *self.files,
            *self.files.values(),
            *stages,
            *filter(self.values.get, OTHER_TEXT_FLAGS),
        ]

    def spell(self, direction: Direction) -> Direction:
        if self.languages:
            return Direction(*match_direction(*direction, self.languages))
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
        if values["task"].endswith(saved_flags.MULTILINGUAL):
            values.update(langs=self.languages, lang_dict=None, lang_pairs=_pairs(spelt))
            if training:
                values.update(source_lang=None, target_lang=None)
        elif len(directions) > 1:
            raise InputError(f"{self.checkpoint.path} learns one direction at a time: give both_directions=false")
        return saved_flags.as_words(self.checkpoint, values)

    def tuning_flags(self, settings: Optimising) -> list[str]:
        return _inherited(settings, self.learning_rate)

    def write_vocabulary(self, folder: Path) -> None:
        for name, file in self.files.items():
            shutil.copyfile(file, folder / name)

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        spelt = self.spell(direction)
        tokenizer = self.loader.tokenizer(Direction(spelt.target, spelt.target) if target else spelt)
        return tokenizer.target if target else tokenizer.source, tokenizer.split


class ScratchKind(ModelKind):
    """Multilingual models that the run trains itself, with one SentencePiece model for all languages."""

    architecture: Sequence[str] = SCRATCH_ARCHITECTURE

    def __init__(self, languages: Sequence[str], texts: Sequence[str], size: int, learning_rate: float | None) -> None:
        self.languages, self.texts, self.vocab_size = languages, texts, size
        self.learning_rate = SCRATCH_LR if learning_rate is None else learning_rate
        self.vocabulary_inputs = [*texts, size]

    def spell(self, direction: Direction) -> Direction:
        return _without_dashes(direction)

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        spelt = list(map(self.spell, directions))
        return [
            f"--task=ext_{saved_flags.MULTILINGUAL}",
            f"--langs={','.join(self.languages).replace('-', '_')}",
            f"--lang-pairs={_pairs(spelt)}",
            *("--encoder-langtok=src", "--decoder-langtok"),
            *([] if training else language_flags(spelt[0])),
        ]

    def tuning_flags(self, settings: Optimising) -> list[str]:
        return _inherited(settings, self.learning_rate)

    def first_flags(self, settings: Optimising) -> list[str]:
        learning_rate = self.learning_rate if settings.lr is None else settings.lr
        return [*self.architecture, f"--lr={learning_rate:g}", "--label-smoothing=0.1"]

    def write_vocabulary(self, folder: Path) -> None:
        train_sentencepiece(self.texts, self.vocab_size, folder / MODEL)
        subword_encoder(folder / MODEL)[0].save(str(folder / "dict.txt"))

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        return subword_encoder(vocabulary / MODEL, vocabulary / "dict.txt")


class HubKind(ModelKind):
    def __init__(self, recipe: "Recipe") -> None:
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of  # needs transformers

        self.recipe, tokenizer = recipe, tokenizer_of(recipe.origin)
        self.vocabulary_inputs, self.is_language_model = [tokenizer.fingerprint], tokenizer.is_causal
        self.is_saved_in_bf16 = tokenizer.is_saved_in_bf16

    def spell(self, direction: Direction) -> Direction:
        return _without_dashes(direction)

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        spelt = list(map(self.spell, directions))
        flags = ["--task=ext_hub", *language_flags(spelt[0])]
        return [*flags, f"--lang-pairs={_pairs(spelt)}"] if len(spelt) > 1 else flags

    def tuning_flags(self, settings: Optimising) -> list[str]:
        """A model that has been trained goes on in the same way."""
        rank = 0 if self.recipe.lora or self.recipe.own_weights else settings.lora_rank
        usual = LORA_LR if rank or self.recipe.lora else FULL_HUB_LR
        learning_rate = usual if settings.lr is None else settings.lr
        flags = ["--arch=ext_hub", f"--lr={learning_rate:g}"]
        return [*flags, f"--lora-rank={rank}"] if rank else flags

    def write_vocabulary(self, folder: Path) -> None:
        from fairseq_ext.loading.hub.exchange import write_dictionaries

        write_dictionaries(self.recipe.origin, folder)

    def encoder(self, vocabulary: Path, direction: Direction, *, target: bool) -> Encoder:
        from fairseq_ext.loading.hub.dictionary import HubDictionary

        return HubDictionary(self.recipe.origin, target), str


def _inherited(settings: Optimising, first_learning_rate: float) -> list[str]:
    learning_rate = first_learning_rate / 2 if settings.lr is None else settings.lr
    return [f"--arch={ARCHITECTURE}", f"--lr={learning_rate:g}", "--dropout=0.1", "--label-smoothing=0.1"]


def _without_dashes(direction: Direction) -> Direction:
    """fairseq splits a pair at its dash."""
    return Direction(*(code.replace("-", "_") for code in direction))


def _pairs(directions: Sequence[Direction]) -> str:
    return ",".join(map("-".join, directions))


def language_flags(direction: Direction) -> list[str]:
    return [f"--source-lang={direction.source}", f"--target-lang={direction.target}"]
