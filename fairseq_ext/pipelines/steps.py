"""The stages that a run is made of, each as the plain commands that do its work."""

import copy
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.flags import names_in
from fairseq_ext.pipelines import texts, training_folder
from fairseq_ext.pipelines.model_flags import HubKind, ModelKind, RunModel, ScratchKind, file_flags
from fairseq_ext.pipelines.preparation import binarise
from fairseq_ext.pipelines.settings import Optimising, Settings, split_flags
from fairseq_ext.pipelines.stages import Run, Stage
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.options import TEXT_ONLY

PLUGIN = "--user-dir=fairseq_ext"
TRAINING_FLAGS = (
    *("--optimizer=adam", "--adam-betas=(0.9,0.98)", "--clip-norm=1", "--lr-scheduler=polynomial_decay"),
    # The loop validates, on raw text. fairseq loads a validation split even so, and this one is always there.
    *("--disable-validation", "--valid-subset=train", "--skip-invalid-size-inputs-valid-test"),
)
SAVING_FLAGS = (
    *("--no-epoch-checkpoints", "--save-interval=1000000", "--save-interval-updates=200", "--keep-interval-updates=1"),
    *("--log-format=simple", "--log-interval=10"),
)
WARM_UP_SHARE = 0.06
PRECISIONS = {"fp32", "fp16", "bf16", "int8", "amp", "memory_efficient_fp16", "memory_efficient_bf16"}

Parallel = Mapping[Direction, str]  # each direction's prefix


@dataclass(frozen=True)
class TrainingPlan:
    """What one model learns."""

    directions: Sequence[Direction]
    parallel: Parallel
    soft: bool = True  # unless the settings say


class Labels(NamedTuple):
    """The stores from which one model learns the translations of one text. Each is None if it is not needed."""

    forward: Path | None  # for learning to write the translations
    backward: Path | None  # for learning to write the text
    is_hard: bool = False  # both are then read backwards: see pair_stores.py


