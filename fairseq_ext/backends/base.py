"""What the search needs from a model.

Shapes: R rows (one for each sentence and view), W hypotheses a row, T tokens, V the vocabulary size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Tokens


@dataclass(frozen=True)
class Weakening:
    """Turns a model into its own amateur."""

    attention_scale: float = 1.0  # multiplies what cross-attention adds
    layers: int | None = None  # leave the decoder after this many layers

    def check(self, *, layers: int, cross_attention: bool) -> None:
        """Raise unless a decoder of this shape can be weakened in this way."""
        if self.attention_scale != 1 and not cross_attention:
            raise InputError("the amateurs decoder-only and attention-scale need a model with cross-attention")
        if self.layers is not None and self.layers > layers:
            raise InputError(f"early-exit:{self.layers} is deeper than the decoder, which has {layers} layers")


FULL_STRENGTH = Weakening()


class Session(Protocol):
    """The state of a batch that is being decoded."""

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Extend hypothesis `parents[r, w]` of row r by `tokens[r, w]`. (R, W) -> logits (R, W, V)."""

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows, in this order. Any may repeat."""


class Backend(Protocol):
    device: torch.device
    max_source_length: int
    max_target_length: int

    def check_weakening(self, weakening: Weakening) -> None: ...

    def encode(self, sources: Sequence[Tokens]) -> Any:
        """Whatever `start` needs of these sources, which already have their tags or prompt."""

    def start(self, encoded: Any, sources: Tensor, tokens: Tensor, weakening: Weakening) -> tuple[Session, Tensor]:
        """Prefill row r with `tokens[r]`, given encoded source number `sources[r]`. (R, T) -> logits (R, T, V)."""


def pad_rows(rows: Sequence[Sequence[int]], pad: int, device: torch.device, *, left: bool = False) -> Tensor:
    width = max(map(len, rows))
    gaps = [[pad] * (width - len(row)) for row in rows]
    padded = [[*gap, *row] if left else [*row, *gap] for row, gap in zip(rows, gaps, strict=True)]
    return torch.tensor(padded, dtype=torch.long, device=device)


def flat_parents(parents: Tensor, previous_width: int) -> Tensor:
    """Parents as indices into a batch that has one entry for each hypothesis. (R, W) -> (R * W,)."""
    offsets = torch.arange(len(parents), device=parents.device) * previous_width
    return (parents + offsets[:, None]).flatten()


def flat_rows(rows: Tensor, width: int) -> Tensor:
    """All `width` entries of each of these rows, in a batch that has them one after another."""
    if width == 1:
        return rows
    return (rows[:, None] * width + torch.arange(width, device=rows.device)).flatten()


def left_padded(prompts: Sequence[Tokens], following: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, attention mask and positions of the left-padded prompts, each followed by its row of `following`."""
    tokens = torch.cat([pad_rows(prompts, -1, following.device, left=True), following], dim=1)
    mask = (tokens >= 0).long()
    return tokens.clamp(min=0), mask, (mask.cumsum(1) - 1).clamp(min=0)
