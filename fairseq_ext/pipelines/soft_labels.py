"""Labelling for a learner that has its teachers' vocabulary: a store with their top tokens at every position."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq_ext.data.soft_targets.layout import INDEX, MANIFEST, Manifest
from fairseq_ext.flags import LENGTH_FLAGS, names_in
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.stages import Stage
from fairseq_ext.pipelines.steps import PLUGIN, Labels, Steps, joined, title_of
from fairseq_ext.text.layouts import Direction

LABEL_FLAGS = (
    *("--gen-subset=mono", "--quiet", "--skip-invalid-size-inputs-valid-test"),
    *("--max-len-a=2", "--max-len-b=10"),
)
BATCH_SENTENCES = {False: 64, True: 256}  # by whether there is a GPU


@dataclass(frozen=True)
class SoftLabeller:
    steps: Steps
    teachers: Sequence[RunModel]
    direction: Direction
    round: int

    def label(self) -> Stage:
        """Its folder has the `store`."""
        steps, teachers, direction = self.steps, self.teachers, self.direction
        settings, own = steps.settings, steps.with_precision(steps.settings.label.flags, teachers)
        flags = [
            str(steps.monolingual_data(teachers[0].kind, direction, self.round)),
            PLUGIN,
            *teachers[0].kind.task_flags([direction], training=False),
            f"--path={joined(model.path for model in teachers)}",
            *LABEL_FLAGS,
        ]
        if not settings.by_forward_pairs([direction]):  # backward pairs need no distributions
            flags.append("--soft-targets-k=1")
        if "--sampling" in own:
            flags.append(f"--seed={settings.seed + self.round}")
        name = f"label.{'-'.join(direction)}.{title_of(teachers)}"
        # Labels that were begun under the fixed limit are finished under it.
        if not (names_in(own) & LENGTH_FLAGS or steps.run.stage(name, [*flags, *own]).folder.exists()):
            flags.append("--fit-max-len")
        stage = steps.run.stage(name, [*flags, *own])
        store, shards = stage.folder / "store", steps.shards
        flags += [] if names_in(own) & {"fast", "no_fast"} else ["--fast"]  # not in the key: the labels are as good
        flags += [f"--batch-size={BATCH_SENTENCES[steps.on_gpu]}", *steps.workers, *own, f"--save-soft-targets={store}"]
        for shard in range(shards):
            share = [f"--num-shards={shards}", f"--shard-id={shard}"] if shards > 1 else []
            stage.add_job([["fairseq-generate", *flags, *share]], f"shard-{shard}-of-{shards}")
        stage.progress = partial(_stored_share, store)
        return stage

    def filter(self) -> Stage:
        """Its folder has the `store`."""
        steps, labelled = self.steps, self.label()
        if not steps.settings.label.filter:
            return labelled
        command = ["fairseq-ext", "filter", str(labelled.folder / "store"), *steps.model_flags(self.teachers[:1])]
        stage = steps.run.stage(labelled.folder.stem.replace("label", "filter", 1), command)
        store = stage.folder / "store"
        stage.add_job([[*command, f"--output={store}"]], is_done=store.exists)
        return stage

    def labels_for(self, learner: RunModel, learnt: Sequence[Direction]) -> Labels:
        store = self.filter().folder / "store"
        return Labels(store, store)


def _stored_share(store: Path) -> float:
    if not (store / MANIFEST).exists():
        return 0.0
    stored = sum(part.stat().st_size for part in store.glob("*.index")) // INDEX.itemsize
    return stored / (Manifest.read(store).sentences or 1)
