"""Matmuls, with weights laid out once for the fastest kernel that the machine has."""

import copy
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Each activation as PyTorch computes it, and as oneDNN names it: (operation, algorithm).
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], tuple[str, str]]] = {
    "none": (lambda x: x, ("none", "")),
    "relu": (torch.relu_, ("relu", "")),
    "gelu": (F.gelu, ("gelu", "none")),
    "gelu_tanh": (functools.partial(F.gelu, approximate="tanh"), ("gelu", "tanh")),
    "silu": (F.silu, ("swish", "")),
}
TYPICAL_ROWS = 160  # oneDNN chooses a layout for a row count: 32 sentences with 5 beams


class Linear:
    """`activation(x Wᵀ + b)` for x of shape (N, inputs)."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> None:
        weight = weight.detach()
        self.bias = None if bias is None else bias.detach()
        self._activate_with(activation)
        self.packed = weight.device.type == "cpu" and can_pack(weight.dtype)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS) if self.packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        if not self.packed:
            return self.activate(F.linear(x, self.weight, self.bias))
        rows = x.shape[0]
        spare = 0 if rows <= TYPICAL_ROWS else -rows % (1 << rows.bit_length() - 4)
        if (
            spare
        ):  # oneDNN builds and keeps a kernel for every row count, so pad to one of eight counts for each doubling
            return self.multiply_packed(F.pad(x, (0, 0, 0, spare)))[:rows]
        return self.multiply_packed(x)

    def activated(self, activation: str) -> "Linear":
        """The same weights, with another activation."""
        other = copy.copy(self)
        other._activate_with(activation)
        return other

    def _activate_with(self, activation: str) -> None:
        self.activate, (self.operation, self.algorithm) = ACTIVATIONS[activation]

    def multiply_packed(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, self.operation, [], self.algorithm)


class AdaptedLinear:
    """Unmerged LoRA: a base matmul that members can share, plus this adapter's low-rank term."""

    def __init__(self, base: Linear, down: Tensor, up: Tensor, activation: str) -> None:
        self.base, self.down, self.up = base, Linear(down), up.T.contiguous()
        self.activate = ACTIVATIONS[activation][0]

    def __call__(self, x: Tensor) -> Tensor:
        return self.activate(self.base(x).addmm_(self.down(x), self.up))


class WideLinear(Linear):
    """In float32 whatever its input, for outputs that pass float16's 65,504."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.float())

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x.float())


Matmul = Linear | AdaptedLinear


@functools.cache
def can_pack(dtype: torch.dtype) -> bool:
    """Whether oneDNN's packed matmul works here. It is private to PyTorch, so try it."""
    if dtype not in (torch.float32, torch.bfloat16) or not torch.backends.mkldnn.is_available():
        return False
    x, weight = torch.ones(2, 8, dtype=dtype), torch.arange(32, dtype=dtype).view(4, 8) % 5
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        result = torch.ops.mkldnn._linear_pointwise.default(x, packed, None, "none", [], "")
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(result, F.linear(x, weight))
