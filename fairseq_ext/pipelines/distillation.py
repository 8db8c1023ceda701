"""Distillation (Kim and Rush 2016): any teacher labels text, and a small, fast student learns from that."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import mean

from fairseq_ext.errors import InputError
from fairseq_ext.flags import names_in
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.hard_labels import SIDES, HardLabeller
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.presets import PRESETS, PresetKind, vocab_size_for
from fairseq_ext.pipelines.procedure import Procedure
from fairseq_ext.pipelines.report import Comparison
from fairseq_ext.pipelines.settings import DistillSettings, split_flags

EPOCHS = {True: 30, False: 5}  # by whether the student is trained from scratch
LEAST_UPDATES, MOST_UPDATES = 200, 100_000


class Distillation(Procedure[DistillSettings]):
    command = "distill"

    def __init__(self, settings: DistillSettings) -> None:
        self.preset = PRESETS.get(settings.student)
        if settings.vocab_size and not self.preset:
            raise InputError(f"vocab_size is for the presets {' and '.join(PRESETS)}: other students have their own")
        if not self.preset and settings.student.isalpha() and not Path(settings.student).exists():
            raise InputError(f"student must be {', '.join(PRESETS)} or a model, not {settings.student!r}")
        super().__init__(settings, [] if self.preset else [("student", settings.student)])
        self.check_models(self.teacher_starts)
        self.labelled = settings.to_label(settings.directions)
        sizes = [self.run.text_size(direction.source) for direction in self.labelled]
        self.sentences, self.tokens = map(sum, zip(*sizes, strict=True))
        settings.train.updates = settings.train.updates or self._updates()

    def perform(self) -> None:
        settings, teachers = self.settings, self.teachers
        (start,) = self.begin() or [self._untrained()]
        self.begin_validating(teachers)
        loop = self.main_loop([start], lambda learner, current: teachers)
        loop.on_round = lambda: self.report.add_round(loop)
        loop.run([start])
        self.report.note_stop(loop)
        self.deliver({"student": loop.best()})
        student = self._greedy_if_cheap(loop.best())
        self.report.set_side_by_side({"teacher": teachers, "student": [student]})
        before = {"teacher → student": teachers, **({"student": [start]} if start.exists else {})}
        self.report.conclude(
            [
                Comparison(name, direction, [system], [[student]])
                for direction in settings.directions
                for name, system in before.items()
            ]
        )

    def _updates(self) -> int:
        """For a number of passes over the text and the real pairs. Their tokens are not yet known, only guessed."""
        settings, training = self.settings, self.settings.train
        real = texts.check_parallel(settings.parallel, settings.pair) if settings.parallel else 0
        pairs = self.sentences + real * training.parallel_copies * len(settings.directions)
        tokens = pairs * self.tokens / self.sentences
        updates = EPOCHS[bool(self.preset)] * tokens / training.max_tokens / max(self.run.cluster.gpus, 1)
        return min(max(math.ceil(updates), LEAST_UPDATES), MOST_UPDATES)

    def _untrained(self) -> RunModel:
        """Its vocabulary is learnt from all that it will be trained on, once the labels are there."""
        settings = self.settings
        assert self.preset
        labels = [HardLabeller(self.steps, self.teachers, each, 1).filter().folder for each in self.labelled]
        files = [folder / side for folder in labels for side in SIDES]
        files += [texts.file_of(settings.parallel, language) for language in settings.pair if settings.parallel]
        size = settings.vocab_size or vocab_size_for(self.sentences)
        return RunModel("student", Path(), PresetKind(self.preset, settings.directions, list(map(str, files)), size))

    def _greedy_if_cheap(self, student: RunModel) -> RunModel:
        """A distilled model has learnt its teacher's best output, so it often needs no beam."""
        settings = self.settings
        if "beam" in names_in(split_flags(settings.evaluate.flags)):
            return student
        greedy = replace(student, search_flags=("--beam=1",))
        found = self.validator.outputs("evaluate greedy search", [[student], [greedy]], settings.directions)
        if self.run.planning:
            return greedy
        with_beam, without = (mean(output.chrf for output in outputs.values()) for outputs in found)
        is_cheap = with_beam - without <= settings.greedy_loss
        advice = "give translate --beam 1" if is_cheap else "keep the beam"
        self.report.notes.append(
            f"The student's {self.validator.split} chrF2 is {without:.2f} with greedy search and "
            f"{with_beam:.2f} with a beam: {advice}."
        )
        return greedy if is_cheap else student
