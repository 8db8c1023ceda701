"""`--arch ext_hub`: a transformers model as fairseq's trainer sees it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from fairseq_ext.backends.base import left_padded, pad_rows
from fairseq_ext.backends.fused.from_hub import has_whole_attention
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction, Layout, ModelInput, strip
from fairseq_ext.training.packing import continuation_states

if TYPE_CHECKING:
    from fairseq_ext.loading.hub.recipe import Recipe


@register_model("ext_hub", dataclass=FairseqDataclass)
class HubModel(BaseFairseqModel):
    """It takes bare sentences and frames them itself, so its output covers the translation alone."""

    def __init__(
        self,
        network: Any,
        recipe: "Recipe",
        layouts: Callable[[Direction], Layout],
        direction: Direction,
        dictionary: Any,
        limits: tuple[int, int],
    ) -> None:
        super().__init__()
        self.network, self.recipe, self.layouts, self.direction = network, recipe, layouts, direction
        self.pad, self.eos, self.vocab_size = dictionary.pad(), dictionary.eos(), len(dictionary)
        self.limits = limits
        self.is_packed = has_whole_attention(network.config)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "HubModel":
        raise InputError("--arch ext_hub needs --task ext_hub")

    def max_positions(self) -> tuple[int, int]:
        framed = self.layouts(self.direction).frame((), self.direction)
        return self.limits[0] - len(framed.source) + 1, self.limits[1] - len(framed.start) + 1

    def forward(
        self, src_tokens: Tensor, prev_output_tokens: Tensor, directions: Sequence[Any] = (), **_: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        rows = [strip(tuple(x for x in row if x != self.pad), after=(self.eos,)) for row in src_tokens.tolist()]
        asked = [Direction(*(each or self.direction)) for each in directions or [None] * len(rows)]
        inputs = [self.layouts(each).frame(row, each) for row, each in zip(rows, asked, strict=True)]
        run = self._run_with_encoder if self.network.config.is_encoder_decoder else self._run_prompted
        logits = run(inputs, prev_output_tokens[:, 1:])
        return logits[:, -prev_output_tokens.size(1) :, : self.vocab_size], {}

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        return (torch.log_softmax if log_probs else torch.softmax)(net_output[0], -1, dtype=torch.float32)

    def _run_with_encoder(self, inputs: Sequence[ModelInput], written: Tensor) -> Tensor:
        sources = pad_rows([framed.source for framed in inputs], self.pad, written.device)
        starts = torch.tensor([framed.start for framed in inputs], device=written.device)
        return self.network(
            input_ids=sources,
            attention_mask=sources != self.pad,
            decoder_input_ids=torch.cat([starts, written], dim=1),
            use_cache=False,
        ).logits

    def _run_prompted(self, inputs: Sequence[ModelInput], written: Tensor) -> Tensor:
        prompts = [framed.source + framed.start for framed in inputs]
        if self.is_packed:
            continuations = [tuple(token for token in row if token != self.pad) for row in written.tolist()]
            decoder, length = self.network.get_decoder(), written.size(1) + 1
            states = continuation_states(decoder, prompts, continuations, length, written.device)
            return self.network.get_output_embeddings()(states)
        # The prompts end in one column, so the translations' logits are the last ones.
        tokens, mask, positions = left_padded(prompts, written)
        return self.network(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            use_cache=False,
            logits_to_keep=written.size(1) + 1,
        ).logits

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return self.recipe.saved_part(super().state_dict(*args, **kwargs))

    def load_state_dict(self, state_dict: dict[str, Tensor], strict: bool = True, **_: Any) -> None:
        self.recipe.restore(self, state_dict)
