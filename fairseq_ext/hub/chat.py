"""A language model's chat template."""

import functools
import json
import logging
import re
from pathlib import PurePath

from fairseq_ext.hub.tokenizer import HubTokenizer

logger = logging.getLogger(__name__)

SLOT = "\U000f0000"  # private use: holds the place of a user's text while a template is rendered
CHAT_NAME = re.compile(r"(?i)instruct|chat|[-_]it($|[-_])")
BASE_NAME = re.compile(r"(?i)[-_](base|pt)$")
OPEN_REASONING = re.compile(r"<((?:\w+:)?think(?:ing)?)>\s*$")


class Chat:
    def __init__(self, tokenizer: HubTokenizer) -> None:
        self.tokenizer = tokenizer

    def prompt(self, turns: list[str]) -> str:
        """The conversation up to the first word of the answer, with any reasoning already over."""
        asked = self._render(turns, add_generation_prompt=True)
        if reasoning := OPEN_REASONING.search(asked):
            return f"{asked.rstrip()}\n\n</{reasoning[1]}>\n\n"
        # Some templates leave the model a choice, such as of a channel, that a finished answer has made.
        answered = self._render([*turns, SLOT], add_generation_prompt=False).rpartition(SLOT)[0]
        return answered if answered.startswith(asked) and answered[len(asked) :].strip() else asked

    def end_of_turn(self) -> int:
        after_answer = self._render(["a", SLOT, "b"], add_generation_prompt=True).partition(SLOT)[2]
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

    def _render(self, turns: list[str], *, add_generation_prompt: bool) -> str:
        messages = [{"role": "assistant" if n % 2 else "user", "content": turn} for n, turn in enumerate(turns)]
        # Some templates state today's date, which would make the output depend on the day.
        return self.tokenizer.inner.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            date_string="26 Jul 2024",
        )


@functools.cache
def _note_base_model(name: str) -> None:
    logger.info("%s looks like a base model, so it is prompted as plain text; --chat-template overrides that", name)
