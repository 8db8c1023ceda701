"""`--save-soft-targets`: stores what the workers find, and replays what is stored already."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.data.digests import PREFIX
from fairseq_ext.data.soft_targets.layout import MANIFEST, SKIPPED, Manifest, Sentence
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.contrast.sources import source_pool
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.flags import changed
from fairseq_ext.text.layouts import Direction, Tokens, leading_tags
from fairseq_ext.text.vocabularies import fingerprint

NOT_IN_THE_RESULT = (
    "save_soft_targets",
    "soft_targets_k",
    "fast",  # its translations are as good, so either may finish a store that the other began
    "no_fast",
    "cpu_workers",
    "cuda_graphs",
    "no_cuda_graphs",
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
        self.writer.add(new, cut=[number for number in new if found[number][0].cut])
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


class StreamRecorder:
    """For input of unknown length: it numbers the sentences as they come."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.sentences = recorder, 0

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        """A store keeps one hypothesis, so a resumed run must not have needed more."""
        first = self.sentences
        self.sentences += sum(len(batch.sources) for batch in batches)
        numbered = [batch._replace(ids=[first + each for each in batch.ids or ()]) for batch in batches]
        return [[found[:1] for found in results] for results in self.recorder.run(numbered)]

    def finish(self) -> None:
        self.recorder.writer.finish(self.sentences)


def digest_style(folder: str) -> str:
    """For `file_digest`'s `like`. A store that was begun with digests of samples can only be compared by those."""
    stored = Manifest.read(Path(folder)).made_with.get("models") if Path(folder, MANIFEST).exists() else None
    return stored[0] if stored else PREFIX


def open_store(
    decoder: Decoder, direction: Direction, settings: Mapping[str, Any], sentences: int | None = None
) -> StoreWriter:
    """`settings` are what else decides the output: the generation flags that were given, the precision, the input."""
    method, models, tokenizer = decoder.method, decoder.loaded, decoder.tokenizer
    assert method.save_soft_targets
    like = digest_style(method.save_soft_targets)
    pool = source_pool(method.contrast_source_file, tokenizer, decoder.seed).sentences
    framed = [str(member.layout.frame((tokenizer.filler,), direction)) for member in decoder.models.members]
    made_with = {
        "models": [member.fingerprint(like=like) for member in models.members],
        "amateur": models.amateurs[0].fingerprint(like=like) if models.amateurs else method.amateur,
        "language_model": models.language_models[0].fingerprint(like=like) if decoder.options.lm_path else None,
        **{name: value for name, value in changed(method).items() if name not in NOT_IN_THE_RESULT},
        "contrast_source_file": fingerprint([*map(str, pool)]) if pool else None,
        "seed": decoder.seed if pool or decoder.options.is_random else None,
        "framing": fingerprint(framed),
        **{name: value for name, value in settings.items() if name not in PRINTING_FLAGS},
    }
    manifest = Manifest(
        k=min(method.soft_targets_k, tokenizer.vocab_size),
        words=max(map(len, tokenizer.symbols.values())),
        fingerprints=tokenizer.fingerprints,
        source_lang=direction.source,
        target_lang=direction.target,
        lead=list(leading_tags(decoder.layout, direction)),
        closing=list(decoder.layout.closing(direction)),
        made_with=made_with,
        sentences=sentences,
    )
    return StoreWriter(method.save_soft_targets, manifest, [list(side) for side in tokenizer.symbols.values()])
