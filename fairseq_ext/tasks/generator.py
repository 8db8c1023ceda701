"""The decoder behind the interface of fairseq's generator: padded batches in, dictionaries out."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.batch import Runner
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.tasks.lookahead import WINDOW, Output
from fairseq_ext.text.layouts import Direction, Tokens
from fairseq_ext.training.samples import BatchReader, Sample

logger = logging.getLogger(__name__)

Aligner = Callable[[Tokens, Direction, Sequence[dict[str, Any]]], None]


class Generator:
    def __init__(
        self,
        runner: Runner,
        reader: BatchReader,
        *,
        symbols_to_strip: set[int],
        score_reference: bool = False,
        blank: int | None = None,
        align: Aligner | None = None,
        summary: Callable[[], str] | None = None,
        works_ahead: Callable[[], bool] = lambda: False,
    ) -> None:
        """With `blank`, an empty source gets that token alone, where a model would make up a sentence."""
        self.works_ahead = works_ahead
        self.runner, self.reader, self.blank, self.summary = runner, reader, blank, summary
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
            return sample[WINDOW].output_of(sample, self._generate, self.works_ahead)
        return self._generate([{**sample, "prefix": prefix_tokens, "constraints": constraints}])[0]

    def _generate(self, samples: Sequence[Sample]) -> list[Output]:
        parts = [
            (index, *part)
            for index, sample in enumerate(samples)
            for part in self.reader.batches(sample, with_targets=self.score_reference)
        ]
        outputs: list[Output] = [[[] for _ in sample["net_input"]["src_tokens"]] for sample in samples]
        for (index, rows, batch), results in zip(parts, self.runner.run([part[2] for part in parts]), strict=True):
            for row, source, hypotheses in zip(rows, batch.sources, results, strict=True):
                if not source and self.blank is not None:
                    outputs[index][row] = [_as_fairseq(Hypothesis(np.array([self.blank]), np.zeros(1, np.float32), 0))]
                    continue
                outputs[index][row] = [_as_fairseq(hypothesis) for hypothesis in hypotheses]
                if self.align:
                    self.align(source, batch.direction, outputs[index][row])
        if self.summary:  # fairseq does not say when it has finished, so the last line has the totals
            logger.info(self.summary())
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
