"""Layouts of models that are told the languages in words."""

import functools
import re

from fairseq_ext.errors import InputError
from fairseq_ext.hub.tokenizer import HubTokenizer
from fairseq_ext.text.layouts import Direction, ModelInput, Tokens
from fairseq_ext.text.prompts import Prompt, fill, language_name

CHAT_TEMPLATE = "Translate this {source_lang} text into {target_lang}:\n{source}"
PLAIN_TEMPLATE = "{source_lang}: {source}\n{target_lang}:"
SLOT = "\U000f0000"  # private use: holds the place of a user's text while a template is rendered


class _Worded:
    template: str

    def language(self, code: str) -> str:
        if "{target_" not in self.template:
            raise InputError("language contrast needs a prompt template that names the target language")
        return language_name(code) if "{target_lang}" in self.template else code


class InstructionLayout(_Worded):
    """An encoder-decoder such as T5: the template's tokens go around the source's."""

    def __init__(self, tokenizer: HubTokenizer, template: str, start: Tokens) -> None:
        self.tokenizer, self.template, self.start = tokenizer, template, start
        self._around = functools.cache(self._encode_template)

    def frame(self, source: Tokens, direction: Direction) -> ModelInput:
        before, after = self._around(direction)
        return ModelInput(before + source + after, self.start)

    def closing(self, direction: Direction) -> Tokens:
        return (self.tokenizer.eos,)

    def _encode_template(self, direction: Direction) -> tuple[Tokens, Tokens]:
        parts = fill(self.template, SLOT, direction).split(SLOT)
        before, after = (self.tokenizer.encode_trusted(part.strip()) for part in parts)
        first, last = self.tokenizer.around_text()
        return first + before, after + last


class CausalLayout(_Worded):
    """A language model. The prompt is its source, but for the last token, which is its start.

    The examples keep their true languages whatever is asked for, so every view shares them as a prefix.
    """

    def __init__(self, tokenizer: HubTokenizer, prompt: Prompt, direction: Direction) -> None:
        self.tokenizer = tokenizer
        self.chat = prompt.chat and bool(tokenizer.inner.chat_template)
        self.template = prompt.template or (CHAT_TEMPLATE if self.chat else PLAIN_TEMPLATE)
        self.example_direction, self.examples = prompt.examples_for(direction)
        # After "English:" a word begins with a space, which belongs to its token.
        self.space = "" if self.chat or self.template.endswith("\n") else " "
        self.template = self.template.rstrip(" ")
        self._first = () if self.chat else tokenizer.around_text()[0]
        self._skeleton = functools.cache(self._render)
        self._prompt = functools.lru_cache(4096)(self._encode_prompt)
        self._end = self._end_of_turn() if self.chat else tokenizer.encode("a\n")[-1]

    def frame(self, source: Tokens, direction: Direction) -> ModelInput:
        prompt = self._prompt(source, direction)
        return ModelInput(prompt[:-1], prompt[-1:])

    def closing(self, direction: Direction) -> Tokens:
        return (self._end,)

    def as_continuation(self, target: Tokens) -> Tokens:
        """A bare translation as the model would write it after the prompt."""
        if not (self.space and target):
            return target
        context = self.tokenizer.encode(":")
        return self.tokenizer.encode(f": {self.tokenizer.decode(target).strip()}")[len(context) :]

    def _encode_prompt(self, source: Tokens, direction: Direction) -> Tokens:
        tokenizer = self.tokenizer
        texts = [*(text for pair in self.examples for text in pair), tokenizer.decode(source).strip()]
        waiting = iter(texts)
        # Odd parts are the template's own control tokens.
        parts = [re.sub(SLOT, lambda _: next(waiting), part) for part in self._skeleton(direction)]
        if not any(map(tokenizer.control_pattern.search, parts[::2])):
            return self._first + tokenizer.encode_trusted("".join(parts))
        pieces = [(tokenizer.controls[part],) if n % 2 else tokenizer.encode(part) for n, part in enumerate(parts)]
        return self._first + tuple(token for piece in pieces for token in piece)

    def _render(self, direction: Direction) -> list[str]:
        asked = [fill(self.template, SLOT, self.example_direction) for _ in self.examples]
        last = fill(self.template, SLOT, direction)
        if self.chat:
            text = self._chat([*(turn for question in asked for turn in (question, SLOT)), last])
        else:
            text = "".join(f"{question}{self.space}{SLOT}\n\n" for question in asked) + last
        return self.tokenizer.control_pattern.split(text)

    def _chat(self, turns: list[str]) -> str:
        messages = [{"role": "assistant" if n % 2 else "user", "content": turn} for n, turn in enumerate(turns)]
        # Some templates state today's date, which would make the output depend on the day.
        return self.tokenizer.inner.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False, date_string="26 Jul 2024"
        )

    def _end_of_turn(self) -> int:
        after_answer = self._chat(["a", SLOT, "b"]).partition(SLOT)[2]
        control = self.tokenizer.control_pattern.match(after_answer.lstrip(" "))
        return self.tokenizer.controls[control[0]] if control else self.tokenizer.eos
