"""Runs a student up to its output projection, so that the loss can do the rest in chunks."""

import logging
from typing import Any, NamedTuple

import torch
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

logger = logging.getLogger(__name__)


class Unprojected(NamedTuple):
    features: Tensor  # (B, T, D); without a weight, the logits
    weight: Tensor | None = None
    bias: Tensor | None = None
    cap: float | None = None


class Projection:
    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size
        self.separable: bool | None = None  # known after the first batch

    def run(self, model: Any, net_input: dict[str, Any]) -> Unprojected:
        bare = unwrapped(model)
        network = getattr(bare, "network", None)
        head = (
            network.get_output_embeddings()
            if network
            else getattr(getattr(bare, "decoder", None), "output_projection", None)
        )
        if self.separable is not False and type(head) is nn.Linear:
            found, last_logits = self._without_head(model, net_input, head, network)
            if self.separable is None:
                self.separable = _gives(found, last_logits)
            if self.separable:
                return found
        if self.separable is None or type(head) is nn.Linear:
            logger.debug("the student's output layer is not one matrix product, so all its logits are computed")
        self.separable = False
        return Unprojected(model.get_normalized_probs(model(**net_input), log_probs=True))

    def _without_head(self, model: Any, net_input: Any, head: nn.Linear, network: Any) -> tuple[Unprojected, Tensor]:
        """The head sees one position only. That keeps its weight in the graph that distributed training checks."""
        seen = []

        def intercept(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            seen.append(inputs[0])
            return inputs[0][:1, -1:]

        with head.register_forward_pre_hook(intercept):
            last_logits = model(**net_input)[0]
        bias = network.final_logits_bias[0] if hasattr(network, "final_logits_bias") else head.bias
        weight, bias = (
            x if x is None or len(x) == self.vocab_size else x[: self.vocab_size] for x in (head.weight, bias)
        )
        cap = network and getattr(network.config.get_text_config(), "final_logit_softcapping", None)
        length = net_input["prev_output_tokens"].size(1)
        return Unprojected(seen[0][:, -length:], weight, bias, cap), last_logits


def unwrapped(model: Any) -> Any:
    """With several workers, fairseq wraps a model twice."""
    while not isinstance(model, BaseFairseqModel) and hasattr(model, "module"):
        model = model.module
    return model


@torch.no_grad()
def _gives(found: Unprojected, last_logits: Tensor) -> bool:
    """Whether the model does nothing more to its logits than the loss will."""
    assert found.weight is not None
    ours = nn.functional.linear(found.features[:1, -1:], found.weight, found.bias).float()
    ours = (ours / found.cap).tanh() * found.cap if found.cap else ours
    tolerance = 8 * torch.finfo(last_logits.dtype).eps * float(ours.abs().max()) + 1e-4
    return ours.shape == last_logits.shape and bool((ours - last_logits).abs().max() <= tolerance)
