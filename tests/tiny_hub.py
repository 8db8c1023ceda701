"""Tiny random models of each family, from the real configuration and tokenizer classes. The text is model-written."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers as hf

ENGLISH = ["The dog sleeps.", "Two children play chess in a quiet garden, far from home.", "Who is there?", "Rain"]
GERMAN = ["Der Hund schläft.", "Zwei Kinder spielen Schach in einem stillen Garten.", "Wer ist da?", "Regen"]
TEXT = [*ENGLISH, *GERMAN, "translate English to German French: Translate this text into <a> </s> _ | {}"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SEQ2SEQ = ["m2m100", "small100", "nllb", "mbart50", "mbart", "marian", "marian-multi", "t5", "t5-gated", "pegasus"]
SEQ2SEQ += ["madlad", "fsmt"]
CAUSAL = ["llama", "qwen2", "qwen3", "mistral", "gemma", "gemma3", "gpt2", "mamba"]
GENERAL = {"pegasus", "gpt2", "mamba"}
BART_SIZE = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 24}.items()
} | {"d_model": 16, "max_position_embeddings": 128, "scale_embedding": True, "pad_token_id": 1, "eos_token_id": 2}
LLAMA_SIZE = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA_SIZE |= {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 1024}
# Caps and windows that are small enough to matter.
GEMMA_2 = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 4.0, "query_pre_attn_scalar": 4}
GEMMA_3 = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}


def pieces(file, text=TEXT):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_writer=model, vocab_size=90, hard_vocab_limit=False, minloglevel=2
    )
    file.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(processor.id_to_piece(i), processor.get_score(i)) for i in range(processor.get_piece_size())]


def numbered(file, symbols):
    file.write_text(json.dumps({symbol: number for number, symbol in enumerate(dict.fromkeys(symbols))}))
    return str(file)


def seq2seq(family, scratch):
    scored = pieces(scratch / "spm")
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *(piece for piece, _ in scored[3:])]
    if family in ("m2m100", "small100"):
        tokenizer = hf.M2M100Tokenizer(numbered(scratch / "vocab", symbols), str(scratch / "spm"))
        return tokenizer, hf.M2M100Config(vocab_size=len(symbols) + 108, decoder_start_token_id=2, **BART_SIZE)
    if family == "nllb":
        letters = dict.fromkeys([*symbols[:4], *"".join(symbols[4:])])
        tokenizer = hf.NllbTokenizer({symbol: number for number, symbol in enumerate(letters)}, [])
        return tokenizer, hf.M2M100Config(vocab_size=len(tokenizer), decoder_start_token_id=2, **BART_SIZE)
    if family in ("mbart50", "mbart"):
        vocabulary = scored if family == "mbart50" else [(symbol, -1.0) for symbol in symbols]
        tokenizer = (hf.MBart50Tokenizer if family == "mbart50" else hf.MBartTokenizer)(vocabulary)
        return tokenizer, hf.MBartConfig(vocab_size=len(tokenizer), decoder_start_token_id=2, **BART_SIZE)
    if family.startswith("marian"):
        target = [piece for piece, _ in pieces(scratch / "target", GERMAN)[3:]]
        tags = [">>deu<<", ">>fra<<", ">>eng<<"] if family == "marian-multi" else []
        vocabulary = numbered(scratch / "vocab", [*symbols, *target, *tags])
        language = "mul" if tags else "de"
        tokenizer = hf.MarianTokenizer(str(scratch / "spm"), str(scratch / "target"), vocabulary, None, "en", language)
        size = {"vocab_size": len(tokenizer), "decoder_start_token_id": 1, "activation_function": "swish"}
        return tokenizer, hf.MarianConfig(**size, **BART_SIZE)
    if family == "fsmt":
        return fsmt(scratch)
    if family == "madlad":  # its special tokens have other ids than T5's, and its decoder starts with <unk>
        specials = [
            (name, 0.0) for name in ("<unk>", "<s>", "</s>", "<2de>", "<2en>", "<2fr>", "<2Latn>", "<2zh_Hant>")
        ]
        tokenizer = hf.T5Tokenizer([*specials, *scored[3:]], pad_token="<s>", extra_ids=0)
        ids = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "vocab_size": len(tokenizer)}
        return tokenizer, hf.T5Config(d_model=16, d_kv=6, d_ff=24, num_layers=2, num_heads=3, **ids)
    tokenizer = hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scored[3:]], extra_ids=0)
    size = {"vocab_size": len(tokenizer), "decoder_start_token_id": 0}
    if family == "pegasus":
        return tokenizer, hf.PegasusConfig(**size, **BART_SIZE | {"pad_token_id": 0, "eos_token_id": 1})
    gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "t5-gated" else {}
    reach = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10}
    return tokenizer, hf.T5Config(d_model=16, d_kv=6, d_ff=24, num_layers=2, num_heads=3, **size, **gated, **reach)


def fsmt(scratch):
    """With a vocabulary for each side, as WMT19's English-Russian model has."""
    sides = []
    for name, lines in (("source", ENGLISH), ("target", GERMAN)):
        letters = sorted({*"".join(lines).replace(" ", ""), "a"})
        words = ["<s>", "<pad>", "</s>", "<unk>", *letters, *(f"{letter}</w>" for letter in letters), "in</w>"]
        sides.append((numbered(scratch / name, words), len(words)))
    (scratch / "merges").write_text("i n</w> 5\n")
    tokenizer = hf.FSMTTokenizer(["en", "de"], sides[0][0], sides[1][0], str(scratch / "merges"))
    return tokenizer, hf.FSMTConfig(
        langs=["en", "de"], src_vocab_size=sides[0][1], tgt_vocab_size=sides[1][1], **BART_SIZE
    )


