"""A hub model as the user named it: by its name, its folder, or a checkpoint that refers to it."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import safetensors.torch
import torch

from fairseq_ext.data.digests import PREFIX, bytes_digest, file_digest
from fairseq_ext.errors import InputError, VocabularyError
from fairseq_ext.loading.checkpoints import STATE_KEY, STATE_VERSION, Checkpoint, inspect_checkpoint, read_checkpoint
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Lora, Recipe
from fairseq_ext.text.prompts import Prompt

TASK = "ext_hub"
NETWORK = "network."  # what a checkpoint's tensor names begin with
PROMPT_FILE, PROMPT_VERSION = "fairseq_ext_prompt.json", 1
PEFT_PREFIX = "base_model.model."
# An adapter with one of these set is more than the plain LoRA that a checkpoint can describe.
LORA_VARIANTS = ("use_dora", "use_rslora", "modules_to_save", "rank_pattern", "alpha_pattern", "layers_to_transform")


@dataclass(frozen=True)
class HubSource:
    path: str
    recipe: Recipe
    is_checkpoint: bool = False
    adapter: Mapping[str, torch.Tensor] = field(default_factory=dict)  # that came in peft's format

    @staticmethod
    def named(name: str, revision: str | None = None, adjust: Callable[[Prompt], Prompt] = replace) -> "HubSource":
        """`adjust` gets the prompt that the model was exported with, or the default one."""
        origin, lora = Origin.pin(name, revision), None
        prompt = adjust(_exported_prompt(origin.files() / PROMPT_FILE))
        adapter: dict[str, torch.Tensor] = {}
        if (origin.files() / "adapter_config.json").exists():
            origin, lora, adapter = _read_adapter(origin)
        origin.weights()  # fetched now, so that later commands need no network
        return HubSource(name, Recipe(origin, prompt, lora), adapter=adapter)

    @staticmethod
    def saved(checkpoint: Checkpoint) -> "HubSource":
        if checkpoint.hub is None:
            raise VocabularyError(f"{checkpoint.path} is a fairseq model, not a hub model: their vocabularies differ")
        return HubSource(checkpoint.path, Recipe.from_state(checkpoint.hub), is_checkpoint=True)

    def tensors(self) -> Mapping[str, torch.Tensor]:
        """What differs from the hub's files, by the names of a checkpoint."""
        return read_checkpoint(self.path)["model"] if self.is_checkpoint else self.adapter

    def fingerprint(self, *, like: str = PREFIX) -> str:
        """A name has that of its import, so either goes on with a store that the other began."""
        return file_digest([Path(self.path)], like=like) if self.is_checkpoint else bytes_digest(self.as_checkpoint())

    def as_checkpoint(self) -> bytes:
        state: dict[str, object] = {
            "args": None,
            "cfg": {"task": {"_name": TASK}, "model": {"_name": TASK}},
            "model": self.tensors(),
            "optimizer_history": [{"criterion_name": None, "optimizer_name": None, "lr_scheduler_state": {}}],
            "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
            "task_state": {STATE_KEY: {"version": STATE_VERSION, "hub": self.recipe.as_state()}},
        }
        torch.save(state, content := io.BytesIO())
        return content.getvalue()


def recipe_of(path: str) -> Recipe:
    return HubSource.saved(inspect_checkpoint(path)).recipe


def _exported_prompt(file: Path) -> Prompt:
    if not file.exists():
        return Prompt()
    try:
        saved = json.loads(file.read_bytes())
        if saved["version"] <= PROMPT_VERSION:
            prompt = Prompt(**saved["prompt"])
            examples = tuple((source, target) for source, target in prompt.examples)
            source, target = prompt.example_direction
            return replace(prompt, examples=examples, example_direction=(source, target))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged") from None
    raise InputError(f"{file} was written by a newer fairseq-ext: upgrade to read it")


def _read_adapter(adapter: Origin) -> tuple[Origin, Lora, dict[str, torch.Tensor]]:
    config = json.loads((adapter.files() / "adapter_config.json").read_bytes())
    file = adapter.weights() / "adapter_model.safetensors"
    tensors = safetensors.torch.load_file(file) if file.exists() else {}
    plain = tensors and all(name.endswith((".lora_A.weight", ".lora_B.weight")) for name in tensors)
    if config.get("peft_type") != "LORA" or not plain or any(map(config.get, LORA_VARIANTS)):
        raise InputError(f"{adapter.name} is not a plain LoRA adapter: merge it with peft, and import the result")
    names = {name: name.removeprefix(PEFT_PREFIX).removesuffix(".weight") for name in tensors}
    targets = tuple(sorted({name.rpartition(".")[0] for name in names.values()}))
    return (
        Origin.pin(config["base_model_name_or_path"], config.get("revision")),
        Lora(config["r"], config["lora_alpha"], config.get("lora_dropout", 0.0), targets),
        {f"{NETWORK}{names[name]}.default.weight": tensor for name, tensor in tensors.items()},
    )
