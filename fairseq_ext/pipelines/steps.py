"""The stages that a run is made of, each as the plain commands that do its work."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq_ext.data.soft_targets.layout import INDEX, MANIFEST, Manifest
from fairseq_ext.errors import InputError
from fairseq_ext.flags import LENGTH_FLAGS, names_in
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.models import find_model
from fairseq_ext.pipelines import texts, training_folder
from fairseq_ext.pipelines.model_flags import FairseqKind, HubKind, ModelKind, RunModel
from fairseq_ext.pipelines.preparation import binarise
from fairseq_ext.pipelines.settings import Optimising, Settings, split_flags
from fairseq_ext.pipelines.stages import Run, Stage
from fairseq_ext.text.layouts import Direction

PLUGIN = "--user-dir=fairseq_ext"
LABEL_FLAGS = (
    *("--gen-subset=mono", "--quiet", "--skip-invalid-size-inputs-valid-test"),
    *("--max-len-a=2", "--max-len-b=10"),
)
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
BATCH_SENTENCES = {False: 64, True: 256}  # by whether there is a GPU

Parallel = Mapping[Direction, str]  # each direction's prefix


@dataclass(frozen=True)
class TrainingPlan:
    """What one model learns."""

    directions: Sequence[Direction]
    parallel: Parallel
    soft: bool = True  # unless the settings say


@dataclass(frozen=True)
class Start:
    """A model that the user named, and the stage that imports it, if it needs one."""

    model: RunModel
    given: str  # it can be loaded already, for the checks
    stage: Stage | None = None


def starting_model(run: Run, name: str, given: str) -> Start:
    settings, found = run.settings, find_model(given)
    flags = split_flags(settings.model_flags)
    examples = [f"--prompt-examples={os.path.abspath(settings.examples)}"] if settings.examples else []
    if isinstance(found, Checkpoint):
        if examples:
            raise InputError(f"examples are for prompted hub models, and {given} is a fairseq model")
        return Start(RunModel(name, Path(found.path).absolute(), FairseqKind(found, flags, settings.pair)), given)
    kind = HubKind(found.recipe)
    if found.is_checkpoint:
        if examples or flags:
            raise InputError(f"{given} has its own prompt: give examples and model_flags only with a name or a folder")
        return Start(RunModel(name, Path(found.path).absolute(), kind), given)
    shots = [] if settings.shots is None else [f"--prompt-shots={settings.shots}"]
    flags = ["-s", settings.source_lang, "-t", settings.target_lang, *examples, *shots, *flags]
    # A name is pinned by the stage itself, so that a new commit on the hub does not start the run again.
    content = [kind.recipe.origin.revision, *sorted(Path(given).glob("adapter_*"))] if os.path.isdir(given) else []
    stage = run.stage(f"import.{name}", [*(content or [given]), *flags])
    command = ["fairseq-ext", "import", given, *flags, f"--output={stage.folder / 'model'}"]
    stage.add_job([command], is_done=(stage.folder / "model").exists)
    return Start(RunModel(name, stage.folder / "model" / "model.pt", kind), given, stage)


def names_for(paths: Sequence[str]) -> list[str]:
    """Short, distinct, and safe in a file's name."""
    for part in (lambda path: path.stem if path.suffix == ".pt" else path.name, lambda path: path.parent.name):
        names = [re.sub(r"[^\w.-]+", "-", part(Path(path).absolute()))[:60] for path in paths]
        if len({*names, "", "mean", "ensemble"}) == len(names) + 3:
            return names
    return [f"member-{number}" for number in range(1, len(paths) + 1)]


