"""Prefix caching: keeps a language model's KV cache for the tokens that all its prompts begin with."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from fairseq_ext.text.layouts import Tokens

State = TypeVar("State")


class SharedPrefix(Generic[State]):
    def __init__(self, compute: Callable[[Tokens], State]) -> None:
        self._compute = compute
        self._kept: tuple[Tokens, State] | None = None

    def of(self, prompts: Sequence[Tokens]) -> tuple[int, State | None]:
        """How many leading tokens are cached, and a state that begins with them. A prompt's last token never is."""
        shared = common_start([prompt[:-1] for prompt in prompts])
        if not shared:
            return 0, None
        if self._kept is None or 2 * len(common_start([self._kept[0], shared])) < len(shared):
            self._kept = shared, self._compute(shared)
        return len(common_start([self._kept[0], shared])), self._kept[1]


def common_start(rows: Sequence[Tokens]) -> Tokens:
    first, last = min(rows), max(rows)  # what these two share, all that sort between them share
    return first[: next((place for place, token in enumerate(first) if token != last[place]), len(first))]
