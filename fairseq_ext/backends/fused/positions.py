"""Position information that enters attention itself: T5's relative biases and Llama's RoPE."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class RelativeBias(NamedTuple):
    table: Tensor  # (H, 2 * reach + 1), by a key's position less the query's; constant beyond the reach

    def __call__(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Positions (Q,) and (N,) -> (H, Q, N)."""
        reach = self.table.size(1) // 2
        return self.table[:, (keys - queries[:, None]).clamp_(-reach, reach) + reach]


class Rotary(NamedTuple):
    frequencies: Tensor  # (D / 2,), in float32
    scale: float

    def at(self, positions: Tensor, dtype: torch.dtype) -> Callable[[Tensor], None]:
        """A function that rotates the queries and keys of tokens at these positions, (tokens, heads, D), in place."""
        angles = positions.reshape(-1, 1, 1) * self.frequencies
        cos, sin = angles.cos() * self.scale, angles.sin() * self.scale
        cos, sin = torch.cat([cos, cos], -1).to(dtype), torch.cat([-sin, sin], -1).to(dtype)

        def rotate(x: Tensor) -> None:
            swapped = x.roll(len(self.frequencies), -1)
            x.mul_(cos).addcmul_(swapped, sin)

        return rotate
