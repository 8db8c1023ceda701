"""Runs the fused transformer: encoding once, then one step at a time."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends.base import Weakening, pad_rows
from fairseq_ext.backends.fused.cache import BeamCache, keep_rows
from fairseq_ext.backends.fused.layers import Source, Stack, additive_mask
from fairseq_ext.backends.fused.linear import Linear
from fairseq_ext.text.layouts import Tokens


class Encoded(NamedTuple):
    keys_values: list[Tensor]  # for each decoder layer, (2, sources, H, N, D)
    mask: Tensor | None  # (sources, 1, 1, N)


class FusedBackend:
    name = "fused"

    def __init__(self, encoder: Stack, decoder: Stack, output: Linear) -> None:
        self.encoder, self.decoder, self.output = encoder, decoder, output
        self.device = decoder.embedding.words.device
        self.max_source_length = encoder.max_length
        self.max_target_length = decoder.max_length

    def check_weakening(self, weakening: Weakening) -> None:
        weakening.check(layers=len(self.decoder.layers), cross_attention=True)

    def encode(self, sources: Sequence[Tokens]) -> Encoded:
        tokens = pad_rows(sources, -1, self.device)
        x = self.encoder.embedding(tokens.clamp(min=0), torch.arange(tokens.size(1), device=self.device))
        padded = min(map(len, sources)) < tokens.size(1)
        mask = additive_mask(tokens < 0, x.dtype)[:, None, None] if padded else None
        for layer in self.encoder.layers:
            x = layer(x, len(sources), mask)
        x = self.encoder.finish(x)
        keys_values = [
            layer.cross_attention.split(layer.project_source(x), len(sources))
            for layer in self.decoder.layers
            if layer.cross_attention and layer.project_source
        ]
        return Encoded(keys_values, mask)

    def start(
        self, encoded: Encoded, sources: Tensor, tokens: Tensor, weakening: Weakening
    ) -> tuple["FusedSession", Tensor]:
        session = FusedSession(self, encoded, sources, weakening)
        return session, session.read(tokens)


class FusedSession:
    def __init__(self, backend: FusedBackend, encoded: Encoded, sources: Tensor, weakening: Weakening) -> None:
        self.decoder, self.output = backend.decoder, backend.output
        self.layers = self.decoder.layers[: weakening.layers]
        self.attention_scale = weakening.attention_scale
        self.sources = [part.index_select(1, sources) for part in encoded.keys_values[: len(self.layers)]]
        self.source_mask = None if encoded.mask is None else encoded.mask[sources]
        attention = self.layers[0].self_attention
        self.cache = BeamCache(
            self.decoder.embedding.words,
            layers=len(self.layers),
            rows=len(sources),
            heads=attention.heads,
            head_width=attention.head_width,
        )
        self.position = torch.zeros(1, dtype=torch.long, device=sources.device)

    def read(self, tokens: Tensor) -> Tensor:
        """Extend each row's only hypothesis by several tokens. (R, T) -> logits (R, T, V)."""
        length = tokens.size(1)
        positions = self.position + torch.arange(length, device=tokens.device)
        self.position += length
        return self._forward(tokens, positions, self.cache.append_sequence(length))

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        logits = self._forward(tokens, self.position, self.cache.append_children(parents))
        self.position += 1
        return logits

    def keep(self, rows: Tensor) -> None:
        self.cache.keep(rows)
        self.sources = [keep_rows(part, 1, rows) for part in self.sources]
        self.source_mask = None if self.source_mask is None else self.source_mask[rows]

    def _forward(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """No tensor is read on the host here, and the shapes follow from rows, width and window alone."""
        x = self.decoder.embedding(tokens, positions)
        for index, layer in enumerate(self.layers):
            source = Source(self.sources[index], self.source_mask, self.attention_scale)
            x = layer(x, len(tokens), mask, partial(self.cache.remember, index), source)
        return self.output(self.decoder.finish(x)).view(*tokens.shape, -1)
