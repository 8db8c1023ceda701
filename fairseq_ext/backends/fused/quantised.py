"""Int8 matmuls, on a CPU.

Weights have a scale for each output. Inputs have one for each row, so that no sentence depends on its batch.
"""

import functools

import torch
from torch import Tensor

from fairseq_ext.backends.fused.linear import ACTIVATIONS, TYPICAL_ROWS, Linear

TINY = 1e-30
MIDDLE = 128.5  # the zero point, and the half that makes truncation round


class QuantisedLinear(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none", levels: int = 0) -> None:
        weight, self.packed = weight.detach(), True
        self.bias = None if bias is None else bias.detach()
        self.activate = ACTIVATIONS[activation][0]
        self.scales = weight.abs().amax(1).clamp_(min=TINY) / (levels or weight_levels())
        self.zeros = torch.zeros(len(weight), dtype=torch.int32)
        self.middles = torch.full(weight.shape[1:], MIDDLE)  # a vector, since torch does not vectorise a scalar here
        integers = weight.div(self.scales[:, None]).round_().to(torch.int8)
        self.weight = torch.ops.onednn.qlinear_prepack(integers, [TYPICAL_ROWS, weight.size(1)])

    def multiply_packed(self, x: Tensor) -> Tensor:
        steps = x.abs().amax(1, keepdim=True).div_(127).clamp_(min=TINY)
        integers = torch.addcdiv(self.middles, x, steps).short().byte()  # faster than in one cast
        y = torch.ops.onednn.qlinear_pointwise.default(
            integers, 1.0, 128, self.weight, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return self.activate(y.mul_(steps) if self.bias is None else torch.addcmul(self.bias, y, steps, out=y))


@functools.cache
def weight_levels() -> int:
    """The largest int8 weight that this CPU multiplies exactly, or 0. Without VNNI, 127 overflows a 16-bit sum."""
    x, weight = torch.ones(32, 64), torch.ones(64, 64)
    for levels in (127, 63):
        try:
            if torch.allclose(QuantisedLinear(weight, levels=levels)(x), x @ weight):
                return levels
        except (AttributeError, RuntimeError):
            break
    return 0
