"""Import from transformers into a fairseq checkpoint, and export back."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch

from fairseq_ext.errors import InputError
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.loading.hub.dictionary import HubDictionary
from fairseq_ext.loading.hub.families import layout_of
from fairseq_ext.loading.hub.networks import Networks, peft_config
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.source import NETWORK, PEFT_PREFIX, PROMPT_FILE, PROMPT_VERSION, HubSource, recipe_of
from fairseq_ext.loading.hub.tokenizer import tokenizer_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.outputs import atomic_folder
from fairseq_ext.text.prompts import Prompt


def import_model(
    name: str, output: str | Path, *, revision: str | None = None, adjust: Callable[[Prompt], Prompt] = replace
) -> Path:
    """Writes `model.pt` and the dictionary, both of which refer to the model's files. Returns the first."""
    with atomic_folder(output) as folder:
        source = HubSource.named(name, revision, adjust)
        origin, prompt = source.recipe.origin, source.recipe.prompt
        if prompt != Prompt():
            layout_of(tokenizer_of(origin), prompt, Direction(*prompt.example_direction))
        write_dictionaries(origin, folder)
        (folder / "model.pt").write_bytes(source.as_checkpoint())  # torch's own writer hides why a write failed
    return Path(output, "model.pt")


def write_dictionaries(origin: Origin, folder: Path) -> None:
    HubDictionary(origin).save(str(folder / "dict.txt"))
    if tokenizer_of(origin).has_two_sides:
        HubDictionary(origin, target=True).save(str(folder / "dict.target.txt"))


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


def _merged(network: Any) -> Any:
    for name, module in list(network.named_modules()):
        if hasattr(module, "base_layer"):
            module.merge()
            network.set_submodule(name, module.base_layer)
    del network.peft_config
    return network
