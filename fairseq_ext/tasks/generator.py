"""The decoder behind the interface of fairseq's generator: padded batches in, dictionaries out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction, ModelInput, TagLayout, Tokens, strip

Aligner = Callable[[Tokens, Direction, Sequence[dict[str, Any]]], None]


class BatchReader:
    """Takes the task's padding, tags and special tokens off a batch."""

    def __init__(self, layout: TagLayout, direction: Direction | None, pad: int) -> None:
        self.layout, self.pad = layout, pad
        self.direction = direction  # None in multilingual training, where each sentence's tags tell

    def sources(self, sample: dict[str, Any]) -> list[tuple[Tokens, Direction]]:
        framed = self.rows(sample["net_input"]["src_tokens"])
        if self.direction:
            directions = [self.direction] * len(framed)
        else:
            starts = self.rows(sample["net_input"]["prev_output_tokens"])
            directions = [self.layout.direction_of(ModelInput(*pair)) for pair in zip(framed, starts, strict=True)]
        return [(self.layout.bare_source(*pair), pair[1]) for pair in zip(framed, directions, strict=True)]

    def after_tags(self, tokens: Tokens, direction: Direction) -> Tokens:
        return strip(tokens, before=self.layout.frame((), direction).start[1:])

    def bare_target(self, tokens: Tokens, direction: Direction) -> Tokens:
        return strip(self.after_tags(tokens, direction), after=self.layout.closing(direction))

    def rows(self, padded: Tensor) -> list[Tokens]:
        return [tuple(token for token in row if token != self.pad) for row in padded.tolist()]


class Generator:
    def __init__(
        self,
        decoder: Decoder,
        reader: BatchReader,
        *,
        symbols_to_strip: set[int],
        score_reference: bool = False,
        align: Aligner | None = None,
    ) -> None:
        self.decoder, self.reader = decoder, reader
        self.symbols_to_strip_from_output = symbols_to_strip
        self.score_reference, self.align = score_reference, align

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        """As in fairseq, `models` is not used: they were given when the generator was built."""
        sentences = self.reader.sources(sample)
        rows_by_direction = defaultdict(list)
        for row, (_, direction) in enumerate(sentences):
            rows_by_direction[direction].append(row)
        results: list[list[dict[str, Any]]] = [[] for _ in sentences]
        for direction, rows in rows_by_direction.items():
            sources = [sentences[row][0] for row in rows]
            if self.score_reference:
                found = self._score(sources, direction, _select(sample.get("target"), rows))
            else:
                extras = (_select(tensor, rows) for tensor in (prefix_tokens, constraints, sample.get("id")))
                found = self._translate(sources, direction, *extras)
            for row, source, hypotheses in zip(rows, sources, found, strict=True):
                results[row] = [_as_fairseq(hypothesis) for hypothesis in hypotheses]
                if self.align:
                    self.align(source, direction, results[row])
        return results

    def _score(self, sources: list[Tokens], direction: Direction, targets: Tensor | None) -> list[list[Hypothesis]]:
        if targets is None:
            raise InputError("--score-reference needs references, and this split has none")
        bare = [self.reader.bare_target(row, direction) for row in self.reader.rows(targets)]
        return [[scored] for scored in self.decoder.score(sources, bare, direction)]

    def _translate(
        self,
        sources: list[Tokens],
        direction: Direction,
        prefixes: Tensor | None,
        constraints: Tensor | None,
        ids: Tensor | None,
    ) -> list[list[Hypothesis]]:
        rows = [] if prefixes is None else self.reader.rows(prefixes)
        return self.decoder.translate(
            sources,
            direction,
            prefixes=[self.reader.after_tags(row, direction) for row in rows],
            constraints=constraints,
            ids=None if ids is None else ids.tolist(),
        )


def _select(tensor: Tensor | None, rows: list[int]) -> Tensor | None:
    return None if tensor is None else tensor[rows]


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
