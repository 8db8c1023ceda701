"""Ensemble self-training (Aharon et al. 2026): the members label together, each learns, and the best one ships."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

from fairseq_ext.errors import ModelError
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.loop import Loop
from fairseq_ext.pipelines.model_flags import RunModel, ScratchKind
from fairseq_ext.pipelines.procedure import Procedure
from fairseq_ext.pipelines.report import Comparison
from fairseq_ext.pipelines.settings import SelfTrainSettings
from fairseq_ext.pipelines.starts import names_for
from fairseq_ext.pipelines.steps import Parallel, TrainingPlan
from fairseq_ext.pipelines.validation import System, Validator
from fairseq_ext.text.layouts import Direction


class SelfTraining(Procedure[SelfTrainSettings]):
    command = "self-train"

    def __init__(self, settings: SelfTrainSettings) -> None:
        given = settings.members or list(filter(None, [settings.build.start]))
        super().__init__(settings, list(zip(names_for(given), given, strict=True)))
        if labelling := [*(self.starts if settings.members else []), *self.teacher_starts]:
            self.check_models(labelling)
        if settings.members and settings.control:
            self.check_models(self.starts[:1])
        self.build_plans = {language: self._build_plan(language) for language in settings.auxiliary}

    def perform(self) -> None:
        settings = self.settings
        starts = self.begin()
        members = starts if settings.members else self._build(starts)
        self.begin_validating([*members, *self.teachers])
        origin = [] if settings.members else [replace(start, name="start") for start in starts]
        members = self._improved(members, origin[0]) if origin else members
        loop = self.main_loop(members, lambda learner, current: [*current, *self.teachers])
        loop.on_round = lambda: self.report.add_round(loop, ensemble=len(members) > 1)
        # Building members can make them worse, above all without parallel text, so their start competes too.
        loop.rivals = [start for start in origin if start not in members]
        loop.run(members)
        self.report.note_stop(loop)
        if loop.best() in origin:
            self.report.notes.append(
                "No member came to beat the model that they were built from, so that is delivered."
            )
        by_direction = {f"best.{'-'.join(direction)}": loop.best(direction) for direction in settings.directions}
        self.deliver({"best": loop.best(), **(by_direction if settings.both_directions else {})})

        control = None
        if settings.control:
            control = self.main_loop(members, itself)
            control.title, control.is_main = "control round", False
            control.rounds, control.patience = len(loop.history) - 1, None  # as many updates as the main run
            control.run(members)
            self.report.add_best_curve("control", control)
        rows = [row for direction in settings.directions for row in _comparisons(loop, control, direction)]
        for start in origin:  # which the best member before round 1 may already beat
            rows += [Comparison("start → best", each, [[start]], [[loop.best(each)]]) for each in settings.directions]
        self.report.conclude(rows)

    def _build_plan(self, language: str) -> TrainingPlan:
        """The main pair and an auxiliary one, both ways, and what parallel text they have."""
        settings = self.settings
        prefixes = {
            settings.pair: settings.parallel,
            Direction(settings.build.pivot or settings.source_lang, language): settings.auxiliary[language],
        }
        both_ways = {direction: prefix for pair, prefix in prefixes.items() for direction in (pair, pair.reversed())}
        for pair, prefix in prefixes.items():
            if prefix:
                texts.check_parallel(prefix, pair)
            if not all(prefixes.values()):
                texts.check_monolingual(settings, pair)
        return TrainingPlan(list(both_ways), {direction: prefix for direction, prefix in both_ways.items() if prefix})

    def _build(self, starts: Sequence[RunModel]) -> list[RunModel]:
        """A member for each auxiliary language: trained on parallel text, then self-trained if a pair has none."""
        settings, build = self.settings, self.settings.build
        if starts:
            (start,) = starts
            self._check_auxiliary_languages(start)
            flags = [*start.kind.tuning_flags(build), f"--finetune-from-model={start.path}"]
        else:
            scratch = self._scratch_kind()
            flags, start = scratch.first_flags(build), RunModel("", Path(), scratch)
        members, stages, unfinished = {}, [], {}
        for index, (language, plan) in enumerate(self.build_plans.items()):
            name = f"with-{language}"
            members[name] = replace(start, name=name)
            if plan.parallel:
                member_flags = [*flags, "--criterion=label_smoothed_cross_entropy", f"--seed={settings.seed + index}"]
                stage, members[name] = self.steps.train(
                    members[name], list(plan.parallel), plan.parallel, member_flags, build
                )
                stages.append(stage)
            if len(plan.parallel) < len(plan.directions):
                unfinished[name] = plan
        self.run.finish("build members", stages)
        if unfinished:
            self.begin_validating([start])
            # fairseq mixes in real text only if every direction has some.
            plans = {name: TrainingPlan(plan.directions, {}) for name, plan in unfinished.items()}
            loop = Loop(self.steps, self.validator, itself, plans, build.rounds, None, settings.promote_worse)
            loop.title = "build round"
            loop.run([members[name] for name in plans])
            members.update({model.name: replace(model, round=0) for model in loop.history[-1].current})
        return list(members.values())

    def _check_auxiliary_languages(self, start: RunModel) -> None:
        """A member that learns from nonsense in one language gets worse in all."""
        settings, least = self.settings, self.settings.build.least_round_trip
        pivot = settings.build.pivot or settings.source_lang
        trips = [Direction(pivot, language) for language, prefix in settings.auxiliary.items() if not prefix]
        if not (least and settings.evaluate.least_chrf):
            return
        validator, start = Validator(self.steps, "round-trip", None, [start]), replace(start, name="start")
        for trip in trips:
            (outputs,) = validator.outputs(f"try the start on {trip.target}", [[start]], [trip])
            if not self.run.planning and (found := outputs[trip]).chrf < least:
                raise ModelError(
                    f"{settings.build.start} cannot handle the auxiliary language {trip.target}: from {pivot} into it "
                    f"and back, it scores {found.chrf:.1f} chrF2, and build.least_round_trip is {least:g}. Its output "
                    f"is in {found.output}. Choose another language or a stronger start, or give parallel text"
                )

    def _improved(self, members: Sequence[RunModel], start: RunModel) -> list[RunModel]:
        """The start takes the place of all the members that building made worse."""
        if self.settings.promote_worse:
            return list(members)
        systems = [[model] for model in (start, *members)]
        found = self.validator.outputs("evaluate the members", systems, self.settings.directions)
        if self.run.planning:
            return list(members)
        least, *scores = (mean(output.chrf for output in outputs.values()) for outputs in found)
        kept = [each for each, score in zip(members, scores, strict=True) if score >= least and each.path != start.path]
        if worse := [member.name for member in members if member not in kept]:
            self.report.notes.append(f"Building made {' and '.join(worse)} worse, so the start took their place.")
        return [*kept, start] if worse else kept

    def _scratch_kind(self) -> ScratchKind:
        settings = self.settings
        parallel: Parallel = {key: value for plan in self.build_plans.values() for key, value in plan.parallel.items()}
        files = [texts.file_of(prefix, direction.source) for direction, prefix in parallel.items()]
        labelled = settings.to_label(settings.directions)
        files += [texts.file_of(settings.mono, direction.source) for direction in labelled]
        languages = [*settings.pair, *settings.auxiliary]
        return ScratchKind(
            languages, list(dict.fromkeys(map(str, files))), settings.build.vocab_size, settings.build.lr
        )


def itself(learner: RunModel, current: Sequence[RunModel]) -> System:
    return [learner]


def _comparisons(loop: Loop, control: Loop | None, direction: Direction) -> list[Comparison]:
    first, last = loop.history[0].current, loop.history[-1].current
    start, best = [[loop.best(direction, rounds=1)]], [[loop.best(direction)]]
    rows = [Comparison("best member", direction, start, best)]
    if len(loop.steps.settings.directions) > 1:
        rows.append(Comparison("best overall", direction, start, [[loop.best()]]))
    if len(first) > 1:
        rows.append(Comparison("mean", direction, [[model] for model in first], [[model] for model in last]))
        rows.append(Comparison("ensemble", direction, [first], [last]))
    if control:
        rows.append(Comparison("control → best member", direction, [[control.best(direction)]], best))
    return rows
