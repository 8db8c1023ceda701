"""The settings of `self-train`, `cycle` and `distill`: YAML files and overrides, and the checks that need no model."""

import os
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Optional, TypeVar

import yaml
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from typing_extensions import Self

from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import read_raw_lines

PAIRS = ("backward", "forward", "both")
UNSUPERVISED_ROUND_TRIP_SHARE, MOST_ROUND_TRIP_SHARE = 0.25, 0.9


@dataclass
class Labelling:
    flags: str = "--beam 2"  # for fairseq-generate, or across vocabularies for fairseq-ext translate
    per_round: Optional[int] = None  # sentences of each text; None: what a round's training reads; 0: all
    shards: Optional[int] = None  # None: as many as this machine's GPUs can run at once
    into: Optional[str] = None  # translate only into this language, and learn the other direction backwards
    filter: bool = True
    round_trip: Optional[float] = None  # the share of labels to drop for coming back worst; None: by the kind of run


@dataclass
class Optimising:
    updates: int = 1000
    max_tokens: int = 2000
    lr: Optional[float] = None  # None: a learning rate that suits the model
    lora_rank: int = 16  # for hub models; 0 trains all weights
    flags: str = ""  # for fairseq-train


@dataclass
class Training(Optimising):
    pairs: str = "backward"
    last_pairs: Optional[str] = None  # in place of `pairs`, in the last round
    soft: Optional[bool] = None  # None: soft targets, except for a cycle's model, which is its own teacher
    denoise: bool = False
    parallel_copies: int = 2
    keep_examples: bool = True  # keep the few-shot examples in a student's prompt


@dataclass
class Building(Optimising):
    updates: int = 5000
    max_tokens: int = 4000
    start: Optional[str] = None  # None: from scratch
    pivot: Optional[str] = None  # the language that is paired with the auxiliary ones; the source by default
    vocab_size: int = 8000
    rounds: int = 1  # of back-translation, where a pair has no parallel text
    least_round_trip: float = 20.0  # the start's chrF2 through an auxiliary language that has no parallel text


@dataclass
class Evaluating:
    flags: str = ""  # for fairseq-ext translate
    held_out: int = 200  # monolingual sentences for the round trip, without validation pairs
    least_chrf: float = 10.0


@dataclass
class Jobs:
    cluster: str = "local"
    gpus: Optional[int] = None  # for each job; None: one if this machine has any, and one on SLURM
    parallel: Optional[int] = None  # None: as many as the cores or GPUs allow, and all on SLURM
    slurm: dict[str, Any] = field(default_factory=dict)  # submitit's parameters, such as partition and time


