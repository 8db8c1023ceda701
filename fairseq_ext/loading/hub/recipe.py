"""What a hub checkpoint records in place of the weights that it does not hold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.text.prompts import Prompt


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float = 0.0
    targets: tuple[str, ...] | str = "all-linear"  # as peft's target_modules


@dataclass(frozen=True)
class Recipe:
    origin: Origin
    prompt: Prompt = Prompt()  # noqa: RUF009 (it is frozen)
    lora: Lora | None = None
    own_weights: bool = False  # trained in full, so the checkpoint holds them all

    def as_state(self) -> dict[str, Any]:
        """Plain values only, so that loading needs no class of ours."""
        return {**asdict(self), "origin": tuple(self.origin)}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Recipe":
        lora = state["lora"] and Lora(**state["lora"])
        prompt = Prompt(**{"wording": 1, **state["prompt"]})  # format 1 had only that one
        return Recipe(Origin(*state["origin"]), prompt, lora, state["own_weights"])
