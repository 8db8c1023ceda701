"""What a prompted model is asked: a template, and examples."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag
from fairseq_ext.text.languages import base_language, language_name
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import plain_line, read_lines

FIELDS = ("source", "source_lang", "target_lang", "source_code", "target_code")
FIELD = re.compile(r"\{(\w+)\}")
SOURCE_HEADERS = ("source", "src", "input", "original", "text")
TARGET_HEADERS = ("target", "tgt", "trg", "output", "translation", "reference", "ref")
SPREADSHEET_CELL = re.compile(r'"((?:[^"]*"")+[^"]*)"')  # how one saves a text that has quotation marks


@dataclass(frozen=True)
class Prompt:
    template: str | None = None  # None: the model's default
    chat: bool | None = None  # whether to use a chat template; None: if the model was trained to chat
    examples: tuple[tuple[str, str], ...] = ()
    example_direction: tuple[str, str] = ("", "")
    wording: int = 2  # which of the default chat prompts; a stored model keeps the one that it has learnt

    def examples_for(self, direction: Direction) -> tuple[Direction, list[tuple[str, str]]]:
        """The examples and their own direction, turned round if the opposite one is wanted."""
        own = Direction(*self.example_direction)
        if self.examples and list(map(language_name, own)) == list(map(language_name, reversed(direction))):
            return direction, [(target, source) for source, target in self.examples]
        return own, list(self.examples)


@dataclass
class PromptOptions:
    prompt_template: Optional[str] = flag(None, "a text with {source}, {source_lang} and {target_lang}, or its file")
    prompt_examples: Optional[str] = flag(None, "a file with a source, a tab and its translation on each line")
    prompt_shots: Optional[int] = flag(None, "how many of the examples to use; all by default")
    no_chat_template: bool = flag(False, "prompt as plain text, even if the model has a chat template")
    chat_template: bool = flag(False, "use the chat template, even if the model looks like a base model")

    @staticmethod
    def applied(flags: Any, prompt: Prompt, direction: Direction) -> Prompt:
        """`prompt` with what the flags change."""
        if flags.prompt_template:
            prompt = replace(prompt, template=read_template(flags.prompt_template))
        if flags.prompt_examples:
            if not all(direction):
                raise InputError("--prompt-examples needs their languages: give -s and -t")
            examples = read_examples(flags.prompt_examples, flags.prompt_shots, direction)
            prompt = replace(prompt, examples=examples, example_direction=(direction.source, direction.target))
        elif flags.prompt_shots is not None:
            if not 0 <= flags.prompt_shots <= len(prompt.examples):
                raise InputError(f"--prompt-shots {flags.prompt_shots} needs as many --prompt-examples")
            prompt = replace(prompt, examples=prompt.examples[: flags.prompt_shots])
        if flags.chat_template and flags.no_chat_template:
            raise InputError("give only one of --chat-template and --no-chat-template")
        return replace(prompt, chat=flags.chat_template) if flags.chat_template or flags.no_chat_template else prompt


def read_template(text_or_file: str) -> str:
    if os.path.isfile(text_or_file):
        try:
            text = Path(text_or_file).read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{text_or_file}: the text is not UTF-8") from None
    elif FIELD.search(text_or_file):
        text = text_or_file
    else:
        raise InputError(f"--prompt-template {text_or_file!r} is neither a file nor a text with {{source}}")
    template = unicodedata.normalize("NFC", text).replace("\\n", "\n")
    names = FIELD.findall(template)
    if unknown := sorted(set(names) - set(FIELDS)):
        raise InputError(f"the prompt template has the unknown field {{{unknown[0]}}}: use {', '.join(FIELDS)}")
    if names.count("source") != 1:
        raise InputError("the prompt template must have {source} exactly once")
    return template


def read_examples(path: str | Path, count: int | None, direction: Direction) -> tuple[tuple[str, str], ...]:
    """The first `count` pairs of a file with a source, a tab and its translation on each line."""
    pairs: list[tuple[str, str]] = []
    for number, line in enumerate(read_lines(path), 1):
        if len(pairs) == count:
            break
        if not line:
            continue
        if line.count("\t") != 1:
            raise InputError(f"{path}, line {number}: an example is a source, one tab and its translation")
        source, target = map(_cell, line.split("\t"))
        if pairs or not _is_header(path, (source, target), direction):
            pairs.append((source, target))
    if count is not None and len(pairs) != count:
        raise InputError(f"--prompt-shots is {count}, and {path} has {len(pairs)} examples")
    if count is None and not pairs:
        raise InputError(f"{path} has no examples")
    return tuple(pairs)


def _is_header(path: str | Path, cells: tuple[str, str], direction: Direction) -> bool:
    """Whether a first row names the columns."""
    sides = [
        {*names, code.casefold(), base_language(code), language_name(code).casefold()}
        for code, names in zip(direction, (SOURCE_HEADERS, TARGET_HEADERS), strict=True)
    ]
    first, second = ({*re.split(r"[\W_]+", cell.casefold()), cell.casefold()} for cell in cells)
    is_short = all(len(cell.split()) <= 3 and cell[-1:] not in ".!?" for cell in cells)
    if is_short and first & sides[1] and second & sides[0] and not first & sides[0]:
        raise InputError(f"by its header, {path} has the translations first: swap its columns, or -s and -t")
    return bool(is_short and first & sides[0] and second & sides[1])


def _cell(text: str) -> str:
    quoted = SPREADSHEET_CELL.fullmatch(text.strip())
    return plain_line(quoted[1].replace('""', '"') if quoted else text)


def fill(template: str, source: str, direction: Direction) -> str:
    """In one pass, so that a source that looks like a field stays as it is."""
    values: Mapping[str, str] = {"source": source, "source_code": direction.source, "target_code": direction.target}

    def value(field: re.Match[str]) -> str:
        return values[field[1]] if field[1] in values else language_name(getattr(direction, field[1][: -len("_lang")]))

    return FIELD.sub(value, template)