@dataclass
class Settings:
    folder: str = MISSING
    source_lang: str = MISSING
    target_lang: str = MISSING
    both_directions: bool = True
    # Each is the prefix of PREFIX.LANG.
    mono: str = MISSING
    parallel: Optional[str] = None
    valid: Optional[str] = None
    test: Optional[str] = None
    sentences: Optional[int] = None  # how many to use of each monolingual text; None: all
    split: bool = True  # False: each line of the monolingual text is one sentence
    teacher: Any = None  # models that label and do not learn: a list, or paths joined as in --path
    model_flags: str = ""  # as fairseq-ext translate takes them
    examples: Optional[str] = None
    shots: Optional[int] = None
    rounds: int = 3
    patience: Optional[int] = 1
    least_gain: float = 0.1
    promote_worse: bool = False
    seed: int = 1
    bf16: Optional[bool] = None  # None: on a GPU, for hub models that were saved in it
    label: Labelling = field(default_factory=Labelling)
    train: Training = field(default_factory=Training)
    evaluate: Evaluating = field(default_factory=Evaluating)
    jobs: Jobs = field(default_factory=Jobs)

    @property
    def pair(self) -> Direction:
        return Direction(self.source_lang, self.target_lang)

    @property
    def directions(self) -> list[Direction]:
        """The directions that are learnt and scored."""
        return [self.pair, self.pair.reversed()] if self.both_directions else [self.pair]

    @property
    def teachers(self) -> list[str]:
        given = [] if self.teacher is None else self.teacher if isinstance(self.teacher, list) else [self.teacher]
        paths = [path for each in given for path in (each.split(os.pathsep) if isinstance(each, str) else [""])]
        if not all(paths):
            raise InputError(f"teacher must be a model's path or name, or a list of them, not {self.teacher!r}")
        return paths

    @property
    def round_trip_share(self) -> float:
        return self.label.round_trip or 0.0

    def for_last_round(self) -> Self:
        return replace(self, train=replace(self.train, pairs=self.train.last_pairs or self.train.pairs))

    def by_forward_pairs(self, learnt: Sequence[Direction]) -> list[Direction]:
        """Those that are learnt from translations in the same direction."""
        into = self.label.into
        return [x for x in learnt if (x.target == into if into in x else self.train.pairs != "backward")]

    def by_backward_pairs(self, learnt: Sequence[Direction]) -> list[Direction]:
        into = self.label.into
        return [x for x in learnt if (x.source == into if into in x else self.train.pairs != "forward")]

    def to_label(self, learnt: Sequence[Direction]) -> list[Direction]:
        backward = [direction.reversed() for direction in self.by_backward_pairs(learnt)]
        return list(dict.fromkeys([*self.by_forward_pairs(learnt), *backward]))

    @property
    def ever_labelled(self) -> list[Direction]:
        return list(dict.fromkeys(x for each in (self, self.for_last_round()) for x in each.to_label(self.directions)))

    def check(self) -> None:
        if self.source_lang == self.target_lang:
            raise InputError("source_lang and target_lang are the same")
        if os.pathsep in os.path.abspath(self.folder):
            raise InputError(f"the folder's path has a {os.pathsep!r}, at which fairseq splits paths")
        for name, pairs in {"pairs": self.train.pairs, "last_pairs": self.train.last_pairs or PAIRS[0]}.items():
            if pairs not in PAIRS:
                raise InputError(f"train.{name} must be one of {', '.join(PAIRS)}, not {pairs!r}")
        if self.label.into not in (None, *self.pair):
            raise InputError("label.into must be source_lang or target_lang")
        if self.jobs.cluster not in ("local", "slurm"):
            raise InputError(f"jobs.cluster must be local or slurm, not {self.jobs.cluster!r}")
        if {"nodes", "ntasks_per_node"} & {*self.jobs.slurm}:
            raise InputError("a job is one task on one node: ask for more with jobs.gpus")
        if self.shots is not None and not self.examples:
            raise InputError("shots needs examples")
        self.at_least(1, "rounds", "patience", "sentences", "label.shards", "train.updates", "train.max_tokens")
        self.at_least(1, "evaluate.held_out", "jobs.parallel")
        self.at_least(0, "seed", "least_gain", "train.lr", "train.lora_rank", "train.parallel_copies", "jobs.gpus")
        self.at_least(0, "label.per_round")
        check_range("label.round_trip", self.label.round_trip, most=MOST_ROUND_TRIP_SHARE)
        for flags in (self.model_flags, self.label.flags, self.train.flags, self.evaluate.flags):
            split_flags(flags)

    def at_least(self, least: int, *names: str) -> None:
        for name in names:
            group, _, key = name.rpartition(".")
            value = getattr(getattr(self, group) if group else self, key)
            check_range(name, value)
            if value is not None and value < least:
                raise InputError(f"{name} must be at least {least}, not {value}")


