"""What a run found, written anew after every round: as JSON, as a page, and as TensorBoard curves."""

import json
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from fairseq_ext.data.soft_targets import Store
from fairseq_ext.evaluation.significance import paired_p_value
from fairseq_ext.pipelines.loop import Loop
from fairseq_ext.pipelines.measuring import RESULT, measuring_stage
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.report_page import format_page
from fairseq_ext.pipelines.stages import VERSION, Run, write_json
from fairseq_ext.pipelines.validation import System, Validator
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.outputs import atomic_text


@dataclass(frozen=True)
class Comparison:
    """Each side is the mean of its systems."""

    name: str
    direction: Direction
    before: Sequence[System]
    after: Sequence[System]


class Report:
    def __init__(self, run: Run, validator: Validator, final_judge: Validator) -> None:
        self.run, self.validator, self.final_judge = run, validator, final_judge
        self.curves: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))  # by direction, name
        self.labels: list[dict[str, Any]] = []
        self.comparisons: list[dict[str, Any]] = []
        self.side_by_side: list[dict[str, Any]] = []
        self.delivered: dict[str, str] = {}
        self.gap_closed: list[float] | None = None
        self.notes: list[str] = []
        if not validator.prefix:
            self.notes.append(
                "There are no validation pairs, so models were chosen by round-trip chrF2: held-out sentences, "
                "translated and then translated back by the start. It is a rough guide, and no measure of quality."
            )
        if final_judge is validator:
            self.notes.append("There is no test set. These scores chose the models, so they flatter them a little.")

    def add_round(self, loop: Loop, *, ensemble: bool = False) -> None:
        last, directions = loop.history[-1], self.run.settings.directions
        title = f"{loop.title} {last.number}, evaluate the ensemble"
        together = self.validator.outputs(title, [last.trained], directions) if ensemble else []
        if self.run.planning:
            return
        for direction in directions:
            scores = {model.name: loop.score(model, direction) for model in last.trained}
            if together:
                scores.update(mean=mean(scores.values()), ensemble=together[0][direction].chrf)
            for name, score in scores.items():
                self.curves["-".join(direction)][name].append(score)
        for store in map(Store, last.stores):
            manifest = store.manifest
            counts = {"sentences": len(store), "dropped": manifest.made_with.get("dropped", {})}
            labelled = manifest.made_with.get("labelled", f"{manifest.source_lang}-{manifest.target_lang}")
            self.labels.append({"round": last.number, "direction": labelled, **counts})
        if held := [model.name for model in last.trained if model not in last.current]:
            self.notes.append(f"Not promoted in {loop.title} {last.number}, for a lower score: {', '.join(held)}.")
        self._write()

    def add_best_curve(self, name: str, loop: Loop) -> None:
        for direction in self.run.settings.directions:
            best = [max(loop.score(model, direction) for model in past.trained) for past in loop.history]
            self.curves["-".join(direction)][name] = best

    def note_stop(self, loop: Loop) -> None:
        if loop.stopped_early:
            gain, last = self.run.settings.least_gain, loop.history[-1].number
            self.notes.append(f"Stopped after {loop.title} {last}, since no model was gaining {gain:g} any more.")

    def note_lack_of_gain(self, delivered: Mapping[str, RunModel]) -> None:
        if unchanged := [name for name, model in delivered.items() if not model.round]:
            which = "what is delivered" if len(unchanged) == len(delivered) else " and ".join(unchanged)
            self.notes.insert(
                0, f"No round gained on the scores that choose models, so {which} is as it was before round 1."
            )

    def set_side_by_side(self, systems: Mapping[str, System]) -> None:
        """Each one's score, rate and size, from the source language to the target language."""
        judge, settings = self.final_judge, self.run.settings
        found = judge.outputs(judge.split, list(systems.values()), settings.directions)
        for (name, system), outputs in zip(systems.items(), found, strict=True):
            stage = measuring_stage(judge.steps, system, outputs[settings.pair].source)
            self.run.finish(f"measure the {name}", [stage])  # one at a time, so that they do not slow each other
            if not self.run.planning:
                measures = json.loads((stage.folder / RESULT).read_bytes())
                self.side_by_side.append({"name": name, "chrf": outputs[settings.pair].chrf, **measures})

    def conclude(self, comparisons: Sequence[Comparison]) -> None:
        compared = (system for comparison in comparisons for system in (*comparison.before, *comparison.after))
        systems = list(dict.fromkeys(map(tuple, compared)))
        found = self.final_judge.outputs(self.final_judge.split, systems, self.run.settings.directions)
        if self.run.planning:
            return
        outputs = dict(zip(systems, found, strict=True))
        for comparison in comparisons:
            sides = [
                [outputs[tuple(system)][comparison.direction] for system in side]
                for side in (comparison.before, comparison.after)
            ]
            before, after = (mean(translated.chrf for translated in side) for side in sides)
            p_value = paired_p_value(*([translated.statistics for translated in side] for side in sides))
            row = {"name": comparison.name, "direction": "-".join(comparison.direction)}
            self.comparisons.append({**row, "before": before, "after": after, "p_value": p_value})
        self._write()

    def as_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "command": self.run.command,
            "finished": bool(self.comparisons),
            "chosen_on": self.validator.split,
            "curves": self.curves,
            "compared_on": self.final_judge.split,
            "comparisons": self.comparisons,
            "side_by_side": self.side_by_side,
            "gap_closed": self.gap_closed,
            "labels": self.labels,
            "delivered": self.delivered,
            "notes": self.notes,
            "stages": [folder.name for folder in self.run.stages],
        }

    def _write(self) -> None:
        report = self.as_json()
        write_json(self.run.folder / "report.json", report)
        with atomic_text(self.run.folder / "report.html") as page:
            page.write(format_page(report))
        board = self.run.folder / "tensorboard" / "scores"
        shutil.rmtree(board, ignore_errors=True)
        with SummaryWriter(str(board)) as writer:
            for direction, curves in self.curves.items():
                for name, scores in curves.items():
                    for number, score in enumerate(scores):
                        writer.add_scalar(f"{self.validator.split} chrF2 {direction}/{name}", score, number)
