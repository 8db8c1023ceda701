"""Real hub models run by transformers alone. The benchmarks use this too."""

import torch
import transformers as hf

T5, FLAN, SMOLLM = "google-t5/t5-small", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"


def by_length(lines, size, translate):
    order = sorted(range(len(lines)), key=lambda index: len(lines[index]))
    outputs = [
        x for start in range(0, len(order), size) for x in translate([lines[i] for i in order[start : start + size]])
    ]
    return [output for _, output in sorted(zip(order, outputs, strict=True))]


class T5Reference:
    """English to German."""

    def __init__(self, name=T5):
        self.model, self.tokenizer = (
            hf.AutoModelForSeq2SeqLM.from_pretrained(name),
            hf.AutoTokenizer.from_pretrained(name),
        )

    def inputs(self, lines, languages=None):
        pairs = zip(lines, languages or ["German"] * len(lines), strict=True)
        return self.tokenizer([f"translate English to {to}: {x}" for x, to in pairs], padding=True, return_tensors="pt")

    def text(self, tokens):
        lines = self.tokenizer.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [line.strip() for line in lines]

    def translate(self, lines, beam, batch_size=16):
        flags = {"num_beams": beam, "max_new_tokens": 200}
        return by_length(lines, batch_size, lambda batch: self.text(self.model.generate(**self.inputs(batch), **flags)))

    def translate_with_contrast(self, line, other, source_weight, language_weight, beam):
        """One sentence a call, its contrastive inputs in the same batch, joined by a logits processor."""
        weights = torch.tensor([1, -source_weight, -language_weight])

        def contrast(tokens, scores):
            joined = torch.einsum("v,vbw->bw", weights, scores.exp().view(3, beam, -1))
            return joined.clamp(min=0).log().repeat(3, 1)

        inputs = self.inputs([line, other, line], ["German", "German", "English"])
        flags = {"num_beams": beam, "max_new_tokens": 200}
        return self.text(self.model.generate(**inputs, **flags, logits_processor=[contrast]))[0]


class ChatReference:
    """French to English, greedily."""

    def __init__(self, examples=(), name=SMOLLM):
        self.model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.turns = [
            turn for a, b in examples for turn in (self.ask(a), {"role": "assistant", "content": f"English: {b}"})
        ]
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        self.stops = [self.tokenizer.eos_token_id, *(token for token, text in enumerate(texts) if "\n" in text)]
        self.quotes = [token for token, text in enumerate(texts) if text.lstrip().startswith(tuple('"“„«「'))]

    @staticmethod
    def ask(line):
        request = "Translate this French text into English. Answer with the translation alone."
        return {"role": "user", "content": f"{request}\n\nFrench: {line}"}

    def translate(self, lines, longest, batch_size=32):
        def run(batch):
            chats = [[*self.turns, self.ask(line)] for line in batch]
            prompts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
            inputs = self.tokenizer([f"{prompt}English:" for prompt in prompts], padding=True, return_tensors="pt")
            flags = {"max_new_tokens": longest, "eos_token_id": self.stops, "begin_suppress_tokens": self.quotes}
            tokens = self.model.generate(**inputs, **flags, do_sample=False)
            written = tokens[:, inputs["input_ids"].size(1) :]
            texts = self.tokenizer.batch_decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            return [text.partition("\n")[0].strip() for text in texts]

        return by_length(lines, batch_size, run)