def causal(family, text):
    inner = tokenizers.ByteLevelBPETokenizer()
    inner.train_from_iterator(text, 300, 1, False, ["<s>", "</s>", "<|turn|>", "<|done|>"])
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    inner = tokenizers.Tokenizer.from_str(inner.to_str())
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = None if family in ("gpt2", "mamba") else CHAT
    size = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": [1, 3], "pad_token_id": 1}
    llama3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 32}
    return tokenizer, {
        "llama": lambda: hf.LlamaConfig(
            **size, **LLAMA_SIZE, rope_parameters=llama3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        ),
        "qwen2": lambda: hf.Qwen2Config(**size, **LLAMA_SIZE),
        "qwen3": lambda: hf.Qwen3Config(**size, **LLAMA_SIZE),
        "mistral": lambda: hf.MistralConfig(**size, **LLAMA_SIZE, sliding_window=150),
        "gemma": lambda: hf.Gemma2Config(**size, **LLAMA_SIZE, **GEMMA_2),
        "gemma3": lambda: hf.Gemma3TextConfig(**size, **LLAMA_SIZE, **GEMMA_3),
        "gpt2": lambda: hf.GPT2Config(**size, n_embd=16, n_layer=2, n_head=2, n_positions=512),
        "mamba": lambda: hf.MambaConfig(**size, hidden_size=16, state_size=4, num_hidden_layers=2),
    }[family]()


def build(family, folder, seed=0, text=TEXT):
    """Saves a model with its tokenizer, and returns both as transformers loads them."""
    scratch = folder.with_name(f"{folder.name}-parts")
    scratch.mkdir()
    tokenizer, config = causal(family, text) if family in CAUSAL else seq2seq(family, scratch)
    kind = hf.AutoModelForCausalLM if family in CAUSAL else hf.AutoModelForSeq2SeqLM
    torch.manual_seed(seed)
    model = kind.from_config(config)
    with torch.no_grad():  # a fresh model's output hardly depends on its input, and its biases are 0
        for parameter in model.parameters():
            parameter += 0.25 * torch.randn_like(parameter) * parameter.requires_grad
    model.generation_config.forced_eos_token_id = None
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return kind.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
