"""What a hub checkpoint records in place of the weights that it does not hold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch

from fairseq_ext.errors import InputError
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

    def saved_part(self, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Only what differs from the hub's files."""
        return {name: tensor for name, tensor in state.items() if self.own_weights or ".lora_" in name}

    def restore(self, module: torch.nn.Module, saved: Mapping[str, torch.Tensor]) -> None:
        if not saved:  # an imported model, as the hub has it
            return
        if differing := set(saved) ^ set(self.saved_part(module.state_dict())):
            raise InputError(f"the checkpoint does not fit {self.origin.name}: see {min(differing)}")
        torch.nn.Module.load_state_dict(module, saved, strict=False)

    def as_state(self) -> dict[str, Any]:
        """Plain values only, so that loading needs no class of ours."""
        return {**asdict(self), "origin": tuple(self.origin)}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Recipe":
        lora = state["lora"] and Lora(**state["lora"])
        prompt = Prompt(**{"wording": 1, **state["prompt"]})  # format 1 had only that one
        return Recipe(Origin(*state["origin"]), prompt, lora, state["own_weights"])
