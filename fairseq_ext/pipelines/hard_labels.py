"""Labelling for a learner with another vocabulary than its teachers: their translations, as plain text."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq_ext.errors import ModelError
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.filtering import listed
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.pair_stores import write_pair_store
from fairseq_ext.pipelines.settings import split_flags
from fairseq_ext.pipelines.stages import Stage, write_json
from fairseq_ext.pipelines.steps import Labels, Steps, title_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import plain_line, read_lines

# The text is translated in pieces. A kill loses only the pieces under way, and each piece loads the teachers again.
LEAST_PIECE, MOST_PIECES = 500, 200
SIDES, DROPPED = ("source.txt", "target.txt"), "dropped.json"


@dataclass(frozen=True)
class HardLabeller:
    steps: Steps
    teachers: Sequence[RunModel]
    direction: Direction
    round: int

    def label(self) -> Stage:
        """Its folder has each piece's translation and report."""
        steps, settings = self.steps, self.steps.settings
        pieces, own = self._pieces(), split_flags(settings.label.flags)
        command = [*steps.translate_command(self.teachers, self.direction), "--no-split", "--quiet"]
        command += [f"--seed={settings.seed + self.round}", *own] if "--sampling" in own else own
        vocabularies = [steps.vocabulary(model.kind) for model in self.teachers]
        name = f"label.{'-'.join(self.direction)}.{title_of(self.teachers)}"
        stage = steps.run.stage(name, [*command, *vocabularies, pieces[0].parent])
        outputs = {piece: stage.folder / piece.name for piece in pieces}
        shards = min(settings.label.shards, len(pieces))
        for shard in range(shards):
            share = pieces[shard::shards]
            commands = [
                [*command, f"--input={piece}", f"--report={_report(outputs[piece])}", f"--output={outputs[piece]}"]
                for piece in share
            ]
            stage.add_job(commands, f"shard-{shard}-of-{shards}", outputs=[outputs[piece] for piece in share])
        stage.progress = lambda: sum(map(Path.exists, outputs.values())) / len(outputs)
        return stage

    def filter(self) -> Stage:
        """Its folder has both `SIDES`, in which a dropped sentence is a blank line."""
        labelled, drops_flagged = self.label().folder, self.steps.settings.label.filter
        stage = self.steps.run.stage(labelled.stem.replace("label", "filter", 1), [labelled, drops_flagged])
        stage.work = partial(_write_pairs, self._pieces(), labelled, drops_flagged=drops_flagged)
        stage.shown = f"# the translations, without those that are {'flagged' if drops_flagged else 'empty'}"
        return stage

    def labels_for(self, learner: RunModel, learnt: Sequence[Direction]) -> Labels:
        training = self.steps.settings.train
        forward = training.pairs != "backward" and self.direction in learnt
        backward = training.denoise or (training.pairs != "forward" and self.direction.reversed() in learnt)
        return Labels(
            self._store(learner, self.direction) if forward else None,
            self._store(learner, self.direction.reversed()) if backward else None,
            is_hard=True,
        )

    def _store(self, learner: RunModel, learnt: Direction) -> Path:
        """The pairs in the learner's vocabulary."""
        steps, pairs = self.steps, self.filter().folder
        kind, vocabulary = steps.owner(learner.kind), steps.vocabulary(learner.kind)
        spelt = kind.spell(learnt)

        def write(folder: Path) -> None:
            sides = [read_lines(pairs / name) for name in (SIDES if learnt == self.direction else SIDES[::-1])]
            encoders = [kind.encoder(vocabulary, learnt, target=target) for target in (False, True)]
            dropped = Counter(json.loads((pairs / DROPPED).read_bytes()))
            made_with = {"labelled": "-".join(self.direction), "dropped": dropped}
            write_pair_store(folder / "store", zip(*sides, strict=True), encoders, spelt, made_with)

        stage = steps.run.stage(f"pairs.{'-'.join(learnt)}.{title_of(self.teachers)}", [pairs, vocabulary, *spelt])
        stage.work, stage.shown = write, f"# the pairs, in the vocabulary of {learner.name}"
        steps.run.finish(f"encode {'-'.join(learnt)} for {learner.name}", [stage])
        return stage.folder / "store"

    def _pieces(self) -> list[Path]:
        run, language = self.steps.run, self.direction.source
        portion = run.portion(language, self.round)
        sentences = len(portion) if portion else run.text_size(language).sentences
        size = max(LEAST_PIECE, math.ceil(sentences / MOST_PIECES))
        names = [f"{number:03}.txt" for number in range(math.ceil(sentences / size))]

        def write(folder: Path) -> None:
            lines = texts.to_label(run.settings, language, portion)
            for name in names:
                _write_lines(folder / name, itertools.islice(lines, size))

        stage = run.stage(f"text.{language}", [*self.steps.monolingual_inputs(language, portion), size])
        stage.work, stage.shown = write, f"# the {sentences:,} sentences to label, in pieces of {size:,}"
        run.finish(f"prepare mono {language}", [stage])
        return [stage.folder / name for name in names]


def _write_pairs(pieces: Sequence[Path], labelled: Path, folder: Path, *, drops_flagged: bool) -> None:
    dropped: Counter[str] = Counter()
    kept = 0
    with (
        open(folder / SIDES[0], "w", encoding="utf-8") as sources,
        open(folder / SIDES[1], "w", encoding="utf-8") as targets,
    ):
        for source, target, flags in _translations(pieces, labelled):
            reason = flags[0] if flags and drops_flagged else None if target else "empty"
            dropped.update(filter(None, [reason]))
            kept += not reason
            print("" if reason else source, file=sources)
            print("" if reason else target, file=targets)
    if not kept:
        raise ModelError(f"no translation in {labelled} is fit to learn from: {listed(dropped)}")
    write_json(folder / DROPPED, dropped)


def _translations(pieces: Sequence[Path], labelled: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each sentence, its translation, and that one's flags, the gravest first."""
    for piece in pieces:
        files = piece, labelled / piece.name, _report(labelled / piece.name)
        for source, target, report in zip(*map(read_lines, files), strict=True):
            yield source, target, json.loads(report)["flags"]


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{plain_line(line)}\n" for line in lines), "utf-8")


def _report(output: Path) -> Path:
    return output.with_suffix(".jsonl")
