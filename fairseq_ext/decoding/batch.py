"""What a decoder is asked to do."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.screening import Screening
from fairseq_ext.text.layouts import Direction, Tokens

COLUMNS = ("sources", "targets", "prefixes", "banned", "ids")

Results = list[list[Hypothesis]]  # for each sentence of a batch


class Batch(NamedTuple):
    """Bare sentences of one direction. All else that is given has one entry for each of them."""

    direction: Direction
    sources: Sequence[Tokens]
    targets: Sequence[Tokens] | None = None  # to score, in place of a search
    targets_are_ended: bool = False  # they have their end token already
    prefixes: Sequence[Tokens] | None = None  # forced after any leading tags
    banned: Sequence[Tokens] | None = None  # tokens that the translation may not have
    constraints: Tensor | None = None  # as fairseq packs them
    ids: Sequence[int] | None = None  # the sentences' numbers in their input
    only_best: bool = False  # the other hypotheses are not needed, whatever the decoder's `nbest` is
    top_k: int = 0  # give the best hypothesis its distributions, over this many tokens
    method: MethodOptions | None = None  # in place of the decoder's own
    options: SearchOptions | None = None  # likewise
    screening: Screening | None = None

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """The sentences of batches that are alike in all else."""
        first = batches[0]
        names = [name for name in COLUMNS if getattr(first, name) is not None]
        columns: dict[str, Any] = {name: [x for batch in batches for x in getattr(batch, name)] for name in names}
        if first.constraints is not None:
            rows = [row for batch in batches for row in cast(Tensor, batch.constraints)]
            columns["constraints"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return first._replace(**columns)

    def select(self, rows: Sequence[int]) -> "Batch":
        columns = {name: getattr(self, name) for name in COLUMNS}
        chosen: dict[str, Any] = {name: [x[row] for row in rows] for name, x in columns.items() if x is not None}
        return self._replace(**chosen, constraints=None if self.constraints is None else self.constraints[list(rows)])

    def split(self, most: int) -> list["Batch"]:
        """Even pieces of at most `most` sentences."""
        count = len(self.sources)
        return [self.select(rows.tolist()) for rows in np.array_split(np.arange(count), -(-count // most))]


class Runner(Protocol):
    def run(self, batches: Sequence[Batch]) -> list[Results]: ...