class Steps:
    def __init__(self, run: Run, kind: ModelKind) -> None:
        """All models have the vocabulary of `kind`."""
        self.run, self.kind = run, kind
        self.settings: Settings = run.settings
        self.on_gpu = bool(run.cluster.gpus)
        self.workers = [] if self.on_gpu else ["--num-workers=0"]
        stage = run.stage("vocabulary", kind.vocabulary_inputs)
        stage.work, stage.shown = kind.write_vocabulary, "# the dictionaries and the subword model"
        run.finish("vocabulary", [stage])
        self.vocabulary = stage.folder

    def label(self, teachers: Sequence[RunModel], direction: Direction, number: int) -> Stage:
        """Its folder has the `store`."""
        settings, own = self.settings, split_flags(self.settings.label.flags)
        flags = [
            str(self._monolingual_data(direction)),
            PLUGIN,
            *teachers[0].kind.task_flags([direction], training=False),
            f"--path={_joined(model.path for model in teachers)}",
            *LABEL_FLAGS,
        ]
        if settings.train.pairs == "backward":  # which reads no distributions
            flags.append("--soft-targets-k=1")
        if "--sampling" in own:
            flags.append(f"--seed={settings.seed + number}")
        name = f"label.{'-'.join(direction)}.{title_of(teachers)}"
        # Labels that were begun under the fixed limit are finished under it.
        if not (names_in(own) & LENGTH_FLAGS or self.run.stage(name, [*flags, *own]).folder.exists()):
            flags.append("--fit-max-len")
        stage = self.run.stage(name, [*flags, *own])
        store, shards = stage.folder / "store", settings.label.shards
        flags += [f"--batch-size={BATCH_SENTENCES[self.on_gpu]}", *self.workers, *own, f"--save-soft-targets={store}"]
        for shard in range(shards):
            share = [f"--num-shards={shards}", f"--shard-id={shard}"] if shards > 1 else []
            stage.add_job([["fairseq-generate", *flags, *share]], f"shard-{shard}-of-{shards}")
        stage.progress = partial(_stored_share, store)
        return stage

    def filter(self, labelled: Stage, teacher: RunModel) -> Stage:
        """Its folder has the `store`."""
        command = ["fairseq-ext", "filter", str(labelled.folder / "store"), *self._model_flags([teacher])]
        stage = self.run.stage(labelled.folder.stem.replace("label", "filter", 1), command)
        store = stage.folder / "store"
        stage.add_job([[*command, f"--output={store}"]], is_done=store.exists)
        return stage

    def distil(
        self, student: RunModel, plan: TrainingPlan, stores: Mapping[Direction, Path], number: int
    ) -> tuple[Stage, RunModel]:
        training, directions = self.settings.train, plan.directions
        soft = plan.soft if training.soft is None else training.soft
        readings = {
            "--soft-targets": directions if training.pairs != "backward" else [],
            "--reversed-soft-targets": [each.reversed() for each in directions] if training.pairs != "forward" else [],
            "--denoising-stores": list({each.source: each for each in stores}.values()) if training.denoise else [],
        }
        parallel = plan.parallel if training.parallel_copies else {}
        flags = [
            "--criterion=topk_distillation",
            *(f"{flag}={_joined(stores[each] for each in read)}" for flag, read in readings.items() if read),
        ]
        if not soft and training.pairs != "backward":
            flags.append("--distill-alpha=0")
        if parallel:
            flags.append(f"--parallel-copies={training.parallel_copies}")
        if isinstance(student.kind, HubKind) and not training.keep_examples:
            flags.append("--prompt-shots=0")
        flags += [
            *student.kind.tuning_flags(training),
            f"--finetune-from-model={student.path}",
            f"--seed={self.settings.seed + number}",
        ]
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
            str(self._parallel_data(parallel) if parallel else self.vocabulary),
            PLUGIN,
            *model.kind.task_flags(directions, training=True),
            *flags,
            *TRAINING_FLAGS,
            *(f"--max-update={updates}", f"--total-num-update={updates}", f"--max-tokens={settings.max_tokens}"),
            f"--warmup-updates={round(WARM_UP_SHARE * updates)}",
            f"--distributed-world-size={max(gpus, 1)}",
        ]
        own = split_flags(settings.flags)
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

    def translation(self, models: Sequence[RunModel], direction: Direction, source: Path) -> list[str]:
        """A command that lacks only its output."""
        spelt = self.kind.spell(direction)
        flags = [*self._model_flags(models), "-s", spelt.source, "-t", spelt.target]
        flags += ["--any-direction"]  # a student is scored before it has learnt the direction
        flags += [] if self.settings.split else ["--no-split"]
        return [
            "fairseq-ext",
            "translate",
            *flags,
            *split_flags(self.settings.evaluate.flags),
            "--quiet",
            f"--input={source}",
        ]

    def held_out(self, language: str) -> Path:
        stage = self.run.stage(f"held-out.{language}", self._monolingual_inputs(language, held_out=True))
        lines = texts.monolingual(self.settings, language, held_out=True)
        stage.work = lambda folder: (folder / "text").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        stage.shown = "# the first monolingual sentences, for the round trip"
        self.run.finish(f"hold out {language}", [stage])
        return stage.folder / "text"

    def deliver(self, model: RunModel) -> Path:
        """A folder with all that the model needs."""

        def copy(folder: Path) -> None:
            shutil.copytree(self.vocabulary, folder, dirs_exist_ok=True)
            shutil.copyfile(model.path, folder / "model.pt")

        stage = self.run.stage(f"deliver.{model.title}", [model.path, self.vocabulary])
        stage.work, stage.shown = copy, f"# a copy of {model.path}, with its vocabulary"
        self.run.finish(f"deliver {model.title}", [stage])
        return stage.folder

    def _model_flags(self, models: Sequence[RunModel]) -> list[str]:
        path = f"--path={_joined(model.path for model in models)}"
        if isinstance(self.kind, HubKind):
            return [path]
        return [path, *split_flags(self.settings.model_flags), f"--data={self.vocabulary}"]

    def _monolingual_inputs(self, language: str, *, held_out: bool = False) -> list[object]:
        settings = self.settings
        inputs = [texts.file_of(settings.mono, language), bool(settings.valid) or settings.evaluate.held_out]
        if not held_out:
            inputs.append(settings.sentences)
        return [*inputs, "split"] if self.run.splits(language) else inputs

    def _monolingual_data(self, direction: Direction) -> Path:
        lines = texts.monolingual(self.settings, direction.source)
        return self._data("mono", self._monolingual_inputs(direction.source), {(direction, False): lines})

    def _parallel_data(self, parallel: Parallel) -> Path:
        files = {
            (direction, target): texts.file_of(prefix, direction[target])
            for direction, prefix in parallel.items()
            for target in (False, True)
        }
        sides = {(each, target): texts.parallel(parallel[each], each, target=target) for each, target in files}
        return self._data("train", list(files.values()), sides)

    def _data(self, split: str, inputs: list[object], sides: Mapping[tuple[Direction, bool], Iterable[str]]) -> Path:
        """A fairseq data folder. `sides` has the lines of each direction's source (False) and target (True)."""

        def write(folder: Path) -> None:
            shutil.copytree(self.vocabulary, folder, dirs_exist_ok=True)
            for (direction, target), lines in sides.items():
                spelt = self.kind.spell(direction)
                prefix = folder / f"{split}.{'-'.join(spelt)}.{spelt[target]}"
                binarise(lines, str(prefix), *self.kind.encoder(self.vocabulary, direction, target=target))

        pairs = ["-".join(direction) for direction, target in sides if not target]
        stage = self.run.stage(f"data.{split}.{'.'.join(pairs)}", [self.vocabulary, *inputs])
        stage.work, stage.shown = write, f"# the {split} split, binarised"
        self.run.finish(f"prepare {split} {', '.join(pairs)}", [stage])
        return stage.folder


def title_of(models: Sequence[RunModel]) -> str:
    return models[0].title if len(models) == 1 else f"ensemble-r{max(model.round for model in models)}"


def _joined(paths: Iterable[Path]) -> str:
    return os.pathsep.join(map(str, paths))


def _stored_share(store: Path) -> float:
    if not (store / MANIFEST).exists():
        return 0.0
    stored = sum(part.stat().st_size for part in store.glob("*.index")) // INDEX.itemsize
    return stored / (Manifest.read(store).sentences or 1)
