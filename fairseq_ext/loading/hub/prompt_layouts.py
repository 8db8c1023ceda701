"""Layouts of models that are told the languages in words."""

import contextlib
import functools
import re
from collections.abc import Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.chat import SLOT, Chat
from fairseq_ext.loading.hub.tokenizer import HubTokenizer
from fairseq_ext.text.languages import language_name, nearest_language
from fairseq_ext.text.layouts import Direction, ModelInput, Tokens
from fairseq_ext.text.prompts import Prompt, fill

# By `Prompt.wording`: the request, and the beginning of the answer, which leaves a model no room for a preamble.
CHAT_PROMPTS = {
    1: ("Translate this {source_lang} text into {target_lang}:\n{source}", ""),
    2: (
        "Translate this {source_lang} text into {target_lang}. Answer with the translation alone.\n\n"
        "{source_lang}: {source}",
        "{target_lang}:",
    ),
}
PLAIN_TEMPLATE = "{source_lang}: {source}\n{target_lang}:"


class _Worded:
    template: str
    names_target = False  # without the template's doing

    def language(self, code: str) -> str:
        if not ("{target_" in self.template or self.names_target):
            raise InputError("language contrast needs a prompt template that names the target language")
        return language_name(code) if "{target_lang}" in self.template or self.names_target else code


class InstructionLayout(_Worded):
    """An encoder-decoder such as T5: the template's tokens go around the source's."""

    def __init__(self, tokenizer: HubTokenizer, template: str, start: Tokens, languages: Sequence[str] = ()) -> None:
        """`languages` are those that the model knows by their plain names alone."""
        self.tokenizer, self.template, self.start, self.languages = tokenizer, template, start, languages
        self._around = functools.cache(self._encode_template)

    def frame(self, source: Tokens, direction: Direction) -> ModelInput:
        before, after = self._around(direction)
        return ModelInput(before + source + after, self.start)

    def closing(self, direction: Direction) -> Tokens:
        return (self.tokenizer.eos,)

    def as_continuation(self, target: Tokens) -> Tokens:
        return target

    def _encode_template(self, direction: Direction) -> tuple[Tokens, Tokens]:
        with contextlib.suppress(InputError):  # a student may learn another
            direction = Direction(*(nearest_language(code, self.languages) for code in direction))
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
        chat = Chat(tokenizer) if tokenizer.inner.chat_template and prompt.chat is not False else None
        self.chat = chat if chat and (prompt.chat or chat.was_learnt()) else None
        self.names_target = bool(self.chat and self.chat.takes_languages)
        self.answer_start = ""
        if prompt.template:
            self.template = prompt.template
        elif self.names_target:
            self.template = "{source}"
        elif self.chat:
            self.template, self.answer_start = CHAT_PROMPTS[prompt.wording]
        else:
            self.template = PLAIN_TEMPLATE
        self.example_direction, self.examples = prompt.examples_for(direction)
        # After "English:" a word begins with a space, which belongs to its token.
        self.space = " " if self.answer_start or not (self.chat or self.template.endswith("\n")) else ""
        self.template = self.template.rstrip(" ")
        self._first = () if self.chat else tokenizer.around_text()[0]
        self._skeleton = functools.cache(self._render)
        self._prompt = functools.lru_cache(4096)(self._encode_prompt)
        self._end = self.chat.end_of_turn() if self.chat else tokenizer.encode("a\n")[-1]

    def frame(self, source: Tokens, direction: Direction) -> ModelInput:
        prompt = self._prompt(source, direction)
        return ModelInput(prompt[:-1], prompt[-1:])

    def closing(self, direction: Direction) -> Tokens:
        return (self._end,)

    def as_continuation(self, target: Tokens) -> Tokens:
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
            turns = [
                (question, f"{fill(self.answer_start, '', self.example_direction)}{self.space}{SLOT}")
                for question in asked
            ]
            text = self.chat.prompt(
                [*((turn, self.example_direction) for pair in turns for turn in pair), (last, direction)]
            )
            text += fill(self.answer_start, "", direction)
        else:
            text = "".join(f"{question}{self.space}{SLOT}\n\n" for question in asked) + last
        return self.tokenizer.control_pattern.split(text)
