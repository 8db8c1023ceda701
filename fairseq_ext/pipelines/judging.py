"""Scores models on validation pairs, on a test set, or by a round trip of held-out text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_ext.errors import ModelError
from fairseq_ext.evaluation.counts import score_of, sentence_counts
from fairseq_ext.evaluation.faults import fault_of
from fairseq_ext.evaluation.language_id import OffTargetDetector
from fairseq_ext.pipelines.families import Model
from fairseq_ext.pipelines.filtering import listed
from fairseq_ext.pipelines.stages import Stage
from fairseq_ext.pipelines.steps import Steps, title_of
from fairseq_ext.pipelines.texts import file_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import read_lines

MOST_FAULTY = 0.8  # of a teacher's translations

System = Sequence[Model]  # a model alone, or an ensemble


@dataclass
class Attempt:
    """One system's translation of one text."""

    direction: Direction
    source: Path
    output: Path
    reference: Path | None  # None: the output was translated back

    @cached_property
    def faults(self) -> list[str | None]:
        detector = OffTargetDetector(*self.direction)
        return [fault_of(a, b, detector) for a, b in zip(read_lines(self.source), read_lines(self.output), strict=True)]

    @cached_property
    def statistics(self) -> np.ndarray:
        if self.reference:
            return sentence_counts(list(read_lines(self.output)), list(read_lines(self.reference)))
        # A copy would come back perfect, so a faulty translation counts as none.
        back = zip(read_lines(_back(self.output)), self.faults, strict=True)
        return sentence_counts(["" if fault else line for line, fault in back], list(read_lines(self.source)))

    @property
    def chrf(self) -> float:
        return score_of(self.statistics.sum(0))


Attempts = dict[Direction, Attempt]


class Judge:
    def __init__(self, steps: Steps, split: str, prefix: str | None, returner: System) -> None:
        """Without a prefix, `returner` translates back. It never changes, so it cannot learn a student's habits."""
        self.steps, self.split, self.prefix, self.returner = steps, split, prefix, returner
        self._attempts: dict[Path, Attempt] = {}

    def attempts(self, title: str, systems: Sequence[System], directions: Sequence[Direction]) -> list[Attempts]:
        planned = [self._plan(system, directions) for system in systems]
        self.steps.run.finish(title, [stage for stage, _ in planned])
        return [attempts for _, attempts in planned]

    def _plan(self, system: System, directions: Sequence[Direction]) -> tuple[Stage, Attempts]:
        steps, prefix = self.steps, self.prefix
        sources = {each: file_of(prefix, each.source) if prefix else steps.held_out(each.source) for each in directions}
        forth = {each: steps.translation(system, each, source) for each, source in sources.items()}
        inputs = [word for command in forth.values() for word in command]
        stage = steps.run.stage(
            f"{self.split}.{title_of(system)}", inputs if prefix else [*inputs, *(m.path for m in self.returner)]
        )
        commands, attempts = [], {}
        for direction, command in forth.items():
            output = stage.folder / f"{'-'.join(direction)}.txt"
            commands.append([*command, f"--output={output}"])
            if not prefix:
                back = steps.translation(self.returner, direction.reversed(), output)
                commands.append([*back, f"--output={_back(output)}"])
            attempt = Attempt(
                direction, sources[direction], output, file_of(prefix, direction.target) if prefix else None
            )
            attempts[direction] = self._attempts.setdefault(output, attempt)
        stage.add_job(commands)
        return stage, attempts


def check_able(name: str, attempt: Attempt, least_chrf: float) -> None:
    """A model that cannot translate at all has nothing to teach."""
    faults, lines = Counter(filter(None, attempt.faults)), len(attempt.faults)
    if least_chrf and (attempt.chrf < least_chrf or faults.total() > MOST_FAULTY * lines):
        raise ModelError(
            f"{name} cannot translate {'-'.join(attempt.direction)}, so it has nothing to teach: its "
            f"{'chrF2' if attempt.reference else 'round-trip chrF2'} is {attempt.chrf:.1f}, and the faults in its "
            f"{lines:,} lines are {listed(faults)}. Its output is in {attempt.output}. Try examples or another "
            "model, or give evaluate.least_chrf=0 to go on"
        )


def _back(output: Path) -> Path:
    return output.with_suffix(".back.txt")
