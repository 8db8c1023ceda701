"""How many sentences to decode at once, unless the user says."""

import torch

from fairseq_ext.decoding.decoder import Decoder

TOKENS_PER_SENTENCE = 64  # longer sentences make smaller batches
CPU_SENTENCES, WORKER_SENTENCES = 64, 128  # workers split a batch as suits the model
GPU_SENTENCES = 4, 1024
MEMORY_SHARE = 0.25  # of what is free; a KV cache doubles as it grows, and is then in memory twice
LOGIT_COPIES = 3  # in float32, for each model
PARAMETERS_PER_CACHE_BYTE = 5000  # a guess for the general backend, whose KV cache we cannot measure


def sentences_per_batch(decoder: Decoder, workers: int) -> int:
    if decoder.device.type == "cpu":
        return WORKER_SENTENCES if workers > 1 else CPU_SENTENCES
    cache = sum(
        getattr(model.backend, "cache_bytes_per_token", model.parameters / PARAMETERS_PER_CACHE_BYTE)
        for model in decoder.models
    )
    logits = 4 * LOGIT_COPIES * decoder.tokenizer.vocab_size * len([*decoder.models])
    each = (2 * TOKENS_PER_SENTENCE * cache + logits) * decoder.options.beam * (1 + decoder.method.has_contrast())
    free = torch.cuda.mem_get_info(decoder.device)[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    fitting = min(max(int(MEMORY_SHARE * free / each), GPU_SENTENCES[0]), GPU_SENTENCES[1])
    return 1 << fitting.bit_length() - 1  # a power of two, as graphs have
