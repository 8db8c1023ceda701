"""Runs the fused transformer: encoding once, then one step at a time."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from fairseq_ext.backends.base import Weakening, pad_rows
from fairseq_ext.backends.fused.attention import Encoded, OwnMemory, SourceMemory, attend, hiding
from fairseq_ext.backends.fused.indexed import IndexedOwnMemory, IndexedSourceMemory
from fairseq_ext.backends.fused.layers import Stack
from fairseq_ext.backends.fused.linear import Linear
from fairseq_ext.backends.fused.masked import MaskedOwnMemory, MaskedSourceMemory
from fairseq_ext.text.layouts import Tokens


def needs_static_shapes(device: torch.device) -> bool:
    return device.type != "cpu"


class FusedBackend:
    name = "fused"

    def __init__(self, encoder: Stack, decoder: Stack, output: Linear) -> None:
        self.encoder, self.decoder, self.output = encoder, decoder, output
        self.device = decoder.embedding.words.device
        self.static_shapes = needs_static_shapes(self.device)
        self.max_source_length = encoder.max_length
        self.max_target_length = decoder.max_length

    def check_weakening(self, weakening: Weakening) -> None:
        weakening.check(layers=len(self.decoder.layers), cross_attention=True)

    def encode(self, sources: Sequence[Tokens]) -> Encoded:
        tokens = pad_rows(sources, -1, self.device)
        x = self.encoder.embedding(tokens.clamp(min=0), torch.arange(tokens.size(1), device=self.device))
        padding = hiding(tokens < 0, x.dtype)

        def attend_self(queries: Tensor, keys_values: Tensor) -> Tensor:
            return attend(queries, keys_values.unflatten(0, tokens.shape), padding[:, None, None])

        for layer in self.encoder.layers:
            x = layer(x, attend_self)
        x = self.encoder.finish(x)
        keys_values = [
            layer.project_source(x).view(*tokens.shape, 2, *layer.cross_attention.heads[1:])
            for layer in self.decoder.layers
            if layer.cross_attention and layer.project_source
        ]
        return Encoded(keys_values, padding)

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
        heads = self.layers[0].self_attention.heads
        own = MaskedOwnMemory if backend.static_shapes else IndexedOwnMemory
        source = MaskedSourceMemory if backend.static_shapes else IndexedSourceMemory
        self.own: OwnMemory = own(self.decoder.embedding.words, len(self.layers), len(sources), heads)
        self.source: SourceMemory = source(encoded, sources)
        self.position = torch.zeros(1, dtype=torch.long, device=sources.device)

    def read(self, tokens: Tensor) -> Tensor:
        """Extend each row's only hypothesis by several tokens. (R, T) -> logits (R, T, V)."""
        length = tokens.size(1)
        self.own.append_sequence(length)
        logits = self._forward(tokens, self.position + torch.arange(length, device=tokens.device))
        self.position += length
        return logits

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        self.own.append_children(parents)
        logits = self._forward(tokens, self.position)
        self.position += 1
        return logits

    def keep(self, rows: Tensor) -> None:
        self.own.keep(rows)
        self.source.keep(rows)

    def _forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.decoder.embedding(tokens, positions)
        for index, layer in enumerate(self.layers):
            x = layer(x, partial(self.own.attend, index), partial(self.source.attend, index), self.attention_scale)
        return self.output(self.decoder.finish(x)).view(*tokens.shape, -1)
