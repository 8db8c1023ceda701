"""Reads a transformers model into the fused backend: BART's relatives, T5, Llama's relatives, and Gemma."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.backends.fused.attention import Heads
from fairseq_ext.backends.fused.backend import CausalBackend, FusedBackend
from fairseq_ext.backends.fused.layers import (
    Attention,
    Capped,
    Embedding,
    FeedForward,
    HeadNorm,
    Layer,
    LayerNorm,
    Normed,
    RMSNorm,
    Stack,
    Transform,
)
from fairseq_ext.backends.fused.linear import AdaptedLinear, Linear, Matmul, WideLinear
from fairseq_ext.backends.fused.packing import Packer
from fairseq_ext.backends.fused.positions import RelativeBias, Rotary

ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
PRE_NORM = {"m2m_100": True, "mbart": True, "marian": False, "bart": False, "fsmt": False}
T5_TYPES = ("t5", "mt5")
LLAMA_TYPES = ("llama", "mistral", "qwen2", "qwen3")
GEMMA_TYPES = ("gemma2", "gemma3_text")
BLOCK_MATMULS = re.compile(r"\w+_proj|[qkvo]|wi(_[01])?|wo|fc[12]")
FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")  # RoPE types that do not depend on the sequence length


def has_whole_attention(config: Any) -> bool:
    """A language model in which every token is known to attend to all earlier ones."""
    return config.model_type in LLAMA_TYPES and not getattr(config, "sliding_window", None)


def adapts_only_blocks(targets: Sequence[str] | str) -> bool:
    """Whether an adapter with these targets of peft's is sure to be no obstacle."""
    if isinstance(targets, str):
        return targets == "all-linear"
    return all(BLOCK_MATMULS.fullmatch(target.rpartition(".")[2]) for target in targets)


def obstacle(network: Any) -> str | None:
    """Why the model cannot be fused, if it cannot."""
    config = _text_config(network)
    if config.model_type not in (*PRE_NORM, *T5_TYPES, *LLAMA_TYPES, *GEMMA_TYPES):
        return f"it is a {config.model_type}"
    if _activation(config) not in ACTIVATIONS:
        return "of its activation function"
    if getattr(config, "use_bidirectional_attention", False):
        return "its attention looks ahead"
    if not config.is_encoder_decoder:
        kinds = network.get_decoder().rotary_emb.rope_type  # in Gemma 3, one for each type of layer
        if not {*(kinds.values() if isinstance(kinds, dict) else [kinds])} <= {*FIXED_ROTATIONS}:
            return "its rotations change with the length"
    if any(hasattr(m, "base_layer") and not isinstance(m.base_layer, nn.Linear) for m in network.modules()):
        return "its adapter changes more than linear layers"
    if hasattr(_head(network), "base_layer"):
        return "its adapter changes the output layer"
    return None


