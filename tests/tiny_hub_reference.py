"""What transformers alone gives a tiny model to read, and what that model then predicts."""

import torch
from tiny_hub import CAUSAL, ENGLISH, GERMAN

NAMES = {"en": "English", "de": "German", "fr": "French"}
CODES = {"nllb": {"en": "eng_Latn", "de": "deu_Latn", "fr": "fra_Latn"}}
CODES["mbart"] = CODES["mbart50"] = {"en": "en_XX", "de": "de_DE", "fr": "fr_XX"}
EXAMPLES = list(zip(ENGLISH[:2], GERMAN[:2], strict=True))


def reference_input(family, tokenizer, text, target="de", examples=EXAMPLES):
    """The encoder's input, if there is one, and what the decoder reads first, as each family's manual has them."""
    if family in CAUSAL and tokenizer.chat_template:
        ask = "Translate this English text into {}. Answer with the translation alone.\n\nEnglish: {}".format
        turns = [*(t for a, b in examples for t in (("user", ask("German", a)), ("assistant", f"German: {b}")))]
        messages = [{"role": r, "content": c} for r, c in [*turns, ("user", ask(NAMES[target], text))]]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return None, tokenizer(f"{chat}{NAMES[target]}:", add_special_tokens=False).input_ids
    if family in CAUSAL:
        shots = "".join(f"English: {a}\nGerman: {b}\n\n" for a, b in examples)
        return None, tokenizer(f"{shots}English: {text}\n{NAMES[target]}:").input_ids
    if family in ("m2m100", "small100"):
        tokenizer.src_lang = target if family == "small100" else "en"
        return tokenizer(text).input_ids, [2] if family == "small100" else [2, tokenizer.get_lang_id(target)]
    if family in CODES:
        tokenizer.src_lang, tag = CODES[family]["en"], tokenizer.convert_tokens_to_ids(CODES[family][target])
        return tokenizer(text).input_ids, [tag] if family == "mbart" else [2, tag]
    prefix = {"marian-multi": f">>{CODES['nllb'][target][:3]}<< ", "marian": "", "pegasus": ""}
    prefix |= {"madlad": f"<2{target}> ", "fsmt": ""}
    text = prefix.get(family, f"translate English to {NAMES[target]}: ") + text
    return tokenizer(text).input_ids, [1 if "marian" in family else 2 if family == "fsmt" else 0]


@torch.no_grad()
def reference_probabilities(model, source, start, tokens, words):
    """Before each of `tokens`."""
    read = torch.tensor([[*start, *tokens[:-1]]])
    output = model(read) if source is None else model(torch.tensor([source]), decoder_input_ids=read, use_cache=False)
    return output.logits[0, len(start) - 1 :, :words].double().softmax(-1)
