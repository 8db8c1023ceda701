"""Loads transformers models. Those that only add an adapter share their base's weights."""

import copy
import os
from typing import Any
from unittest import mock

import torch
import transformers

from fairseq_ext.compat import legacy_format
from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Lora, Recipe
from fairseq_ext.loading.hub.tokenizer import loading, tokenizer_of

NO_HUB_KERNELS = {"USE_HUB_KERNELS": "NO"}


class Network(torch.nn.Module):
    """A transformers model with its recipe. Its tensors have the names that they have in a checkpoint."""

    def __init__(self, network: Any, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe


class Networks:
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self._bases: dict[Origin, Any] = {}

    def build(self, recipe: Recipe) -> Any:
        if recipe.own_weights:
            return self._load(recipe.origin)
        if recipe.origin not in self._bases:
            self._bases[recipe.origin] = self._load(recipe.origin).requires_grad_(False)
        base = self._bases[recipe.origin]
        # New modules over the same parameters.
        network = copy.deepcopy(base, {id(parameter): parameter for parameter in base.parameters()})
        return _with_adapter(network, recipe.lora) if recipe.lora else network

    def _load(self, origin: Origin) -> Any:
        kind: Any = (
            transformers.AutoModelForCausalLM if tokenizer_of(origin).is_causal else transformers.AutoModelForSeq2SeqLM
        )
        # By default, and where a config.json names one, transformers runs kernels that it fetches from the hub.
        own_code = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}
        with loading(origin), mock.patch.dict(os.environ, NO_HUB_KERNELS), mock.patch("torch.load", legacy_format.load):
            network, report = kind.from_pretrained(
                origin.weights(), dtype=self.dtype, output_loading_info=True, **own_code
            )
        if getattr(network.config, "quantization_config", None):  # such layers fetch theirs when they first run
            os.environ.update(NO_HUB_KERNELS)
        if report["missing_keys"]:  # transformers would go on with random ones
            raise InputError(f"{origin.name} lacks weights, such as {sorted(report['missing_keys'])[0]}")
        return network


def peft_config(lora: Lora, *, causal: bool) -> Any:
    import peft  # slow to import, and most models have no adapter

    return peft.LoraConfig(
        task_type="CAUSAL_LM" if causal else "SEQ_2_SEQ_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=lora.targets if isinstance(lora.targets, str) else list(lora.targets),
    )


def _with_adapter(network: Any, lora: Lora) -> Any:
    import peft

    try:
        return peft.inject_adapter_in_model(peft_config(lora, causal=not network.config.is_encoder_decoder), network)
    except ValueError as error:
        raise InputError(f"--lora-targets: {error}") from None