class Fuser:
    """All members share one Fuser, so that adapters on one base share its packed weights too."""

    def __init__(self, packer: Packer) -> None:
        self.packer = packer
        self._outputs: dict[tuple[Tensor, int], Linear] = {}

    @torch.no_grad()
    def fuse(self, network: Any, vocab_size: int, limits: tuple[int, int]) -> FusedBackend | CausalBackend:
        config, head = _text_config(network), _head(network).weight
        self.activation = ACTIVATIONS[_activation(config)]
        if (head, vocab_size) not in self._outputs:
            scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1
            bias = network.final_logits_bias[0, :vocab_size] if hasattr(network, "final_logits_bias") else None
            self._outputs[head, vocab_size] = self.packer.output(head[:vocab_size], bias, scale)
        output = self._outputs[head, vocab_size]
        if not config.is_encoder_decoder:
            cap = getattr(config, "final_logit_softcapping", None)
            return CausalBackend(self._llama(network.get_decoder()), Capped(output, cap) if cap else output, limits)
        read: Any = self._t5 if config.model_type in T5_TYPES else partial(self._bart, PRE_NORM[config.model_type])
        return FusedBackend(read(network.get_encoder()), read(network.get_decoder()), output, limits)

    def _bart(self, pre_norm: bool, stack: Any) -> Stack:
        def layer(block: Any) -> Layer:
            expand, contract = self._matmul([block.fc1], activation=self.activation), self._matmul([block.fc2])
            attn, cross = block.self_attn, getattr(block, "encoder_attn", None)
            heads = Heads(attn.num_heads, attn.num_heads, attn.head_dim, attn.scaling)
            norm = LayerNorm(block.self_attn_layer_norm)
            return Layer(
                pre_norm,
                self._attention(norm, [attn.q_proj, attn.k_proj, attn.v_proj], attn.out_proj, heads),
                FeedForward(LayerNorm(block.final_layer_norm), expand, contract),
                cross
                and self._attention(LayerNorm(block.encoder_attn_layer_norm), [cross.q_proj], cross.out_proj, heads),
                cross and self._matmul([cross.k_proj, cross.v_proj]),
            )

        embeddings, positions = stack.embed_tokens, stack.embed_positions
        table = positions.weights if hasattr(positions, "weights") else positions.weight
        scale = getattr(embeddings, "embed_scale", None) or stack.embed_scale
        first_norm, last_norm = (
            LayerNorm(getattr(stack, name)) if hasattr(stack, name) else None
            for name in ("layernorm_embedding", "layer_norm")
        )
        # As in fairseq, FSMT's positions are counted from after the padding's.
        offset = getattr(positions, "offset", 0 if positions.padding_idx is None else positions.padding_idx + 1)
        table = table.detach()[offset:].to(embeddings.weight)
        embedding = Embedding(embeddings.weight.detach(), scale, table, first_norm)
        return Stack(embedding, [*map(layer, stack.layers)], last_norm)

    def _t5(self, stack: Any) -> Stack:
        config = stack.config
        heads = Heads(config.num_heads, config.num_heads, config.d_kv, 1)

        def contract(module: Any) -> Matmul:
            """T5 was trained in bfloat16, and its residuals overflow float16 from here on."""
            if stack.embed_tokens.weight.dtype != torch.float16:
                return self._matmul([module])
            down, up = _adapter(module)
            return WideLinear(getattr(module, "base_layer", module).weight.float() + up.float() @ down.float())

        def layer(block: Any) -> Layer:
            first, *middle, last = block.layer
            attn, dense = first.SelfAttention, last.DenseReluDense
            expand = self._matmul([dense.wi_0 if config.is_gated_act else dense.wi], activation=self.activation)
            gate = self._matmul([dense.wi_1]) if config.is_gated_act else None
            cross = middle[0].EncDecAttention if middle else None
            return Layer(
                True,
                self._attention(_rms_norm(first.layer_norm), [attn.q, attn.k, attn.v], attn.o, heads),
                FeedForward(_rms_norm(last.layer_norm), expand, contract(dense.wo), gate),
                cross and self._attention(_rms_norm(middle[0].layer_norm), [cross.q], cross.o, heads),
                cross and self._matmul([cross.k, cross.v]),
            )

        reach = config.relative_attention_max_distance
        biases = stack.block[0].layer[0].SelfAttention.compute_bias(reach + 1, 2 * reach + 1)
        return Stack(
            Embedding(stack.embed_tokens.weight.detach()),
            [*map(layer, stack.block)],
            _rms_norm(stack.final_layer_norm),
            relative_bias=RelativeBias(biases[0, :, reach].contiguous()),
        )

    def _llama(self, stack: Any) -> Stack:
        config, embeddings = stack.config, stack.embed_tokens
        is_gemma = config.model_type in GEMMA_TYPES

        def layer(block: Any) -> Layer:
            attn, dense = block.self_attn, block.mlp
            window = getattr(attn, "sliding_window", getattr(config, "sliding_window", None)) or 0
            sizes = config.num_attention_heads, config.num_key_value_heads, attn.head_dim
            heads = Heads(*sizes, attn.scaling, getattr(attn, "attn_logit_softcapping", None) or 0, window)
            head_norm = _head_norm(attn, heads) if hasattr(attn, "q_norm") else None
            norm, parts = _rms_norm(block.input_layernorm), [attn.q_proj, attn.k_proj, attn.v_proj]
            attention = self._attention(norm, parts, attn.o_proj, heads, head_norm)
            expand = self._matmul([dense.gate_proj], activation=self.activation)
            contract, gate = self._matmul([dense.down_proj]), self._matmul([dense.up_proj])
            between = _rms_norm(block.post_attention_layernorm)
            if not is_gemma:
                return Layer(True, attention, FeedForward(between, expand, contract, gate))
            before, after = _rms_norm(block.pre_feedforward_layernorm), _rms_norm(block.post_feedforward_layernorm)
            attention = replace(attention, output=Normed(attention.output, between))
            return Layer(True, attention, FeedForward(before, expand, Normed(contract, after), gate))

        exact = type(stack.rotary_emb)(config)  # casting the model may have rounded its own frequencies

        def rotary(kind: str) -> Rotary | None:
            found = getattr(exact, f"{kind}inv_freq", None)
            scale = getattr(exact, f"{kind}attention_scaling", 1)
            return None if found is None else Rotary(found.detach().clone().to(embeddings.weight.device), scale)

        scale = float(embeddings.embed_scale.to(embeddings.weight.dtype)) if is_gemma else 1
        return Stack(
            Embedding(embeddings.weight.detach(), scale),
            [*map(layer, stack.layers)],
            _rms_norm(stack.norm),
            rotary=rotary("") or rotary("full_attention_"),
            near_rotary=rotary("sliding_attention_"),
        )

    def _attention(
        self, norm: Transform, parts: list[Any], output: Any, heads: Heads, head_norm: Any = None
    ) -> Attention:
        return Attention(norm, self._matmul(parts), self._matmul([output]), heads, head_norm)

    def _matmul(self, modules: Sequence[Any], activation: str = "none") -> Matmul:
        """The modules' outputs side by side, with any adapters."""
        bases = [getattr(module, "base_layer", module) for module in modules]
        adapted = any(module is not base for module, base in zip(modules, bases, strict=True))
        if not adapted:
            return self.packer.joined(bases, activation)
        downs, ups = zip(*map(_adapter, modules), strict=True)
        return AdaptedLinear(self.packer.joined(bases), torch.cat(downs), torch.block_diag(*ups), activation)