@dataclass
class SelfTrainSettings(Settings):
    members: list[str] = field(default_factory=list)
    auxiliary: dict[str, Optional[str]] = field(default_factory=dict)  # each language's parallel text, if it has any
    build: Building = field(default_factory=Building)
    control: bool = False

    @property
    def round_trip_share(self) -> float:
        """Without real pairs, nothing else holds a member to the meaning of its source."""
        if self.label.round_trip is None and self.label.filter and self.auxiliary and not self.parallel:
            return UNSUPERVISED_ROUND_TRIP_SHARE
        return super().round_trip_share

    def check(self) -> None:
        super().check()
        if bool(self.members) == bool(self.auxiliary):
            raise InputError("give either members, or auxiliary languages to build them with")
        if self.members and self.build != Building():
            raise InputError("the build settings are for auxiliary languages, and members exist already")
        if shared := {*self.auxiliary} & {*self.pair}:
            raise InputError(f"{shared.pop()} is in the main pair, so it cannot be auxiliary")
        if self.build.pivot not in (None, *self.pair):
            raise InputError("build.pivot must be source_lang or target_lang")
        if self.auxiliary and not self.build.start and not (self.parallel and all(self.auxiliary.values())):
            raise InputError("without parallel text for every pair, members need a pretrained model: give build.start")
        self.at_least(1, "build.updates", "build.max_tokens", "build.vocab_size", "build.rounds")
        self.at_least(0, "build.lr", "build.lora_rank", "build.least_round_trip")
        split_flags(self.build.flags)


@dataclass
class CycleSettings(Settings):
    model: str = MISSING
    student: Optional[str] = None
    both_directions: bool = False
    sentences: Optional[int] = 20_000
    train: Training = field(default_factory=lambda: Training(pairs="forward"))


@dataclass
class StudentTraining(Training):
    updates: Optional[int] = None  # type: ignore[assignment]  # None: as many as the text can use
    pairs: str = "forward"


@dataclass
class DistillSettings(Settings):
    teacher: Any = MISSING
    student: str = "tiny"  # a preset, a checkpoint or a hub model
    vocab_size: Optional[int] = None  # of a preset; None: by the amount of text
    greedy_loss: float = 0.5  # the most chrF2 that decoding without a beam may cost
    both_directions: bool = False
    rounds: int = 1
    train: StudentTraining = field(default_factory=StudentTraining)

    def check(self) -> None:
        super().check()
        if not self.teachers:
            raise InputError("give teacher")
        self.at_least(1, "vocab_size")
        self.at_least(0, "greedy_loss")


Kind = TypeVar("Kind", bound=Settings)


def read_settings(kind: type[Kind], arguments: Sequence[str]) -> Kind:
    """Each argument is a YAML file or an override such as train.lr=1e-3. Later ones win."""
    config, where = OmegaConf.structured(kind), "the settings"
    try:
        for where in arguments:
            is_override = "=" in where and not os.path.isfile(where)
            config = OmegaConf.merge(config, _override(where) if is_override else _file(where))
        where = "the settings"
        if missing := OmegaConf.missing_keys(config):
            raise InputError(f"give {', '.join(sorted(missing))}")
        settings: Any = OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        key = f"{error.full_key}: " if error.full_key else ""
        raise InputError(f"{where}: {key}{str(error).splitlines()[0]}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None
    if "False" in (*settings.pair, *getattr(settings, "auxiliary", ())):
        raise InputError("YAML reads a bare no as false: write Norwegian as 'no', in quotes")
    settings.check()
    return settings


def split_flags(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise InputError(f"cannot read the flags {flags!r}: {error}") from None


def _override(text: str) -> DictConfig:
    name, _, value = text.lstrip("+").partition("=")
    if not name.endswith(("flags", "_lang", ".into")):
        return OmegaConf.from_dotlist([f"{name}={value}"])
    config = OmegaConf.create()
    OmegaConf.update(config, name, value)  # as a plain string, since YAML would read `no` as false
    return config


def _file(path: str) -> DictConfig:
    text = "\n".join(re.sub(r"\s", " ", line).rstrip() for line in read_raw_lines(path))
    config = OmegaConf.create(unicodedata.normalize("NFC", text))
    if not isinstance(config, DictConfig):
        raise InputError(f"{path} must hold settings, such as 'rounds: 3'")
    return config
