"""Int8 matmuls, on a CPU. Each row of inputs has its own scales, so that no sentence depends on its batch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import kernels
from fairseq_ext.backends.fused.linear import ACTIVATIONS, Linear

GROUP = 128  # the most inputs that share a scale
EXACT_MARGIN = 5.0  # nats below the best logit


class QuantisedLinear(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none", group: int = 0) -> None:
        packed = torch.empty(kernels.int8.packed_shape(*weight.shape, group or GROUP), dtype=torch.uint8)
        scales, padded_bias = torch.zeros(2, len(packed) * kernels.tiles.COLUMNS)
        kernels.int8.pack.over(weight.numel())(weight.detach().contiguous().numpy(), packed.numpy(), scales.numpy())
        if bias is not None:
            padded_bias[: len(weight)] = bias.detach()
        self.__setstate__((len(weight), activation, packed, scales, padded_bias))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state, (self.outputs, activation, *tensors) = state, state
        self.arguments = *(tensor.numpy() for tensor in tensors), 0.0 if activation == "relu" else -math.inf
        self.activate = ACTIVATIONS["none" if activation == "relu" else activation][0]
        self.work = tensors[0].numel() // 4

    def _activate_with(self, activation: str) -> None:
        self.__setstate__((self.outputs, activation, *self.state[2:]))

    def __call__(self, x: Tensor) -> Tensor:
        return self.activate(torch.from_numpy(self.multiply(x.contiguous().numpy())))

    def multiply(self, rows: np.ndarray) -> np.ndarray:
        out = kernels.empty(len(rows), self.outputs)
        kernels.int8.multiply.over(self.work * len(rows))(rows, *self.arguments, out)
        return out


class PreviewedOutput(Linear):
    """An output layer that previews every word in 8 bits, and then scores the best ones exactly."""

    def __init__(self, weight: Tensor, bias: Tensor | None, scale: float) -> None:
        self.weight, self.scale = weight.detach().contiguous(), scale  # usually the embeddings' own memory
        self.preview = QuantisedLinear(weight, bias, group=weight.size(1))

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.contiguous().numpy() * self.scale
        logits, bias = self.preview.multiply(rows), self.preview.arguments[2]
        kernels.softmax.rescore.over(logits.size)(rows, self.weight.numpy(), bias, EXACT_MARGIN, logits)
        return torch.from_numpy(logits)
