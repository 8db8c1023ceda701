"""Writes a Llama model with SmolLM's tokenizer for llama.cpp, in its 8-bit format."""

import json
from pathlib import Path

import gguf
import safetensors.torch

from fairseq_ext.loading.hub.origin import Origin


def write_gguf(name: str, file: Path) -> None:
    folder = Origin.pin(name).weights()
    config, tokenizer = (json.loads((folder / f"{part}.json").read_bytes()) for part in ("config", "tokenizer"))
    writer, layers = gguf.GGUFWriter(file, "llama"), config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(config["eos_token_id"])
    names, head = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers),
        config["hidden_size"] // config["num_attention_heads"],
    )
    for key, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # its RoPE pairs neighbours, and not halves
            tensor = tensor.unflatten(0, (-1, 2, head // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.dim() == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(key, [".weight"]), gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
