"""What every step rules out, in the ordinary search and in a CUDA graph alike."""

from dataclasses import dataclass

from torch import Tensor

from fairseq_ext.decoding.scores import Scores


@dataclass(frozen=True)
class Masks:
    pad: int | None
    unk: int | None
    unk_penalty: float
    ends: tuple[int, ...]

    def penalise(self, scores: Scores) -> None:
        if self.unk_penalty and self.unk is not None:
            scores.penalise(self.unk, self.unk_penalty)

    def ban(self, scores: Scores, ends: Tensor, too_short: Tensor | None) -> None:
        """`ends` are on the device, and `too_short` (B,) marks the sentences that may not end yet."""
        if self.pad is not None:
            scores.ban(slice(None), slice(None), self.pad)
        if too_short is not None:
            scores.ban_where(too_short, ends)
