"""A fairseq dictionary that is a hub tokenizer, so that stock commands read and print raw text."""

import json
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary

from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.tokenizer import tokenizer_of

FORMAT, VERSION = "fairseq-ext hub dictionary", 1


class HubDictionary(Dictionary):
    """Its ids are the model's own. Its file names the model, and holds no words."""

    def __init__(self, origin: Origin, target: bool = False) -> None:
        self.tokenizer, self.target = tokenizer_of(origin), target
        self.symbols = self.tokenizer.symbols(target=target)
        self.indices = {symbol: number for number, symbol in enumerate(self.symbols)}
        self.count, self.nspecial = [1] * len(self.symbols), 0
        self.bos_index = self.pad_index = self.tokenizer.pad
        self.eos_index = self.tokenizer.eos
        self.unk_index = self.pad_index if self.tokenizer.unk is None else self.tokenizer.unk
        self.unk_word = self.symbols[self.unk_index]

    def shorten(self, size: int) -> None:
        for symbol in self.symbols[size:]:
            del self.indices[symbol]
        del self.symbols[size:], self.count[size:]

    def __reduce__(self) -> tuple[Any, ...]:
        return HubDictionary, (self.tokenizer.origin, self.target)

    @classmethod
    def load(cls, path: str) -> "HubDictionary":
        try:
            saved = json.loads(Path(path).read_bytes())
        except ValueError:
            saved = None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise InputError(f"{path} is not a hub model's dictionary: use the one that fairseq-ext import wrote")
        if saved["version"] > VERSION:
            raise InputError(f"{path} was written by a newer fairseq-ext: upgrade to read it")
        return cls(Origin(saved["model"], saved["revision"]), saved["target"])

    def save(self, path: str) -> None:
        model, revision = self.tokenizer.origin
        saved = {"format": FORMAT, "version": VERSION, "model": model, "revision": revision, "target": self.target}
        Path(path).write_text(json.dumps(saved, indent=2) + "\n", "utf-8")

    def encode_line(self, line: str, *_: Any, append_eos: bool = True, **__: Any) -> torch.Tensor:
        tokens = self.tokenizer.encode_line(line, target=self.target)
        return torch.tensor([*tokens, self.eos_index] if append_eos else tokens, dtype=torch.int)

    def string(
        self, tokens: Any, bpe_symbol: Any = None, escape_unk: bool = False, *_: Any, unk_string: Any = None, **__: Any
    ) -> str:
        numbers = [token for token in torch.as_tensor(tokens).tolist() if token != self.pad_index]
        text = self.tokenizer.decode_line(numbers, target=self.target)
        return (
            text.replace(self.unk_word, unk_string or self.unk_string(escape_unk))
            if self.unk_index in numbers
            else text
        )
