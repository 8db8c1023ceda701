"""Labelling in plain text: for a learner with another vocabulary than its teachers, or to choose labels as text."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import ModelError
from fairseq_ext.judging.choosing import chrf_table
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.filtering import listed
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.pair_stores import write_pair_store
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
        settings = self.steps.settings
        own = self.steps.with_precision(settings.label.flags, self.teachers, for_translate=True)
        flags = [f"--seed={settings.seed + self.round}", *own] if "--sampling" in own else own
        return self._translation("label", self.direction, flags, self._pieces())

    def translate_back(self) -> Stage | None:
        """The labels, translated greedily into the text's language again, if the round trip is to filter them."""
        settings = self.steps.settings
        if not settings.round_trip_share:
            return None
        labels = [self.label().folder / piece.name for piece in self._pieces()]
        flags = [*self.steps.with_precision(settings.evaluate.flags, self.teachers, for_translate=True), "--beam=1"]
        return self._translation("back", self.direction.reversed(), flags, labels)

    def filter(self) -> Stage:
        """Its folder has both `SIDES`, in which a dropped sentence is a blank line."""
        settings, labelled, back = self.steps.settings, self.label().folder, self.translate_back()
        inputs = [labelled, settings.label.filter, *([back.folder, settings.round_trip_share] if back else [])]
        stage = self.steps.run.stage(labelled.stem.replace("label", "filter", 1), inputs)
        trips = back.folder if back else None
        stage.work = _Sieve(
            self._pieces(), labelled, settings.label.filter, trips, settings.round_trip_share
        ).write_pairs
        stage.shown = f"# the translations, without those that are {'flagged' if settings.label.filter else 'empty'}"
        stage.shown += " or come back worst" if back else ""
        return stage

    def labels_for(self, learner: RunModel, learnt: Sequence[Direction]) -> Labels:
        settings = self.steps.settings
        forward = self.direction in settings.by_forward_pairs(learnt)
        backward = settings.train.denoise or self.direction.reversed() in settings.by_backward_pairs(learnt)
        return Labels(
            self._store(learner, self.direction) if forward else None,
            self._store(learner, self.direction.reversed()) if backward else None,
            is_hard=True,
        )

    def _translation(self, kind: str, direction: Direction, flags: Sequence[str], pieces: Sequence[Path]) -> Stage:
        steps = self.steps
        command = [*steps.translate_command(self.teachers, direction), "--no-split", "--quiet", *flags]
        vocabularies = [steps.vocabulary(model.kind) for model in self.teachers]
        name = f"{kind}.{'-'.join(direction)}.{title_of(self.teachers)}"
        stage = steps.run.stage(name, [*command, *vocabularies, pieces[0].parent])
        outputs = {piece: stage.folder / piece.name for piece in pieces}
        shards = min(steps.shards, len(pieces))
        for shard in range(shards):
            share = pieces[shard::shards]
            commands = [
                [*command, f"--input={piece}", f"--report={_report(outputs[piece])}", f"--output={outputs[piece]}"]
                for piece in share
            ]
            stage.add_job(commands, f"shard-{shard}-of-{shards}", outputs=[outputs[piece] for piece in share])
        stage.progress = lambda: sum(map(Path.exists, outputs.values())) / len(outputs)
        return stage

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


@dataclass(frozen=True)
class _Sieve:
    pieces: Sequence[Path]
    labelled: Path
    drops_flagged: bool
    translated_back: Path | None
    worst_share: float  # of the labels that nothing else drops

    def write_pairs(self, folder: Path) -> None:
        dropped: Counter[str] = Counter()
        kept, worst = 0, self._worst_trips()
        with (
            open(folder / SIDES[0], "w", encoding="utf-8") as sources,
            open(folder / SIDES[1], "w", encoding="utf-8") as targets,
        ):
            for number, (source, target, fault) in enumerate(self._labels()):
                reason = "round-trip" if number in worst else fault
                dropped.update(filter(None, [reason]))
                kept += not reason
                print("" if reason else source, file=sources)
                print("" if reason else target, file=targets)
        if not kept:
            raise ModelError(f"no translation in {self.labelled} is fit to learn from: {listed(dropped)}")
        write_json(folder / DROPPED, dropped)

    def _labels(self) -> Iterator[tuple[str, str, str | None]]:
        """Each sentence, its translation, and any reason to drop that."""
        for piece in self.pieces:
            files = piece, self.labelled / piece.name, _report(self.labelled / piece.name)
            for source, target, report in zip(*map(read_lines, files), strict=True):
                flags = json.loads(report)["flags"]  # the gravest first
                yield source, target, flags[0] if flags and self.drops_flagged else None if target else "empty"

    def _worst_trips(self) -> set[int]:
        """The numbers of the sentences whose labels come back least like them."""
        if not (folder := self.translated_back):
            return set()
        returned = (line for piece in self.pieces for line in read_lines(folder / piece.name))
        scores = {
            number: chrf_table([back], [source]).item()
            for number, ((source, _, fault), back) in enumerate(zip(self._labels(), returned, strict=True))
            if not fault
        }
        return set(sorted(scores, key=scores.__getitem__)[: int(self.worst_share * len(scores))])


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{plain_line(line)}\n" for line in lines), "utf-8")


def _report(output: Path) -> Path:
    return output.with_suffix(".jsonl")