def _head(network: Any) -> Any:
    return network.lm_head if hasattr(network, "lm_head") else network.get_decoder().output_projection


def _adapter(module: Any) -> tuple[Tensor, Tensor]:
    """Its matrices (rank, inputs) and (outputs, rank). A module without an adapter has rank 0."""
    if not hasattr(module, "base_layer"):
        return module.weight[:0], module.weight[:, :0]
    down, up = module.lora_A["default"].weight, module.lora_B["default"].weight * module.scaling["default"]
    return down.to(module.base_layer.weight), up.to(module.base_layer.weight)


def _rms_norm(module: Any) -> RMSNorm:
    if hasattr(module, "variance_epsilon"):
        return RMSNorm(module.weight.detach(), module.variance_epsilon)
    return RMSNorm(module.weight.detach() + 1, module.eps)  # Gemma's


def _head_norm(attention: Any, heads: Heads) -> Transform:
    queries, keys = _rms_norm(attention.q_norm), _rms_norm(attention.k_norm)
    return HeadNorm(torch.cat([queries.weight.expand(heads.queries, -1), keys.weight.expand(heads.keys, -1)]), keys.eps)


def _text_config(network: Any) -> Any:
    """The larger Gemma 3 models also read images."""
    return network.config.text_config if network.config.model_type == "gemma3" else network.config


def _activation(config: Any) -> str:
    names = ("dense_act_fn", "activation_function", "hidden_activation", "hidden_act")
    return next(getattr(config, name) for name in names if hasattr(config, name))
