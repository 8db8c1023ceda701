"""`--save-soft-targets`: stores what the workers find, and replays what is stored already."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from fairseq import utils

from fairseq_ext.data.digests import PREFIX, file_digest
from fairseq_ext.data.soft_targets.layout import MANIFEST, SKIPPED, SPLIT_TEXT, Manifest, Sentence
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Batch, Decoder
from fairseq_ext.decoding.workers import Results, Runner
from fairseq_ext.tasks.command import changed_flags
from fairseq_ext.text.layouts import Direction, Tokens, leading_tags
from fairseq_ext.text.vocabularies import fingerprint

if TYPE_CHECKING:
    from fairseq_ext.tasks.base import ExtTask

SAMPLED_SENTENCES = 1000  # of a dataset, to identify one that was not read from the data folder
NOT_IN_THE_RESULT = (
    "save_soft_targets",
    "soft_targets_k",
    "cpu_workers",
    "cuda_graphs",
    "any_direction",
    "contrast_source_file",
    "amateur",
)
PRINTING_FLAGS = ("sacrebleu", "print_alignment", "replace_unk", "no_seed_provided", "no_beamable_mm", "lm_path")


class Recorder:
    """Runs batches as `Workers` does. Their `ids` are the sentences' numbers in the store."""

    def __init__(self, runner: Runner, writer: StoreWriter) -> None:
        self.runner, self.writer = runner, writer

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        found: dict[int, list[Hypothesis]] = {}
        missing = []
        for batch in batches:
            numbered = list(enumerate(batch.ids or ()))
            found.update({n: [self._replay(n, batch.sources[row])] for row, n in numbered if n in self.writer.earlier})
            if rows := [row for row, number in numbered if number not in found]:
                missing.append(batch.select(rows)._replace(top_k=self.writer.manifest.k))
        new = {}
        for batch, results in zip(missing, self.runner.run(missing), strict=True):
            for number, source, hypotheses in zip(batch.ids or (), batch.sources, results, strict=True):
                found[number], new[number] = hypotheses, self._as_sentence(source, hypotheses[0])
        self.writer.add(new)
        return [[found[number] for number in batch.ids or ()] for batch in batches]

    def skip(self, numbers: Sequence[int]) -> None:
        """Sentences that fairseq leaves out for their length still count towards a whole store."""
        self.writer.add({number: SKIPPED for number in numbers if number not in self.writer.earlier})

    def _replay(self, number: int, source: Tokens) -> Hypothesis:
        stored = self.writer.earlier[number]
        if tuple(stored.source.tolist()) != source:
            raise self.writer.other_input()
        tokens = np.array([*self.writer.manifest.lead, *stored.target.tolist()])
        return Hypothesis(tokens, stored.token_scores.astype(np.float32), stored.score)

    def _as_sentence(self, source: Tokens, best: Hypothesis) -> Sentence:
        assert best.top is not None
        target = best.tokens[len(self.writer.manifest.lead) :]
        return Sentence(np.array(source), target, *best.top, best.token_scores, best.score)


def describe(task: "ExtTask", decoder: Decoder, flags: Any) -> Manifest:
    """All that decides what this command would store."""
    direction, command = task.direction(), task.command
    assert direction is not None
    generation = changed_flags(flags)
    folder = Path(task.method.save_soft_targets)
    # A store that was begun with digests of samples can only be compared by those.
    stored = Manifest.read(folder).made_with.get("models") if (folder / MANIFEST).exists() else None
    like = stored[0] if stored else PREFIX
    made_with = {
        "models": [file_digest([Path(path)], like=like) for path in command.paths],
        "amateur": file_digest([Path(task.amateur_path)], like=like) if task.amateur_path else task.method.amateur,
        "language_model": generation.get("lm_path") and file_digest([Path(generation["lm_path"])], like=like),
        **{name: value for name, value in task.method.changed().items() if name not in NOT_IN_THE_RESULT},
        **{name: value for name, value in generation.items() if name not in PRINTING_FLAGS},
        "contrast_source_file": fingerprint([*map(str, task.pool.sentences)]) if task.pool.sentences else None,
        "seed": command.seed if task.pool.sentences or {"sampling", "retain_dropout"} & {*generation} else None,
        "precision": str(command.dtype).removeprefix("torch."),
        "model_overrides": command.overrides,
        "framing": fingerprint([str(m.layout.frame((task.filler(),), direction)) for m in decoder.cast.members]),
        "input": SPLIT_TEXT,
    }
    dataset = task.datasets.get(command.split)
    if dataset is not None:
        sides = ("source", "target") if {"score_reference", "prefix_size"} & {*generation} else ("source",)
        items = (dataset.collater([dataset[i]]) for i in range(0, len(dataset), len(dataset) // SAMPLED_SENTENCES + 1))
        rows = ({"source": item["net_input"]["src_tokens"], "target": item["target"]} for item in items)
        made_with["input"] = fingerprint(
            [str(row[side].tolist()) for row in rows for side in sides if row[side] is not None]
        )
        if like.startswith(PREFIX):
            made_with["input_files"] = file_digest(_data_files(task, direction, sides))
    return Manifest(
        k=min(task.method.soft_targets_k, task.vocabulary_size),
        words=max(task.vocabulary_size, len(task.source_dictionary)),
        fingerprints=task.fingerprints,
        source_lang=direction.source,
        target_lang=direction.target,
        lead=list(leading_tags(decoder.layout, direction)),
        closing=list(decoder.layout.closing(direction)),
        made_with=made_with,
        sentences=None if dataset is None else len(dataset),
    )


def _data_files(task: "ExtTask", direction: Direction, sides: Sequence[str]) -> list[Path]:
    """Those of the split that is decoded. A pair's files serve both directions."""
    (source, target), languages = direction, [getattr(direction, side) for side in sides]
    pairs = "|".join(map(re.escape, (f"{source}-{target}", f"{target}-{source}")))
    name = re.compile(
        rf"{re.escape(task.command.split)}\d*\.({pairs})\.({'|'.join(map(re.escape, languages))})(\.bin|\.idx)?"
    )
    files = (file for folder in utils.split_paths(task.cfg.data) for file in sorted(Path(folder).glob("*")))
    return [file for file in files if name.fullmatch(file.name)]
