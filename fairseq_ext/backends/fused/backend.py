"""Runs the fused transformer: encoding once, then one step at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import kernels
from fairseq_ext.backends.base import FULL_STRENGTH, Weakening, pad_rows
from fairseq_ext.backends.fused.attention import CrossKVCache, Encoded, KVCache, attend, hiding
from fairseq_ext.backends.fused.indexed import IndexedCrossKVCache, IndexedKVCache, Reads, as_table
from fairseq_ext.backends.fused.layers import Attention, Stack, Transform
from fairseq_ext.backends.fused.masked import MaskedCrossKVCache, MaskedKVCache
from fairseq_ext.backends.fused.quantised import PreviewedOutput
from fairseq_ext.backends.prefix import SharedPrefix
from fairseq_ext.text.layouts import Tokens


def needs_static_shapes(device: torch.device) -> bool:
    return device.type != "cpu" or not kernels.ARE_USABLE


class _Decoding:
    def __init__(self, decoder: Stack, output: Transform, limits: tuple[int, int]) -> None:
        self.decoder, self.output = decoder, output
        self.device = decoder.embedding.table.device
        self.like_cache = decoder.embedding.table[:0]  # it has the KV caches' device and precision
        if isinstance(
            getattr(output, "matmul", output), PreviewedOutput
        ):  # attention waits for memory, and 16 bits are still finer than these
            self.like_cache = self.like_cache.bfloat16()
        self.static_shapes = needs_static_shapes(self.device)
        self.max_source_length, self.max_target_length = limits

    @property
    def cache_bytes_per_token(self) -> int:
        heads, layers = self.decoder.layers[0].self_attention.heads, len(self.decoder.layers)
        return layers * 2 * heads.keys * heads.width * self.like_cache.element_size()

    def check_weakening(self, weakening: Weakening) -> None:
        layers = self.decoder.layers
        weakening.check(layers=len(layers), cross_attention=layers[0].cross_attention is not None)


class FusedBackend(_Decoding):
    """An encoder and a decoder."""

    def __init__(self, encoder: Stack, decoder: Stack, output: Transform, limits: tuple[int, int]) -> None:
        super().__init__(decoder, output, limits)
        self.encoder = encoder

    def encode(self, sources: Sequence[Tokens]) -> Encoded:
        tokens = pad_rows(sources, -1, self.device)
        positions = torch.arange(tokens.size(1), device=self.device)
        x = self.encoder.embedding(tokens.clamp(min=0), positions)
        padding = hiding(tokens < 0, x.dtype)
        if self.encoder.layers:
            attend_self = self._encoder_attention(padding, positions)
        for layer in self.encoder.layers:
            x = layer(x, attend_self)
        x = self.encoder.finish(x)
        heads = cast(Attention, self.decoder.layers[0].cross_attention).heads
        projections = [cast(Transform, layer.project_source) for layer in self.decoder.layers]
        keys_values = [project(x).view(*tokens.shape, 2, heads.keys, -1).to(self.like_cache) for project in projections]
        return Encoded(keys_values, padding, heads)

    def _encoder_attention(self, padding: Tensor, positions: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        heads, (rows, width) = self.encoder.layers[0].self_attention.heads, padding.shape
        relative = self.encoder.relative_bias(positions, positions) if self.encoder.relative_bias else None
        if self.static_shapes:
            bias = padding[:, None, None] if relative is None else padding[:, None, None] + relative
            return lambda queries, kv: attend(queries, kv.unflatten(0, (rows, width)), bias, heads)
        reads = Reads.of_sources(np.arange(rows), (padding == 0).sum(1).numpy(), width, width)
        reads = reads if relative is None else reads._replace(bias=relative.float().numpy()[None])
        return lambda queries, kv: reads.attend(queries, as_table(kv.to(self.like_cache)), heads)

    def start(
        self, encoded: Encoded, sources: Tensor, tokens: Tensor, weakening: Weakening
    ) -> tuple["FusedSession", Tensor]:
        cross_cache = (MaskedCrossKVCache if self.static_shapes else IndexedCrossKVCache)(encoded, sources)
        session = FusedSession(self, len(sources), weakening, cross_cache)
        return session, session.logits(session.read(tokens), tokens)


class Prompts(NamedTuple):
    prefix: list[Tensor]  # for each layer, the keys and values of the shared prefix, (tokens, 2, G, D)
    rests: Tensor  # what follows the prefix, (prompts, T), padded with -1


class CausalBackend(_Decoding):
    """A decoder alone, which reads its source as a prompt."""

    def __init__(self, decoder: Stack, output: Transform, limits: tuple[int, int]) -> None:
        super().__init__(decoder, output, limits)
        self.prefix = SharedPrefix(self._read_prefix)

    def encode(self, sources: Sequence[Tokens]) -> Prompts:
        shared, layers = self.prefix.of(sources)
        rests = pad_rows([source[shared:] for source in sources], -1, self.device)
        return Prompts([layer[:shared] for layer in layers or []], rests)

    def start(
        self, encoded: Prompts, sources: Tensor, tokens: Tensor, weakening: Weakening
    ) -> tuple["FusedSession", Tensor]:
        distinct, sources = sources.unique(return_inverse=True)
        rests = encoded.rests[distinct]
        session = FusedSession(self, len(rests), weakening)
        if encoded.prefix:
            session.cache.begin_with(encoded.prefix[: len(session.layers)])
            session.position += len(encoded.prefix[0])
        session.read(rests.clamp(min=0), padding=rests < 0)
        session.keep(sources)
        return session, session.logits(session.read(tokens), tokens)

    def _read_prefix(self, tokens: Tokens) -> list[Tensor]:
        """As any prompt is read, to the last bit: the batch decides how long the prefix is."""
        session = FusedSession(self, 1, FULL_STRENGTH)
        session.read(torch.tensor([tokens], device=self.device))
        return session.cache.as_prefix()


class FusedSession:
    def __init__(self, backend: _Decoding, rows: int, weakening: Weakening, source: CrossKVCache | None = None) -> None:
        self.decoder, self.output, self.cross_cache = backend.decoder, backend.output, source
        self.layers = self.decoder.layers[: weakening.layers]
        self.attention_scale = weakening.attention_scale
        cache_type = MaskedKVCache if backend.static_shapes else IndexedKVCache
        heads = [layer.self_attention.heads for layer in self.layers]
        self.cache: KVCache = cache_type(backend.like_cache, rows, heads, self.decoder.relative_bias)
        self.position = torch.zeros(rows, 1, dtype=torch.long, device=backend.device)

    def read(self, tokens: Tensor, padding: Tensor | None = None) -> Tensor:
        """Extend each row's only hypothesis by (R, T) tokens, of which the last may be padding."""
        length = tokens.size(1)
        self.cache.append_sequence(length, padding)
        x = self._forward(tokens, self.position + torch.arange(length, device=tokens.device))
        self.position += length if padding is None else (~padding).sum(1, keepdim=True)
        return x

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        return self.logits(self.advance(tokens, parents), tokens)

    def advance(self, tokens: Tensor, parents: Tensor) -> Tensor:
        self.cache.append_children(parents)
        x = self._forward(tokens, self.position)
        self.position += 1
        return x

    def keep(self, rows: Tensor) -> None:
        self.position = self.position[rows]
        self.cache.keep(rows)
        if self.cross_cache:
            self.cross_cache.keep(rows)

    def logits(self, x: Tensor, tokens: Tensor) -> Tensor:
        return self.output(self.decoder.finish(x)).view(*tokens.shape, -1)

    def _forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.decoder.embedding(tokens, positions)
        rotations = self.decoder.rotations(positions.expand_as(tokens))
        for index, (layer, rotate) in enumerate(zip(self.layers, rotations, strict=False)):
            attend_source = partial(self.cross_cache.attend, index) if self.cross_cache else None
            x = layer(x, partial(self.cache.attend, index), attend_source, self.attention_scale, rotate)
        return x
