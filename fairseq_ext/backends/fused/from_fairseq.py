"""Reads a fairseq transformer into the fused backend."""

from typing import Any

import torch
import torch.nn.functional as F
from fairseq import modules
from fairseq.models import BaseFairseqModel, FairseqEncoderDecoderModel, transformer
from fairseq.models.bart import BARTModel
from fairseq.modules import transformer_layer
from torch import Tensor, nn

from fairseq_ext.backends.fused.attention import Heads
from fairseq_ext.backends.fused.backend import FusedBackend
from fairseq_ext.backends.fused.layers import Attention, Embedding, FeedForward, Layer, LayerNorm, Stack
from fairseq_ext.backends.fused.packing import Packer

ACTIVATIONS = {F.relu: "relu", modules.gelu: "gelu", modules.gelu_accurate: "gelu_tanh"}
# Exact types, since a subclass may compute anything.
KNOWN_MODULES = {
    *(transformer.TransformerEncoder, transformer.TransformerEncoderBase),
    *(transformer.TransformerDecoder, transformer.TransformerDecoderBase),
    *(transformer_layer.TransformerEncoderLayer, transformer_layer.TransformerEncoderLayerBase),
    *(transformer_layer.TransformerDecoderLayer, transformer_layer.TransformerDecoderLayerBase),
    *(modules.LearnedPositionalEmbedding, modules.SinusoidalPositionalEmbedding),
    *(modules.MultiheadAttention, modules.FairseqDropout, modules.LayerDropModuleList),
    *(nn.Embedding, nn.LayerNorm, nn.Linear, nn.ModuleList),
}
KNOWN_NORMALISERS = {
    model.get_normalized_probs for model in (BaseFairseqModel, transformer.TransformerModelBase, BARTModel)
}
# A module that has one of these set computes something that the fused layers do not.
UNFUSED_PARTS = (
    *("project_in_dim", "project_out_dim", "cross_self_attention", "apply_during_inference"),
    *("attn_ln", "c_attn", "ffn_layernorm", "w_resid", "bias_k", "add_zero_attn", "use_xformers"),
)


def obstacle(model: Any) -> str | None:
    """Why the model cannot be fused, if it cannot."""
    if not isinstance(model, FairseqEncoderDecoderModel):
        return f"it is a {type(model).__name__}"
    if type(model).get_normalized_probs not in KNOWN_NORMALISERS:
        return "it normalises its own output"
    for module in (*model.encoder.modules(), *model.decoder.modules()):
        if type(module) not in KNOWN_MODULES:
            return f"it has a {type(module).__name__}"
        for part in UNFUSED_PARTS:
            value = getattr(module, part, None)
            if value is not None and value is not False:
                return f"it uses {part}"
        if getattr(module, "activation_fn", F.relu) not in ACTIVATIONS:
            return "of its activation function"
    if model.encoder.quant_noise is not None or model.decoder.quant_noise is not None:
        return "it uses quant_noise"
    if not model.decoder.layers or any(layer.encoder_attn is None for layer in model.decoder.layers):
        return "it has no cross-attention"
    return None


@torch.no_grad()
def fuse(model: Any, packer: Packer) -> FusedBackend:
    limits = model.encoder.max_positions(), model.decoder.max_positions()
    for layer in model.encoder.layers.children():  # fairseq 0.12.2 keeps a second copy of its weights
        packer.release(layer.parameters(recurse=False))
    head = model.decoder.output_projection
    output = packer.output(head.weight, head.bias)
    return FusedBackend(_stack(model.encoder, packer), _stack(model.decoder, packer), output, limits)


def _stack(stack: Any, packer: Packer) -> Stack:
    token_embeddings = stack.embed_tokens.weight.detach()
    norm = stack.layernorm_embedding and LayerNorm(stack.layernorm_embedding)
    return Stack(
        Embedding(token_embeddings, stack.embed_scale, _positions(stack, token_embeddings), norm),
        # Iterating over a LayerDrop list directly would draw random numbers.
        [_layer(layer, packer) for layer in stack.layers.children()],
        stack.layer_norm and LayerNorm(stack.layer_norm),
    )


def _positions(stack: Any, token_embeddings: Tensor) -> Tensor | None:
    module, first = stack.embed_positions, stack.padding_idx + 1
    if module is None:
        return None
    if isinstance(module, modules.LearnedPositionalEmbedding):
        return module.weight.detach()[first:]
    return module.get_embedding(first + stack.max_positions(), module.embedding_dim)[first:].to(token_embeddings)


def _layer(layer: Any, packer: Packer) -> Layer:
    expand = packer.joined([layer.fc1], activation=ACTIVATIONS[layer.activation_fn])
    feed_forward = FeedForward(LayerNorm(layer.final_layer_norm), expand, packer.joined([layer.fc2]))
    attention, cross = layer.self_attn, getattr(layer, "encoder_attn", None)
    self_attention = _attention(packer, attention, layer.self_attn_layer_norm, attention.k_proj, attention.v_proj)
    if cross is None:
        return Layer(layer.normalize_before, self_attention, feed_forward)
    return Layer(
        layer.normalize_before,
        self_attention,
        feed_forward,
        _attention(packer, cross, layer.encoder_attn_layer_norm),
        packer.joined([cross.k_proj, cross.v_proj]),
    )


def _attention(packer: Packer, module: Any, norm: nn.LayerNorm, *beside_queries: nn.Linear) -> Attention:
    project = packer.joined([module.q_proj, *beside_queries])
    heads = Heads(module.num_heads, module.num_heads, module.head_dim, module.scaling)
    return Attention(LayerNorm(norm), project, packer.joined([module.out_proj]), heads)
