"""What the commands do around the loop: check all input, open the folder, run, deliver and report."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic

from fairseq import options

from fairseq_ext.errors import InputError
from fairseq_ext.loading.fairseq.parsing import parse
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.loop import Loop
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.report import Report
from fairseq_ext.pipelines.settings import Kind, split_flags
from fairseq_ext.pipelines.stages import Run
from fairseq_ext.pipelines.starts import Start, loaders_of, starting_models, vocabulary_owners
from fairseq_ext.pipelines.steps import Steps, TrainingPlan
from fairseq_ext.pipelines.validation import System, Validator
from fairseq_ext.text.layouts import Direction

logger = logging.getLogger(__name__)

PARSERS = {"fairseq-generate": options.get_generation_parser, "fairseq-train": options.get_training_parser}


class Procedure(Generic[Kind]):
    command: str
    validator: Validator
    report: Report

    def __init__(self, settings: Kind, learners: Sequence[tuple[str, str]]) -> None:
        """`learners` are the name and the path of each model that exists and is to learn."""
        self.settings, self.run = settings, Run(self.command, settings)
        self.run.check_folder()
        for prefix in filter(None, (settings.parallel, settings.valid, settings.test)):
            texts.check_parallel(prefix, settings.pair)
        labelled = settings.ever_labelled
        round_trip = [] if settings.valid else settings.directions
        texts.check_monolingual(settings, [each.source for each in (*labelled, *round_trip)])
        self.starts, self.teacher_starts = starting_models(self.run, learners)
        self.teachers = [start.model for start in self.teacher_starts]
        self.steps = Steps(self.run, vocabulary_owners([*self.starts, *self.teacher_starts], settings.pair))

    def perform(self) -> None:
        """The whole procedure. It is gone through twice: as a plan, and for real."""
        raise NotImplementedError

    def plan(self) -> list[str]:
        """Its commands, once fairseq's parsers have accepted them."""
        self.perform()
        commands = [command for stage in self.run.stages.values() for job in stage.jobs for command in job.commands]
        alike = {tuple(word.partition("=")[0] for word in each if word.startswith("-")): each for each in commands}
        for program, *flags in alike.values():
            if program in PARSERS:
                try:
                    parse(PARSERS[program](), flags)
                except InputError as error:
                    raise InputError(f"{program} refuses its flags: {error}") from None
        return list(self.run.script())

    def carry_out(self) -> Report:
        self.plan()
        with self.run.opened():
            logger.info(self.summary())
            self.perform()
        return self.report

    def summary(self) -> str:
        settings, labelled = self.settings, []
        for language in dict.fromkeys(each.source for each in settings.to_label(settings.directions)):
            count = self.run.per_round(language)
            amount = f"{count:,} new" if count else "all the"
            labelled.append(f"{amount} sentences in {language}")
        training = f"{settings.train.updates:,} updates of {settings.train.max_tokens:,} tokens"
        return f"each round, of at most {settings.rounds}, labels {' and '.join(labelled)}, and trains for {training}"

    def check_models(self, teachers: Sequence[Start]) -> None:
        """That they can be asked for each direction, and that all models take the given flags."""
        settings = self.settings

        def check(starts: Sequence[Start], direction: Direction, flags: str) -> None:
            models = [start.model for start in starts]
            spelt = [model.kind.spell(direction) for model in models]
            loaders_of(starts, spelt[0] if self.steps.share_vocabulary(models) else direction, split_flags(flags))

        labelled = settings.ever_labelled
        round_trip = [] if settings.valid else [each.reversed() for each in settings.directions]
        round_trip += [each.reversed() for each in labelled if settings.round_trip_share]
        for direction in dict.fromkeys([*labelled, *round_trip]):
            check(teachers, direction, settings.label.flags)
        for starts, direction in ((self.starts, settings.pair), (self.teacher_starts, labelled[0])):
            if starts:
                check(starts, direction, f"{settings.evaluate.flags} --any-direction")

    def begin(self) -> list[RunModel]:
        """The learners."""
        self.run.finish("import", [start.stage for start in (*self.starts, *self.teacher_starts) if start.stage])
        return [start.model for start in self.starts]

    def begin_validating(self, back_translator: System) -> None:
        settings = self.settings
        self.validator = Validator(
            self.steps, "valid" if settings.valid else "round-trip", settings.valid, back_translator
        )
        final = Validator(self.steps, "test", settings.test, ()) if settings.test else self.validator
        self.report = Report(self.run, self.validator, final)

    def main_loop(
        self, models: Sequence[RunModel], teachers_of: Callable[[RunModel, Sequence[RunModel]], System]
    ) -> Loop:
        settings = self.settings
        parallel = dict.fromkeys(settings.directions, settings.parallel) if settings.parallel else {}
        plans = {model.name: TrainingPlan(settings.directions, parallel) for model in models}
        return Loop(
            self.steps,
            self.validator,
            teachers_of,
            plans,
            settings.rounds,
            settings.patience,
            settings.promote_worse,
            has_last_pairs=True,
        )

    def deliver(self, chosen: Mapping[str, RunModel]) -> None:
        """Each name becomes a link in the run's folder."""
        folders = {name: self.steps.deliver(model) for name, model in chosen.items()}
        if self.run.planning:
            return
        for stale in [link for link in self.run.folder.iterdir() if link.name not in folders and link.is_symlink()]:
            if os.readlink(stale).startswith(os.path.join("stages", "deliver.")):
                stale.unlink()
        for name, folder in folders.items():
            self._set_copy_aside(self.run.folder / name)
            draft = self.run.folder / f".{name}.link"
            draft.unlink(missing_ok=True)
            draft.symlink_to(folder.relative_to(self.run.folder))
            draft.replace(self.run.folder / name)
            self.report.delivered[name] = chosen[name].title
        self.report.note_lack_of_gain(chosen)

    def _set_copy_aside(self, link: Path) -> None:
        """`cp -rL` has made a folder of the link. It is kept, since its owner may have added to it."""
        if link.is_dir() and not link.is_symlink():
            link.replace(tempfile.mkdtemp(prefix=f"copy-of-{link.name}.", dir=self.run.folder / "stages"))
