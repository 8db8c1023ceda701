"""The loop that self-training and cyclic distillation share: label, filter, train, evaluate, promote."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

from fairseq_ext.pipelines.forecast import log_expected_time
from fairseq_ext.pipelines.hard_labels import HardLabeller
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.soft_labels import SoftLabeller
from fairseq_ext.pipelines.steps import Labels, Steps, TrainingPlan, title_of
from fairseq_ext.pipelines.validation import Outputs, System, Validator, check_able
from fairseq_ext.text.layouts import Direction

logger = logging.getLogger(__name__)


@dataclass
class Round:
    number: int
    trained: list[RunModel]  # in round 0, the starting models
    current: list[RunModel]  # the promoted models, which the next round starts from
    stores: list[Path] = field(default_factory=list)


@dataclass
class Loop:
    steps: Steps
    validator: Validator
    teachers_of: Callable[[RunModel, Sequence[RunModel]], System]  # (a learner, all current models) -> teachers
    plans: Mapping[str, TrainingPlan]  # by name
    rounds: int
    patience: int | None
    promote_worse: bool
    title: str = "round"
    is_main: bool = True  # and not a control, whose teachers are not checked and whose time is not forecast
    has_last_pairs: bool = False  # its last round is that of train.last_pairs
    rivals: Sequence[RunModel] = ()  # models that are not trained, but may be delivered
    on_round: Callable[[], object] = lambda: None
    history: list[Round] = field(default_factory=list)
    outputs: dict[RunModel, Outputs] = field(default_factory=dict)
    stopped_early: bool = False

    def run(self, start: Sequence[RunModel]) -> None:
        self._evaluate(0, [model for model in (*self.rivals, *start) if model.exists])
        self._check_teachers(start)
        self.history.append(Round(0, list(start), list(start)))
        self.on_round()
        if self.is_main:
            lessons = [(model, self.teachers_of(model, start), self.plans[model.name]) for model in start]
            log_expected_time(self.steps, lessons, self.rounds)
        for number in range(1, self.rounds + 1):
            if self._on_plateau():
                self.stopped_early = True
                logger.info("stopping, since the scores have stopped rising")
                return
            if number == self.rounds and self.has_last_pairs:
                self.steps = self.steps.for_last_round()
            current = self.history[-1].current
            labels = self._label(number, current)
            trained = self._train(number, current, labels)
            self._evaluate(number, trained)
            promoted = [self._promoted(*pair) for pair in zip(current, trained, strict=True)]
            stores = (each.forward or each.backward for by_direction in labels for each in by_direction.values())
            used = list(dict.fromkeys(filter(None, stores)))
            self.history.append(Round(number, trained, promoted, used))
            self.on_round()

    def score(self, model: RunModel, direction: Direction | None = None) -> float:
        """On validation data. Without a direction, the mean of all."""
        if self.steps.run.planning:
            return model.round  # as if every round gained
        if not model.exists:
            return 0.0
        return mean(output.chrf for pair, output in self.outputs[model].items() if direction in (None, pair))

    def best(
        self, direction: Direction | None = None, *, name: str | None = None, rounds: int | None = None
    ) -> RunModel:
        """The best model of the first `rounds`, or of all. The earliest wins a tie, so the start must be beaten."""
        models = [*self.rivals, *(model for past in self.history[:rounds] for model in past.trained)]
        named = (model for model in models if name in (None, model.name))
        return max(named, key=lambda model: (self.score(model, direction), model.exists))

    def _label(self, number: int, current: Sequence[RunModel]) -> list[dict[Direction, Labels]]:
        """For each learner. Those with the same teachers get the same stages, which run once."""
        by_learner = [self._labellers(number, model, current) for model in current]
        labellers = [labeller for own in by_learner for labeller in own]
        self.steps.run.finish(f"{self.title} {number}, label", [each.label() for each in labellers])
        back = [stage for each in labellers if isinstance(each, HardLabeller) and (stage := each.translate_back())]
        self.steps.run.finish(f"{self.title} {number}, translate back", back)
        self.steps.run.finish(f"{self.title} {number}, filter", [each.filter() for each in labellers])
        return [
            {each.direction: each.labels_for(model, self.plans[model.name].directions) for each in own}
            for model, own in zip(current, by_learner, strict=True)
        ]

    def _labellers(
        self, number: int, learner: RunModel, current: Sequence[RunModel]
    ) -> list[SoftLabeller | HardLabeller]:
        """One for each direction."""
        steps, plan, teachers = self.steps, self.plans[learner.name], self.teachers_of(learner, current)
        # Where another learner needs plain text anyway, one that wants no soft targets is not worth a second labelling.
        classmates = [model for model in current if self.teachers_of(model, current) == teachers]
        is_soft = steps.share_vocabulary([*teachers, *([learner] if steps.wants_soft_targets(plan) else classmates)])
        kind = SoftLabeller if is_soft and not steps.needs_plain_text() else HardLabeller
        return [kind(steps, teachers, direction, number) for direction in steps.settings.to_label(plan.directions)]

    def _train(
        self, number: int, current: Sequence[RunModel], labels: Sequence[Mapping[Direction, Labels]]
    ) -> list[RunModel]:
        plans = [self.plans[model.name] for model in current]
        planned = [
            self.steps.distil(model, plan, own, number) for model, plan, own in zip(current, plans, labels, strict=True)
        ]
        self.steps.run.finish(f"{self.title} {number}, train", [stage for stage, _ in planned])
        return [model for _, model in planned]

    def _evaluate(self, number: int, models: Sequence[RunModel]) -> None:
        title, directions = f"{self.title} {number}", self.steps.settings.directions
        found = self.validator.outputs(f"{title}, evaluate", [[model] for model in models], directions)
        self.outputs.update(zip(models, found, strict=True))
        for model in () if self.steps.run.planning else models:
            scores = ", ".join(f"{'-'.join(direction)} {self.score(model, direction):.2f}" for direction in directions)
            logger.info("%s, %s: %s", title, model.name, scores)

    def _check_teachers(self, start: Sequence[RunModel]) -> None:
        settings = self.steps.settings
        labelled = settings.to_label(settings.directions)
        directions = list(dict.fromkeys([*settings.directions, *labelled]))  # usually round 0's stage, reused
        if not (settings.evaluate.least_chrf and self.is_main):
            return
        for teachers in dict.fromkeys(tuple(self.teachers_of(model, start)) for model in start):
            known = directions if {*teachers} <= {*start} else labelled  # an outside teacher need know no others
            (outputs,) = self.validator.outputs(f"{self.title} 0, evaluate the teacher", [teachers], known)
            for direction in () if self.steps.run.planning else labelled:
                check_able(title_of(teachers).removesuffix("-r0"), outputs[direction], settings.evaluate.least_chrf)

    def _promoted(self, old: RunModel, new: RunModel) -> RunModel:
        return new if self.promote_worse or self.score(new) >= self.score(old) else old

    def _on_plateau(self) -> bool:
        """No model has risen clearly above its own earlier best for `patience` rounds."""
        if not self.patience or len(self.history) <= self.patience or self.steps.run.planning:
            return False
        earlier = len(self.history) - self.patience
        gains = (
            self.score(self.best(name=name)) - self.score(self.best(name=name, rounds=earlier)) for name in self.plans
        )
        return max(gains) < self.steps.settings.least_gain
