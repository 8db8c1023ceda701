"""Reads fairseq's padded batches as a decoder's."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from fairseq_ext.decoding.batch import Batch
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction, ModelInput, TagLayout, Tokens, leading_tags, strip

Sample = dict[str, Any]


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
