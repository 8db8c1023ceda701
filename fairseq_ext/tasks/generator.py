"""The decoder behind the interface of fairseq's generator: padded batches in, dictionaries out."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Batch
from fairseq_ext.decoding.flagged import FlaggedContrast
from fairseq_ext.decoding.recording import Recorder
from fairseq_ext.decoding.workers import Workers
from fairseq_ext.errors import InputError
from fairseq_ext.tasks.lookahead import WINDOW, Output, Sample
from fairseq_ext.text.layouts import Direction, ModelInput, TagLayout, Tokens, leading_tags, strip

logger = logging.getLogger(__name__)

Aligner = Callable[[Tokens, Direction, Sequence[dict[str, Any]]], None]


class BatchReader:
    """Takes the task's padding, tags and special tokens off a batch."""

    def __init__(self, layout: TagLayout, direction: Direction | None, pad: int) -> None:
        self.layout, self.pad = layout, pad
        self.direction = direction  # None in multilingual training, where each sentence's tags tell

    def sources(self, sample: Sample) -> list[tuple[Tokens, Direction]]:
        framed = self.rows(sample["net_input"]["src_tokens"])
        if self.direction:
            directions = [self.direction] * len(framed)
        else:
            starts = self.rows(sample["net_input"]["prev_output_tokens"])
            directions = [self.layout.direction_of(ModelInput(*pair)) for pair in zip(framed, starts, strict=True)]
        return [(self.layout.bare_source(*pair), pair[1]) for pair in zip(framed, directions, strict=True)]

    def batches(self, sample: Sample, *, with_targets: bool) -> Iterator[tuple[list[int], Batch]]:
        """One for each direction in the sample, with the rows that it is made of."""
        if with_targets and sample.get("target") is None:
            raise InputError("--score-reference needs references, and this split has none")
        sources, directions = zip(*self.sources(sample), strict=True)
        whole = Batch(directions[0], sources, constraints=sample.get("constraints"))
        if with_targets:
            whole = whole._replace(targets=[*map(self.bare_target, self.rows(sample["target"]), directions)])
        elif sample.get("prefix") is not None:
            whole = whole._replace(prefixes=[*map(self.after_tags, self.rows(sample["prefix"]), directions)])
        whole = whole._replace(ids=sample["id"].tolist() if "id" in sample else None)
        for direction in dict.fromkeys(directions):
            rows = [row for row, each in enumerate(directions) if each == direction]
            yield rows, whole.select(rows)._replace(direction=direction)

    def after_tags(self, tokens: Tokens, direction: Direction) -> Tokens:
        return strip(tokens, before=leading_tags(self.layout, direction))

    def bare_target(self, tokens: Tokens, direction: Direction) -> Tokens:
        tokens = self.after_tags(tokens, direction)
        for token in reversed(self.layout.closing(direction)):  # at its length limit, mBART has only the last
            tokens = strip(tokens, after=(token,))
        return tokens

    def rows(self, padded: Tensor) -> list[Tokens]:
        return [tuple(token for token in row if token != self.pad) for row in padded.tolist()]


class Generator:
    def __init__(
        self,
        workers: Workers,
        reader: BatchReader,
        *,
        symbols_to_strip: set[int],
        score_reference: bool = False,
        blank: int | None = None,
        align: Aligner | None = None,
        selective: FlaggedContrast | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        """With `blank`, an empty source gets that token alone, where a model would make up a sentence."""
        self.blank = blank
        self.workers, self.reader, self.recorder = workers, reader, recorder
        self.selective, self.run = selective, (recorder or selective or workers).run
        self.symbols_to_strip_from_output = symbols_to_strip
        self.score_reference, self.align = score_reference, align

    def generate(
        self,
        models: Any,
        sample: Sample,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Output:
        """As in fairseq, `models` is not used: they were given when the generator was built."""
        if WINDOW in sample and prefix_tokens is None and constraints is None:
            return sample[WINDOW].output_of(sample, self._generate)
        return self._generate([{**sample, "prefix": prefix_tokens, "constraints": constraints}])[0]

    def _generate(self, samples: Sequence[Sample]) -> list[Output]:
        parts = [
            (index, *part)
            for index, sample in enumerate(samples)
            for part in self.reader.batches(sample, with_targets=self.score_reference)
        ]
        outputs: list[Output] = [[[] for _ in sample["net_input"]["src_tokens"]] for sample in samples]
        for (index, rows, batch), results in zip(parts, self.run([part[2] for part in parts]), strict=True):
            for row, source, hypotheses in zip(rows, batch.sources, results, strict=True):
                if not source and self.blank is not None:
                    outputs[index][row] = [_as_fairseq(Hypothesis(np.array([self.blank]), np.zeros(1, np.float32), 0))]
                    continue
                outputs[index][row] = [_as_fairseq(hypothesis) for hypothesis in hypotheses]
                if self.align:
                    self.align(source, batch.direction, outputs[index][row])
        if self.selective:  # fairseq does not say when it has finished, so the last line has the totals
            logger.info(self.selective.summary())
        return outputs


_NOTHING = torch.empty(0)


def _as_fairseq(hypothesis: Hypothesis) -> dict[str, Any]:
    """On the CPU, since fairseq prints token by token."""
    return {
        "tokens": torch.from_numpy(hypothesis.tokens),
        "score": torch.scalar_tensor(hypothesis.score),
        "attention": _NOTHING,
        "alignment": _NOTHING,
        "positional_scores": torch.from_numpy(hypothesis.token_scores),
    }
