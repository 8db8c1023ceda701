"""Scores models on validation pairs, on a test set, or by a round trip of held-out text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_ext.errors import ModelError
from fairseq_ext.evaluation.counts import score_of, sentence_counts
from fairseq_ext.judging.judge import Judge
from fairseq_ext.pipelines.filtering import listed
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.stages import Stage
from fairseq_ext.pipelines.steps import Steps, title_of
from fairseq_ext.pipelines.texts import file_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import read_lines

MOST_FAULTY = 0.8  # of a teacher's translations

System = Sequence[RunModel]  # a model alone, or an ensemble


@dataclass
class SystemOutput:
    """One system's translation of one text."""

    direction: Direction
    source: Path
    output: Path
    reference: Path | None  # None: the output was translated back

    @cached_property
    def faults(self) -> list[str | None]:
        verdicts = Judge(*self.direction).assess(list(read_lines(self.source)), list(read_lines(self.output)))
        return [verdict.fault for verdict in verdicts]

    @cached_property
    def statistics(self) -> np.ndarray:
        if self.reference:
            return sentence_counts(list(read_lines(self.output)), list(read_lines(self.reference)))
        # A faulty translation counts as none. So does any copy, even of a name, since it would come back perfect.
        sources = list(read_lines(self.source))
        trips = zip(sources, read_lines(self.output), read_lines(_back(self.output)), self.faults, strict=True)
        lines = ["" if fault or there.casefold() == source.casefold() else back for source, there, back, fault in trips]
        return sentence_counts(lines, sources)

    @property
    def chrf(self) -> float:
        return score_of(self.statistics.sum(0))


Outputs = dict[Direction, SystemOutput]


class Validator:
    def __init__(self, steps: Steps, split: str, prefix: str | None, back_translator: System) -> None:
        """Without a prefix, scores are of a round trip. `back_translator` is fixed, and learns no habits."""
        self.steps, self.split, self.prefix, self.back_translator = steps, split, prefix, back_translator
        self._outputs: dict[Path, SystemOutput] = {}

    def outputs(self, title: str, systems: Sequence[System], directions: Sequence[Direction]) -> list[Outputs]:
        planned = [self._plan(system, directions) for system in systems]
        self.steps.run.finish(title, [stage for stage, _ in planned])
        return [outputs for _, outputs in planned]

    def _plan(self, system: System, directions: Sequence[Direction]) -> tuple[Stage, Outputs]:
        steps, prefix = self.steps, self.prefix
        sources = {each: file_of(prefix, each.source) if prefix else steps.held_out(each.source) for each in directions}
        forth = {each: steps.translation(system, each, source) for each, source in sources.items()}
        inputs = [word for command in forth.values() for word in command]
        stage = steps.run.stage(
            f"{self.split}.{title_of(system)}", inputs if prefix else [*inputs, *(m.path for m in self.back_translator)]
        )
        commands, outputs = [], {}
        for direction, command in forth.items():
            output = stage.folder / f"{'-'.join(direction)}.txt"
            commands.append([*command, f"--output={output}"])
            if not prefix:
                back = steps.translation(self.back_translator, direction.reversed(), output)
                commands.append([*back, f"--output={_back(output)}"])
            result = SystemOutput(
                direction, sources[direction], output, file_of(prefix, direction.target) if prefix else None
            )
            outputs[direction] = self._outputs.setdefault(output, result)
        stage.add_job(commands)
        return stage, outputs


def check_able(name: str, result: SystemOutput, least_chrf: float) -> None:
    """A model that cannot translate at all has nothing to teach."""
    faults, lines = Counter(filter(None, result.faults)), len(result.faults)
    if least_chrf and (result.chrf < least_chrf or faults.total() > MOST_FAULTY * lines):
        raise ModelError(
            f"{name} cannot translate {'-'.join(result.direction)}, so it has nothing to teach: its "
            f"{'chrF2' if result.reference else 'round-trip chrF2'} is {result.chrf:.1f}, and the faults in its "
            f"{lines:,} lines are {listed(faults)}. Its output is in {result.output}. Try examples or another "
            "model, or give evaluate.least_chrf=0 to go on"
        )


def _back(output: Path) -> Path:
    return output.with_suffix(".back.txt")
