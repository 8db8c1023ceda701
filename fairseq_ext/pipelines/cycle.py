"""Cyclic distillation (Halder et al. 2025): a model labels text, and it and a smaller student learn from that."""

from dataclasses import replace

from fairseq_ext.pipelines.loop import Loop
from fairseq_ext.pipelines.procedure import Procedure
from fairseq_ext.pipelines.report import Comparison
from fairseq_ext.pipelines.settings import CycleSettings


class Cycle(Procedure[CycleSettings]):
    command = "cycle"

    def __init__(self, settings: CycleSettings) -> None:
        given = {"model": settings.model, "student": settings.student}
        super().__init__(settings, [(name, path) for name, path in given.items() if path])
        self.check_models(self.teacher_starts or self.starts[:1])

    def perform(self) -> None:
        models = self.begin()
        self.begin_validating(self.teachers or models[:1])
        loop = replace(self.main_loop(models, lambda learner, current: self.teachers or current[:1]), title="cycle")
        if not self.teachers:  # learning from itself, a model gained more from hard labels than from soft targets
            loop.plans = {**loop.plans, "model": replace(loop.plans["model"], soft=False)}
        loop.on_round = lambda: self.report.add_round(loop)
        loop.run(models)
        self.report.note_stop(loop)
        best = [loop.best(name=model.name) for model in models]
        self.deliver(dict(zip(("best", "student"), best, strict=False)))
        if self.settings.student and not self.run.planning:
            self._note_gap(loop)
        self.report.conclude(
            [
                Comparison(start.name, direction, [[start]], [[end]])
                for direction in self.settings.directions
                for start, end in zip(models, best, strict=True)
            ]
        )

    def _note_gap(self, loop: Loop) -> None:
        teacher, student = map(loop.score, loop.history[0].trained)
        if teacher <= student:
            self.report.notes.append("The student began no worse than the model, so it had no gap to close.")
            return
        closed = [(loop.score(cycle.trained[1]) - student) / (teacher - student) for cycle in loop.history[1:]]
        self.report.gap_closed = closed
        self.report.notes.append(
            f"The student began {teacher - student:.2f} behind the starting model. "
            f"By cycle, it had closed {', '.join(f'{share:.0%}' for share in closed)} of that gap."
        )
