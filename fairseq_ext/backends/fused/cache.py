"""Self-attention's keys and values. They are appended and never reordered.

Each token of each hypothesis takes the next free slot of its row, and a mask says which slots are a
hypothesis's ancestors. Attention reads a window of slots that grows in fixed strides, so consecutive
steps have the same shapes.
"""

import torch
from torch import Tensor

from fairseq_ext.backends.fused.layers import additive_mask

WINDOW_STRIDE = 8
FIRST_CAPACITY = 128


class BeamCache:
    def __init__(self, like: Tensor, *, layers: int, rows: int, heads: int, head_width: int) -> None:
        self.keys_values = like.new_empty(layers, 2, rows, heads, 0, head_width)
        self.ancestry = like.new_empty(rows, 1, 0)  # additive, (R, W, window)
        self.used = 0
        self.slots = torch.empty(0, dtype=torch.long)

    def append_sequence(self, length: int) -> Tensor:
        """Take slots for more tokens of each row's only hypothesis. Returns their mask, (R, 1, T, window)."""
        self._claim(length)
        self.ancestry.index_fill_(2, self.slots, 0)
        future = torch.arange(self.ancestry.size(2), device=self.slots.device) > self.slots[:, None]
        return (self.ancestry + additive_mask(future, self.ancestry.dtype))[:, None]

    def append_children(self, parents: Tensor) -> Tensor:
        """Take a slot for a child of each of `parents` (R, W). Returns their mask, (R, 1, W, window)."""
        self._claim(parents.size(1))
        self.ancestry = self.ancestry.gather(1, parents[:, :, None].expand(-1, -1, self.ancestry.size(2)))
        self.ancestry.scatter_(2, self.slots[None, :, None].expand(len(parents), -1, -1), 0)
        return self.ancestry[:, None]

    def remember(self, layer: int, keys_values: Tensor) -> Tensor:
        """Fill the slots last taken and return the window. (2, R, H, Q, D) -> (2, R, H, window, D)."""
        window = self.keys_values[layer, :, :, :, : self.ancestry.size(2)]
        return window.index_copy_(3, self.slots, keys_values)

    def keep(self, rows: Tensor) -> None:
        keep_rows(self.keys_values[..., : self.ancestry.size(2), :], 2, rows)
        self.keys_values = self.keys_values[:, :, : len(rows)]
        self.ancestry = self.ancestry[rows]

    def _claim(self, count: int) -> None:
        self.slots = torch.arange(self.used, self.used + count, device=self.ancestry.device)
        self.used += count
        old = self.ancestry.size(2)
        if self.used <= old:
            return
        new = -(-self.used // WINDOW_STRIDE) * WINDOW_STRIDE
        if new > self.keys_values.size(4):
            shape = list(self.keys_values.shape)
            shape[4] = max(new, 2 * shape[4], FIRST_CAPACITY)
            grown = self.keys_values.new_empty(shape)
            grown[..., :old, :] = self.keys_values[..., :old, :]
            self.keys_values = grown
        # Masked slots still enter the products, so they must not hold NaN.
        self.keys_values[..., self.used : new, :] = 0
        self.ancestry = torch.nn.functional.pad(self.ancestry, (0, new - old), value=-torch.inf)


def keep_rows(tensor: Tensor, dim: int, rows: Tensor) -> Tensor:
    """`tensor.index_select(dim, rows)` in place: only the rows that move are copied."""
    (moved,) = (rows != torch.arange(len(rows), device=rows.device)).nonzero(as_tuple=True)
    if len(moved):
        before = (slice(None),) * dim
        tensor[(*before, moved)] = tensor[(*before, rows[moved])]
    return tensor.narrow(dim, 0, len(rows))