class Steps:
    def __init__(self, run: Run, owners: Mapping[ModelKind, ModelKind]) -> None:
        """Models with one vocabulary use the files of one of them, its owner."""
        self.run, self.owners = run, owners
        self.settings: Settings = run.settings
        self.on_gpu = bool(run.cluster.gpus)
        self.workers = [] if self.on_gpu else ["--num-workers=0"]
        self.shards = self.settings.label.shards or run.cluster.gpu_slots

    def for_last_round(self) -> "Steps":
        other = copy.copy(self)
        other.settings = self.settings.for_last_round()
        return other

    def owner(self, kind: ModelKind) -> ModelKind:
        return self.owners.get(kind, kind)

    def share_vocabulary(self, models: Iterable[RunModel]) -> bool:
        return len({self.owner(model.kind) for model in models}) == 1

    def vocabulary(self, kind: ModelKind) -> Path:
        owner = self.owner(kind)
        stage = self.run.stage("vocabulary", owner.vocabulary_inputs)
        stage.work, stage.shown = owner.write_vocabulary, "# the dictionaries and the subword model"
        self.run.finish("vocabulary", [stage])
        return stage.folder

    def wants_soft_targets(self, plan: TrainingPlan) -> bool:
        soft = self.settings.train.soft
        return bool(self.settings.by_forward_pairs(plan.directions)) and (plan.soft if soft is None else soft)

    def with_precision(self, flags: str, models: Sequence[RunModel], *, for_translate: bool = False) -> list[str]:
        """The user's flags, and before them the precision of the settings, unless they name one."""
        own, wanted = split_flags(flags), self.settings.bf16
        if names_in(own) & PRECISIONS:
            return own
        if for_translate:  # which follows the models' saved precision by itself
            return own if wanted is None else ["--bf16" if wanted else "--fp32", *own]
        if wanted is None:
            wanted = self.run.cluster.has_bf16_gpus and all(model.kind.is_saved_in_bf16 for model in models)
        return ["--bf16", *own] if wanted else own

    def needs_plain_text(self) -> bool:
        """Whether the labels are chosen or filtered in a way that fairseq-generate and a store cannot."""
        return bool(self.settings.round_trip_share or names_in(split_flags(self.settings.label.flags)) & TEXT_ONLY)

    def distil(
        self, student: RunModel, plan: TrainingPlan, labels: Mapping[Direction, Labels], number: int
    ) -> tuple[Stage, RunModel]:
        training, directions = self.settings.train, plan.directions
        forward = [labels[each] for each in self.settings.by_forward_pairs(directions)]
        backward = [labels[each.reversed()] for each in self.settings.by_backward_pairs(directions)]
        by_language = {direction.source: each for direction, each in labels.items()} if training.denoise else {}
        readings = {
            "--soft-targets": [each.forward for each in forward if not each.is_hard],
            "--reversed-soft-targets": [
                *(each.forward for each in forward if each.is_hard),
                *(each.backward for each in backward),
            ],
            "--denoising-stores": [each.backward for each in by_language.values()],
        }
        parallel = plan.parallel if training.parallel_copies else {}
        flags = [
            "--criterion=topk_distillation",
            *(f"{flag}={joined(filter(None, stores))}" for flag, stores in readings.items() if stores),
        ]
        if readings["--soft-targets"] and not self.wants_soft_targets(plan):
            flags.append("--distill-alpha=0")
        if parallel:
            flags.append(f"--parallel-copies={training.parallel_copies}")
        if isinstance(student.kind, HubKind) and not training.keep_examples:
            flags.append("--prompt-shots=0")
        if isinstance(student.kind, ScratchKind) and not student.exists:
            flags += student.kind.first_flags(training)
        else:
            flags += [*student.kind.tuning_flags(training), f"--finetune-from-model={student.path}"]
        flags.append(f"--seed={self.settings.seed + number}")
        return self.train(RunModel(student.name, Path(), student.kind, number), directions, parallel, flags, training)

    def train(
        self,
        model: RunModel,
        directions: Sequence[Direction],
        parallel: Parallel,
        flags: list[str],
        settings: Optimising,
    ) -> tuple[Stage, RunModel]:
        """`model` names the result, whose path is not yet known."""
        updates, gpus = settings.updates, self.run.cluster.gpus
        flags = [
            str(self._parallel_data(model.kind, parallel) if parallel else self.vocabulary(model.kind)),
            PLUGIN,
            *model.kind.task_flags(directions, training=True),
            *flags,
            *TRAINING_FLAGS,
            *(f"--max-update={updates}", f"--total-num-update={updates}", f"--max-tokens={settings.max_tokens}"),
            f"--warmup-updates={round(WARM_UP_SHARE * updates)}",
            f"--distributed-world-size={max(gpus, 1)}",
        ]
        own = self.with_precision(settings.flags, [model])
        stage = self.run.stage(f"train.{model.title}", [*flags, *own])
        board = self.run.folder / "tensorboard" / stage.folder.name
        saving = [f"--save-dir={stage.folder}", f"--tensorboard-logdir={board}"]
        stage.add_job(
            [["fairseq-train", *flags, *SAVING_FLAGS, *self.workers, *own, *saving]],
            is_done=partial(training_folder.is_trained, stage.folder, updates),
            tidy=partial(training_folder.keep_only_the_model, stage.folder),
        )
        stage.progress = lambda: training_folder.updates_in_log(stage.folder) / updates
        return stage, RunModel(model.name, stage.folder / training_folder.LAST, model.kind, model.round)

    def translate_command(self, models: Sequence[RunModel], direction: Direction) -> list[str]:
        """It names the models and the languages."""
        spelt = self.owner(models[0].kind).spell(direction) if self.share_vocabulary(models) else direction
        return ["fairseq-ext", "translate", *self.model_flags(models), "-s", spelt.source, "-t", spelt.target]

    def evaluation_command(self, models: Sequence[RunModel], direction: Direction) -> list[str]:
        flags = ["--any-direction"]  # a student is scored before it has learnt the direction
        flags += [] if self.settings.split else ["--no-split"]
        flags += [
            *self.with_precision(self.settings.evaluate.flags, models, for_translate=True),
            *models[0].search_flags,
        ]
        return [*self.translate_command(models, direction), *flags]

    def translation(self, models: Sequence[RunModel], direction: Direction, source: Path) -> list[str]:
        """A command for evaluating, which lacks only its output."""
        return [*self.evaluation_command(models, direction), "--quiet", f"--input={source}"]

    def held_out(self, language: str) -> Path:
        stage = self.run.stage(f"held-out.{language}", self.monolingual_inputs(language, held_out=True))
        lines = texts.monolingual(self.settings, language, held_out=True)
        stage.work = lambda folder: (folder / "text").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        stage.shown = "# the first monolingual sentences, for the round trip"
        self.run.finish(f"hold out {language}", [stage])
        return stage.folder / "text"

    def deliver(self, model: RunModel) -> Path:
        """A folder with all that the model needs."""
        vocabulary = self.vocabulary(model.kind)

        def fill(folder: Path) -> None:
            shutil.copytree(vocabulary, folder, dirs_exist_ok=True)
            shutil.copyfile(model.path, folder / "model.pt")

        stage = self.run.stage(f"deliver.{model.title}", [model.path, vocabulary])
        stage.work, stage.shown = fill, f"# a copy of {model.path}, with its vocabulary"
        self.run.finish(f"deliver {model.title}", [stage])
        return stage.folder

    def model_flags(self, models: Sequence[RunModel]) -> list[str]:
        """What `translate` needs to load them."""
        if not self.share_vocabulary(models):  # there is only one --data, so each must lie beside its dictionaries
            paths = (self.deliver(model) / "model.pt" if self._lies_alone(model) else model.path for model in models)
            return [f"--path={joined(paths)}", *file_flags(models)]
        flags, kind = [f"--path={joined(model.path for model in models)}", *file_flags(models)], models[0].kind
        return flags if isinstance(kind, HubKind) else [*flags, f"--data={self.vocabulary(kind)}"]

    def _lies_alone(self, model: RunModel) -> bool:
        """Whether this run trained it, and it needs dictionaries."""
        return model.path.is_relative_to(self.run.folder / "stages") and not isinstance(model.kind, HubKind)

    def monolingual_inputs(
        self, language: str, portion: range | None = None, *, held_out: bool = False
    ) -> list[object]:
        settings = self.settings
        inputs: list[object] = [texts.file_of(settings.mono, language)]
        if held_out:
            inputs.append(settings.evaluate.held_out)
        else:
            inputs += [bool(settings.valid) or settings.evaluate.held_out, settings.sentences, *filter(None, [portion])]
        return [*inputs, "split"] if self.run.splits(language) else inputs

    def monolingual_data(self, kind: ModelKind, direction: Direction, number: int) -> Path:
        portion = self.run.portion(direction.source, number)
        lines = texts.to_label(self.settings, direction.source, portion)
        return self._data(kind, "mono", self.monolingual_inputs(direction.source, portion), {(direction, False): lines})

    def _parallel_data(self, kind: ModelKind, parallel: Parallel) -> Path:
        files = {
            (direction, target): texts.file_of(prefix, direction[target])
            for direction, prefix in parallel.items()
            for target in (False, True)
        }
        sides = {(each, target): texts.parallel(parallel[each], each, target=target) for each, target in files}
        return self._data(kind, "train", list(files.values()), sides)

    def _data(
        self, kind: ModelKind, split: str, inputs: list[object], sides: Mapping[tuple[Direction, bool], Iterable[str]]
    ) -> Path:
        """A fairseq data folder. `sides` has the lines of each direction's source (False) and target (True)."""
        owner, vocabulary = self.owner(kind), self.vocabulary(kind)

        def write(folder: Path) -> None:
            shutil.copytree(vocabulary, folder, dirs_exist_ok=True)
            for (direction, target), lines in sides.items():
                spelt = owner.spell(direction)
                prefix = folder / f"{split}.{'-'.join(spelt)}.{spelt[target]}"
                binarise(lines, str(prefix), *owner.encoder(vocabulary, direction, target=target))

        pairs = ["-".join(direction) for direction, target in sides if not target]
        stage = self.run.stage(f"data.{split}.{'.'.join(pairs)}", [vocabulary, *inputs])
        stage.work, stage.shown = write, f"# the {split} split, binarised"
        self.run.finish(f"prepare {split} {', '.join(pairs)}", [stage])
        return stage.folder


def title_of(models: Sequence[RunModel]) -> str:
    return models[0].title if len(models) == 1 else f"ensemble-r{max(model.round for model in models)}"


def joined(paths: Iterable[Path]) -> str:
    return os.pathsep.join(map(str, paths))
