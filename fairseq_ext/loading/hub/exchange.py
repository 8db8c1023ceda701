"""Import from transformers into a fairseq checkpoint, and export back."""

import io
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fairseq_ext.errors import TEMPORARY_NAMES, InputError, as_users_name_it
from fairseq_ext.loading.checkpoints import STATE_KEY, STATE_VERSION, Checkpoint, inspect_checkpoint, read_checkpoint
from fairseq_ext.loading.hub.dictionary import HubDictionary
from fairseq_ext.loading.hub.families import layout_of
from fairseq_ext.loading.hub.networks import Networks, peft_config
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Lora, Recipe
from fairseq_ext.loading.hub.tokenizer import tokenizer_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.outputs import atomic_folder, scratch_path
from fairseq_ext.text.prompts import Prompt

TASK = "ext_hub"
NETWORK = "network."  # what a checkpoint's tensor names begin with
PROMPT_FILE, PROMPT_VERSION = "fairseq_ext_prompt.json", 1
PEFT_PREFIX = "base_model.model."
# An adapter with one of these set is more than the plain LoRA that a checkpoint can describe.
LORA_VARIANTS = ("use_dora", "use_rslora", "modules_to_save", "rank_pattern", "alpha_pattern", "layers_to_transform")


def import_model(
    name: str, output: str | Path, *, revision: str | None = None, adjust: Callable[[Prompt], Prompt] = replace
) -> Path:
    """Writes `model.pt` and the dictionary, both of which refer to the model's files. Returns the first.

    `adjust` gets the prompt that the model was exported with, or the default one.
    """
    with atomic_folder(output) as folder:
        origin, lora = Origin.pin(name, revision), None
        prompt = adjust(_exported_prompt(origin.files() / PROMPT_FILE))
        tensors: dict[str, torch.Tensor] = {}
        if (origin.files() / "adapter_config.json").exists():
            origin, lora, tensors = _read_adapter(origin)
        origin.weights()  # fetched now, so that later commands need no network
        recipe = Recipe(origin, prompt, lora)
        if prompt != Prompt():
            layout_of(tokenizer_of(origin), prompt, Direction(*prompt.example_direction))
        write_dictionaries(origin, folder)
        state: dict[str, Any] = {
            "args": None,
            "cfg": {"task": {"_name": TASK}, "model": {"_name": TASK}},
            "model": tensors,
            "optimizer_history": [{"criterion_name": None, "optimizer_name": None, "lr_scheduler_state": {}}],
            "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
            "task_state": {STATE_KEY: {"version": STATE_VERSION, "hub": recipe.as_state()}},
        }
        torch.save(state, content := io.BytesIO())  # torch's own writer hides why a write failed
        (folder / "model.pt").write_bytes(content.getbuffer())
    return Path(output, "model.pt")


def write_dictionaries(origin: Origin, folder: Path) -> None:
    HubDictionary(origin).save(str(folder / "dict.txt"))
    if tokenizer_of(origin).has_two_sides:
        HubDictionary(origin, target=True).save(str(folder / "dict.target.txt"))


def as_checkpoint(path: str) -> str:
    """A checkpoint for a checkpoint, an imported folder, a transformers folder or a name on the hub."""
    if Path(path, "model.pt").is_file():
        return str(Path(path, "model.pt"))
    checkpoint = str(import_model(path, scratch_path("model", path)))
    TEMPORARY_NAMES[checkpoint] = path
    return checkpoint


def dictionary_folder(path: str) -> Path:
    """A data folder with only the dictionaries of this checkpoint."""
    folder = scratch_path("data", as_users_name_it(path))
    folder.mkdir()
    write_dictionaries(recipe_of(path).origin, folder)
    return folder


def recipe_of(path: str) -> Recipe:
    return recipe_in(inspect_checkpoint(path))


def recipe_in(checkpoint: Checkpoint) -> Recipe:
    if checkpoint.hub is None:
        raise InputError(f"{checkpoint.path} is a fairseq model, not a hub model: their vocabularies differ")
    return Recipe.from_state(checkpoint.hub)


def export_model(path: str, output: str | Path, *, adapter: bool = False) -> None:
    recipe = recipe_of(path)
    if adapter and not recipe.lora:
        raise InputError(f"{path} was not trained with LoRA, so it has no adapter")
    tokenizer = tokenizer_of(recipe.origin)
    tensors = {name.removeprefix(NETWORK): tensor for name, tensor in read_checkpoint(path)["model"].items()}
    with atomic_folder(output) as folder:
        if adapter and recipe.lora:
            config = peft_config(recipe.lora, causal=tokenizer.is_causal)
            config.base_model_name_or_path = recipe.origin.name
            config.revision = None if Path(recipe.origin.name).is_absolute() else recipe.origin.revision
            config.target_modules = sorted({name.partition(".lora_")[0] for name in tensors})
            config.save_pretrained(folder)
            renamed = {PEFT_PREFIX + name.replace(".default.", "."): tensor for name, tensor in tensors.items()}
            safetensors.torch.save_file(renamed, folder / "adapter_model.safetensors")
        else:
            network = Networks().build(recipe)
            network.load_state_dict(tensors, strict=recipe.own_weights)
            if tokenizer.is_small100:
                network.config.is_small100 = True
            (_merged(network) if recipe.lora else network).save_pretrained(folder)
        tokenizer.inner.save_pretrained(folder)
        saved = {"version": PROMPT_VERSION, "prompt": asdict(recipe.prompt)}
        (folder / PROMPT_FILE).write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", "utf-8")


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


def _merged(network: Any) -> Any:
    for name, module in list(network.named_modules()):
        if hasattr(module, "base_layer"):
            module.merge()
            network.set_submodule(name, module.base_layer)
    del network.peft_config
    return network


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
