"""Decodes with any transformers model, through the model's own modules and KV cache."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from fairseq_ext.backends.base import Weakening, flat_parents, flat_rows, left_padded, pad_rows
from fairseq_ext.backends.prefix import SharedPrefix
from fairseq_ext.backends.weakening import DecoderLayers
from fairseq_ext.text.layouts import Tokens


class _Prompts(NamedTuple):
    rows: Sequence[Tokens]
    shared: int
    cache: Any


class HubBackend:
    def __init__(self, network: Any, vocab_size: int, limits: tuple[int, int]) -> None:
        self.network, self.vocab_size, self.device = network, vocab_size, network.device
        self.max_source_length, self.max_target_length = limits
        self.layers = DecoderLayers(network.get_decoder())
        self.prefix = SharedPrefix(self._read_prefix)

    def check_weakening(self, weakening: Weakening) -> None:
        self.layers.check(weakening)

    def encode(self, sources: Sequence[Tokens]) -> Any:
        if not self.network.config.is_encoder_decoder:
            shared, cache = self.prefix.of(sources)
            return _Prompts(sources, shared if cache else 0, cache)
        tokens = pad_rows(sources, -1, self.device)
        mask = (tokens >= 0).long()
        tokens = tokens.masked_fill(tokens < 0, self.network.config.pad_token_id)
        return self.network.get_encoder()(input_ids=tokens, attention_mask=mask).last_hidden_state, mask

    def start(self, encoded: Any, sources: Tensor, tokens: Tensor, weakening: Weakening) -> tuple["HubSession", Tensor]:
        if not isinstance(encoded, _Prompts):
            session = HubSession(self, weakening, encoded[1][sources], encoded[0][sources])
            return session, session.run(tokens, tokens.size(1))
        whole, mask, _ = left_padded([encoded.rows[source] for source in sources.tolist()], tokens)
        session = HubSession(self, weakening, mask)
        if encoded.shared:
            session.cache = _behind_padding(encoded.cache, encoded.shared, (mask == 0).sum(1), weakening.layers)
        return session, session.run(whole[:, encoded.shared :], tokens.size(1))

    def _read_prefix(self, tokens: Tokens) -> Any:
        """The prefix's KV cache, or None unless it has every token: a recurrent state cannot be cut or shifted."""
        cache = self.network(
            input_ids=torch.tensor([tokens], device=self.device), use_cache=True, logits_to_keep=1
        ).cache
        whole = all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) and layer.keys.size(2) == len(tokens)
            for layer in cache.layers
        )
        return cache if whole else None


def _behind_padding(prefix: Any, length: int, padding: Tensor, layers: int | None) -> Any:
    """The KV cache of the first `length` columns, where row r has `padding[r]` pads and then the prefix."""
    cache = copy.copy(prefix)
    places = (torch.arange(length, device=padding.device) - padding[:, None]).clamp(min=0)
    cache.layers = [copy.copy(layer) for layer in prefix.layers[:layers]]
    for layer in cache.layers:
        layer.keys, layer.values = (x[0][:, places].transpose(0, 1) for x in (layer.keys, layer.values))
        if isinstance(layer, DynamicSlidingWindowLayer):
            layer.cumulative_length = length
    return cache


class HubSession:
    def __init__(self, backend: HubBackend, weakening: Weakening, mask: Tensor, encoded: Tensor | None = None) -> None:
        self.backend, self.weakening = backend, weakening
        self.mask = mask  # over the encoder's output, or without one over all tokens so far
        self.encoded = encoded
        self.cache: Any = None
        self.width = 1

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        self._reorder(flat_parents(parents, self.width))
        self.width = tokens.size(1)
        if self.encoded is None:
            self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        return self.run(tokens.reshape(-1, 1), 1).view(*tokens.shape, -1)

    def keep(self, rows: Tensor) -> None:
        self._reorder(flat_rows(rows, self.width))

    def run(self, tokens: Tensor, wanted: int) -> Tensor:
        """The logits after each of the last `wanted` tokens."""
        network, common = self.backend.network, {"attention_mask": self.mask, "cache": self.cache, "use_cache": True}
        if self.encoded is None:
            # The model picks its inputs, since they differ: a recurrent one drops the mask after its prompt.
            inputs = network.prepare_inputs_for_generation(
                tokens,
                position_ids=(self.mask.cumsum(1) - 1).clamp(min=0),
                logits_to_keep=wanted,
                is_first_iteration=self.cache is None,
                **common,
            )
        else:
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": BaseModelOutput(self.encoded), **common}
        with self.backend.layers.weakened(self.weakening):
            output = network(**inputs)
        self.cache = output.cache
        return output.logits[:, -wanted:, : self.backend.vocab_size].contiguous()

    def _reorder(self, order: Tensor) -> None:
        self.cache.reorder_cache(order)
        self.mask = self.mask[order]
        self.encoded = None if self.encoded is None else self.encoded[order]
