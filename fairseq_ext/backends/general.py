"""Decodes with any fairseq model, through the model's own modules."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules import BeamableMM
from torch import Tensor

from fairseq_ext.backends.base import Weakening, flat_parents, flat_rows, pad_rows
from fairseq_ext.backends.weakening import DecoderLayers
from fairseq_ext.text.layouts import Tokens


class GeneralBackend:
    def __init__(self, model: Any, *, left_pad: bool = True) -> None:
        self.model = model
        self.encoder = getattr(model, "encoder", None)  # a language model has none
        self.left_pad = left_pad
        self.layers = DecoderLayers(model.decoder)
        for module in model.modules():
            if isinstance(module, BeamableMM):  # it assumes a fixed number of rows for each sentence; ours varies
                module.set_beam_size(None)
        self.device = next(model.parameters()).device
        self.max_source_length = int(self.encoder.max_positions()) if self.encoder else sys.maxsize
        self.max_target_length = int(model.max_decoder_positions())

    def check_weakening(self, weakening: Weakening) -> None:
        self.layers.check(weakening)

    def encode(self, sources: Sequence[Tokens]) -> Any:
        if self.encoder is None:
            return None
        # Recurrent encoders want the longest source first.
        lengths = torch.tensor([len(source) for source in sources], device=self.device)
        lengths, order = lengths.sort(descending=True, stable=True)
        tokens = pad_rows(sources, self.encoder.dictionary.pad(), self.device, left=self.left_pad)
        encoded = self.encoder(tokens[order], src_lengths=lengths)
        return self.select(encoded, order.argsort())

    def select(self, encoded: Any, rows: Tensor) -> Any:
        if encoded is None or self.encoder is None:
            return None
        # Some encoders reorder in place, and the encoding is shared between views.
        return self.encoder.reorder_encoder_out(dict(encoded) if isinstance(encoded, dict) else encoded, rows)

    def start(
        self, encoded: Any, sources: Tensor, tokens: Tensor, weakening: Weakening
    ) -> tuple["GeneralSession", Tensor]:
        session = GeneralSession(self, self.select(encoded, sources), tokens, weakening)
        return session, session.logits(tokens, incremental=False)

    def attention(self, source: Tokens, decoder_inputs: Sequence[Tokens]) -> Tensor | None:
        """The attention that fairseq aligns by, for N translations of one source. -> (N, T, source length)."""
        tokens = pad_rows(decoder_inputs, self.model.decoder.dictionary.pad(), self.device)
        sources = torch.tensor([source] * len(tokens), device=self.device)
        lengths = torch.full((len(tokens),), len(source), device=self.device)
        if getattr(self.model, "full_context_alignment", False):
            extra = self.model(sources, lengths, tokens)[1]
        else:
            encoded = self.select(self.encode([source]), torch.zeros_like(lengths))
            extra = self.model.decoder(tokens, encoder_out=encoded)[1]
        attention = extra.get("attn") if isinstance(extra, dict) else extra
        return attention[0] if isinstance(attention, list) else attention


class GeneralSession:
    def __init__(self, backend: GeneralBackend, encoded: Any, tokens: Tensor, weakening: Weakening) -> None:
        self.backend = backend
        self.decoder = backend.model.decoder
        self.encoded = encoded
        self.tokens = tokens  # (R * W, T)
        self.width = 1
        self.weakening = weakening
        self.incremental = isinstance(self.decoder, FairseqIncrementalDecoder)
        self.state: dict[str, Any] = {}
        self.state_is_built = False

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        if self.incremental and not self.state_is_built:
            # fairseq's decoders build their state one token at a time; scoring alone never needs it.
            for length in range(1, self.tokens.size(1) + 1):
                self.logits(self.tokens[:, :length], incremental=True)
            self.state_is_built = True
        self._reorder(flat_parents(parents, self.width))
        self.width = tokens.size(1)
        self.tokens = torch.cat([self.tokens, tokens.reshape(-1, 1)], dim=1)
        return self.logits(self.tokens, incremental=self.incremental)[:, -1].view(*tokens.shape, -1)

    def keep(self, rows: Tensor) -> None:
        order = flat_rows(rows, self.width)
        if len(order) == len(self.tokens):  # fairseq's cross-attention reorders its cache only if the count changes
            self._reorder(torch.cat([order, order[:1]]))
            order = torch.arange(len(order), device=order.device)
        self._reorder(order)

    def logits(self, tokens: Tensor, *, incremental: bool) -> Tensor:
        state = {"incremental_state": self.state} if incremental else {}
        with self.backend.layers.weakened(self.weakening):
            output = self.decoder(tokens, encoder_out=self.encoded, **state)
        # An adaptive softmax or a pointer turns features into probabilities only here.
        return self.backend.model.get_normalized_probs(output, log_probs=True, sample=None)

    def _reorder(self, order: Tensor) -> None:
        self.tokens = self.tokens[order]
        self.encoded = self.backend.select(self.encoded, order)
        if self.state_is_built:
            self.decoder.reorder_incremental_state_scripting(self.state, order)
