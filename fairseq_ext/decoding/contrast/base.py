"""What a contrast term can add to the rule."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fairseq_ext.decoding.model import Model
from fairseq_ext.text.layouts import Direction, Layout, Tokens
from fairseq_ext.text.tokenizer import Tokenizer

Request = tuple[Tokens, Direction]  # a bare source, and the direction to ask for


class Context(NamedTuple):
    """What is known before any weights are loaded."""

    direction: Direction
    layouts: Sequence[Layout]  # of the members
    tokenizer: Tokenizer
    seed: int


class Inputs(NamedTuple):
    """Other inputs for the members. Their probabilities for these are subtracted."""

    weights: tuple[float, ...]
    requests: Callable[[Tokens], list[Request]]  # from the true source, one for each weight
    description: str  # for messages


class Amateurs(NamedTuple):
    """Weak models that read the true input. The logarithm of their mixture is subtracted."""

    models: Sequence[Model] = ()
    weight: float | None = None  # None: it follows the members' confidence, by `beta`
    beta: float = 0.0
    plausibility: float = 0.0  # unless the user gives one


class Term:
    """Each method gets the options, which have the fields of `flags`."""

    flags: Any  # a dataclass
    switches: tuple[str, ...]  # the flags that plain decoding resets; the first turns the term on

    def check(self, options: Any) -> None:
        """Raises if a flag's value is of no use."""

    def inputs(self, options: Any, context: Context) -> Inputs | None:
        return None

    def amateurs(self, options: Any, members: Sequence[Model], loaded: Sequence[Model]) -> Amateurs | None:
        """`loaded` has the model of `--amateur`, if that is a path or a name."""
        return None
