"""Weakens a model's own modules for the length of a call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from fairseq_ext.backends.base import FULL_STRENGTH, Weakening
from fairseq_ext.errors import InputError

CROSS_ATTENTION = ("encoder_attn", "EncDecAttention")  # its name in fairseq and in transformers


class DecoderLayers:
    def __init__(self, decoder: nn.Module) -> None:
        self.decoder = decoder
        lists = {name: child for name, child in decoder.named_children() if isinstance(child, nn.ModuleList)}
        self.name = max(lists, key=lambda name: len(lists[name]), default="")
        self.layers = list(lists[self.name].children()) if lists else []
        self.cross_attention = [
            module for name, module in decoder.named_modules() if name.rpartition(".")[2] in CROSS_ATTENTION
        ]

    def check(self, weakening: Weakening) -> None:
        has_attention = any("attention" in type(module).__name__.lower() for x in self.layers for module in x.modules())
        if not has_attention or any(isinstance(layer, nn.RNNCellBase) for layer in self.layers):
            raise InputError(
                f"{type(self.decoder).__name__} cannot be weakened, since it is not a stack of layers with "
                "attention: give --amateur a checkpoint"
            )
        weakening.check(layers=len(self.layers), cross_attention=bool(self.cross_attention))

    @contextmanager
    def weakened(self, weakening: Weakening) -> Iterator[None]:
        def scale(module: nn.Module, inputs: Any, output: tuple[Any, ...]) -> tuple[Any, ...]:
            return output[0] * weakening.attention_scale, *output[1:]

        with ExitStack() as undo:
            if weakening != FULL_STRENGTH:
                undo.callback(setattr, self.decoder, self.name, getattr(self.decoder, self.name))
                setattr(self.decoder, self.name, nn.ModuleList(self.layers[: weakening.layers]))
                for module in self.cross_attention:
                    undo.callback(module.register_forward_hook(scale).remove)
            yield
