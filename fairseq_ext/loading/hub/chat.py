"""A language model's chat template."""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import jinja2

from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.tokenizer import HubTokenizer
from fairseq_ext.text.languages import base_language, match_language, usual_codes
from fairseq_ext.text.layouts import Direction

logger = logging.getLogger(__name__)

SLOT = "\U000f0000"  # private use: holds the place of a user's text while a template is rendered
CHAT_NAME = re.compile(r"(?i)instruct|chat|[-_]it($|[-_])")
BASE_NAME = re.compile(r"(?i)[-_](base|pt)$")
OPEN_REASONING = re.compile(r"<((?:\w+:)?think(?:ing)?)>\s*$")
ANY_DIRECTION = Direction("en", "de")

Turn = tuple[str, Direction]  # the user's and the model's alternate


class Chat:
    def __init__(self, tokenizer: HubTokenizer) -> None:
        self.tokenizer = tokenizer
        # TranslateGemma's takes the text and the languages' codes, and words the request itself.
        self.takes_languages = "source_lang_code" in str(tokenizer.inner.chat_template)

    def prompt(self, turns: Sequence[Turn]) -> str:
        """The conversation up to the first word of the answer, with any reasoning already over."""
        asked = self._render(turns, add_generation_prompt=True)
        if reasoning := OPEN_REASONING.search(asked):
            return f"{asked.rstrip()}\n\n</{reasoning[1]}>\n\n"
        # Some templates leave the model a choice, such as of a channel, that a finished answer has made.
        answered = self._render([*turns, (SLOT, ANY_DIRECTION)], add_generation_prompt=False).rpartition(SLOT)[0]
        return answered if answered.startswith(asked) and answered[len(asked) :].strip() else asked

    def end_of_turn(self) -> int:
        after_answer = self._render(
            [(text, ANY_DIRECTION) for text in ("a", SLOT, "b")], add_generation_prompt=True
        ).partition(SLOT)[2]
        control = self.tokenizer.control_pattern.match(after_answer.lstrip(" "))
        return self.tokenizer.controls[control[0]] if control else self.tokenizer.eos

    def was_learnt(self) -> bool:
        """Base models often ship their family's template. They do not stop at its end of a turn."""
        origin = self.tokenizer.origin
        name, file = PurePath(origin.name).name, origin.files() / "generation_config.json"
        stops = json.loads(file.read_bytes()).get("eos_token_id") if file.exists() else None
        stops = [self.tokenizer.eos, *(stops if isinstance(stops, list) else [stops])]
        if CHAT_NAME.search(name) or (self.end_of_turn() in stops and not BASE_NAME.search(name)):
            return True
        _note_base_model(origin.name)
        return False

    def _render(self, turns: Sequence[Turn], *, add_generation_prompt: bool) -> str:
        messages = [
            {"role": "assistant", "content": text}
            if number % 2
            else {"role": "user", "content": self._request(text, each)}
            for number, (text, each) in enumerate(turns)
        ]
        try:
            return self._apply(messages, add_generation_prompt)
        except jinja2.TemplateError as error:
            raise InputError(
                f"the chat template of {self.tokenizer.origin.name} fails ({error}): give --no-chat-template"
            ) from None

    def _request(self, text: str, direction: Direction) -> Any:
        if not self.takes_languages:
            return text
        return _with_codes(text, *(self._code(code, written=bool(side)) for side, code in enumerate(direction)))

    def _code(self, code: str, *, written: bool) -> str:
        """The template fails on a code that it does not know."""
        for candidate in [*usual_codes(code), base_language(code)]:
            with contextlib.suppress(jinja2.TemplateError):
                self._apply([{"role": "user", "content": _with_codes("a", candidate, candidate)}], True)
                return match_language(code, [candidate], written=written)
        raise InputError(f"unknown language {code!r}: the chat template of {self.tokenizer.origin.name} lacks it")

    def _apply(self, messages: Sequence[dict[str, Any]], add_generation_prompt: bool) -> str:
        # Some templates state today's date, which would make the output depend on the day.
        return self.tokenizer.inner.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            date_string="26 Jul 2024",
        )


def _with_codes(text: str, source: str, target: str) -> list[dict[str, str]]:
    return [{"type": "text", "source_lang_code": source, "target_lang_code": target, "text": text}]


@functools.cache
def _note_base_model(name: str) -> None:
    logger.info("%s looks like a base model, so it is prompted as plain text; --chat-template overrides that", name)
