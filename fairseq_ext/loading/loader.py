"""Turns paths into models. One loader serves the models that share a vocabulary."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_ext.backends.base import Backend
from fairseq_ext.backends.fused.packing import Packer
from fairseq_ext.decoding.contrast import contrastive_inputs
from fairseq_ext.decoding.contrast.base import Context
from fairseq_ext.decoding.model import Model
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require
from fairseq_ext.loading.options import LoadOptions
from fairseq_ext.text.layouts import Direction, Layout, framing_tokens
from fairseq_ext.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

UNNAMED = "the model"  # one that was not read from a path, such as the one in training


class Loader(ABC):
    """Making one checks that its models fit together. Only `read` touches their weights."""

    def __init__(self, members: Sequence[str], options: LoadOptions) -> None:
        """`members` are the paths of those that will translate. In training there are none."""
        self.members, self.options = members, options

    @abstractmethod
    def tokenizer(self, direction: Direction | None) -> Tokenizer: ...

    @abstractmethod
    def layout(self, path: str, direction: Direction | None) -> Layout: ...

    @abstractmethod
    def spell(self, asked: Direction) -> Direction:
        """In the models' own codes. Raises if a member is known not to have learnt the direction."""

    @abstractmethod
    def read(self, path: str, search: SearchOptions | None = None) -> Any:
        """Its torch module, on the CPU and ready to decode. Members get the `search`."""

    @abstractmethod
    def backend(self, module: Any, name: str) -> Backend: ...

    @abstractmethod
    def fingerprint(self, path: str) -> Callable[..., str]: ...

    def files(self) -> list[Path]:
        """What the models read without a flag that names it."""
        return []

    def other_settings(self) -> dict[str, Any]:
        """What decides the output beside the decoder's own options, for a store's manifest."""
        return {"precision": str(self.options.dtype).removeprefix("torch."), "model_overrides": self.options.overrides}

    def language_model(self, path: str, weight: float, like: Any, member: Model) -> Model:
        raise InputError("--lm-path is for fairseq's own models, not hub models")

    def hidden_tokens(self, layout: Layout, direction: Direction) -> set[int]:
        """Those of a translation that are not printed."""
        return framing_tokens(layout, direction)

    def check_search(self, search: SearchOptions) -> None:
        """Raises if these models cannot be searched so."""
        search.check()

    def check_method(self, method: MethodOptions, direction: Direction, seed: int) -> None:
        """Raises if these models cannot be run so."""
        layouts = [self.layout(path, direction) for path in self.members or [UNNAMED]]
        contrastive_inputs(method, Context(direction, layouts, self.tokenizer(direction), seed))
        if method.contrast_when == "flagged":
            require("--contrast-when flagged", "langcodes", "py3langid", "wordfreq", "unicode_rbnf")

    def load(self, path: str, direction: Direction, like: Tensor, search: SearchOptions | None = None) -> Model:
        """On the device and in the precision of `like`."""
        return self.adopt(self.read(path, search).to(like), path, direction)

    def adopt(self, module: Any, path: str, direction: Direction | None) -> Model:
        """A module that is on its device, as a model."""
        module.eval()
        return self._model(path, direction, self.backend(module, path), sum(x.numel() for x in module.parameters()))

    def turned(self, model: Model, direction: Direction) -> Model:
        """The same weights, for another direction. A prompt's examples and a word tokenizer depend on it."""
        return replace(model, layout=self.layout(model.name, direction), tokenizer=self.tokenizer(direction))

    def _model(self, path: str, direction: Direction | None, backend: Backend, parameters: int) -> Model:
        layout, tokenizer = self.layout(path, direction), self.tokenizer(direction)
        return Model(path, backend, layout, tokenizer, self.fingerprint(path), parameters)

    def _packer(self, *, keeps_weights: bool = False) -> Packer:
        options = self.options
        consume = options.owns_weights and not keeps_weights
        return Packer(int8=options.fuses_in_int8, consume=consume, rows=options.most_hypotheses)

    def _note_backend(self, name: str, obstacle: str | None) -> None:
        if obstacle and self.options.int8:
            raise InputError(f"--int8 needs the fused backend, and {name} cannot run on it: {obstacle}")
        logger.info("%s runs on the %s", name, f"general backend: {obstacle}" if obstacle else "fused backend")
