"""Loads hub models, without fairseq."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants

from fairseq_ext.backends.base import Backend
from fairseq_ext.backends.fused import from_hub
from fairseq_ext.backends.fused.backend import CausalBackend, FusedBackend
from fairseq_ext.backends.fused.saving import SavedBackend
from fairseq_ext.backends.hub import HubBackend
from fairseq_ext.decoding.model import Model
from fairseq_ext.decoding.options import SearchOptions
from fairseq_ext.errors import InputError, VocabularyError
from fairseq_ext.flags import flag_name
from fairseq_ext.loading.hub.families import layout_of, length_limits, taught_directions
from fairseq_ext.loading.hub.lines import LineTokenizer
from fairseq_ext.loading.hub.networks import Network, Networks
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Recipe
from fairseq_ext.loading.hub.source import HubSource
from fairseq_ext.loading.hub.tokenizer import HubTokenizer, tokenizer_of
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.options import LoadOptions
from fairseq_ext.text.directions import check_direction
from fairseq_ext.text.layouts import Direction, Layout
from fairseq_ext.text.prompts import Prompt

LARGEST_SAVED = 2_000_000_000  # parameters; each takes a byte on disk, and an embedding four more


class HubLoader(Loader):
    def __init__(
        self,
        sources: Sequence[tuple[str, HubSource]],
        members: Sequence[str],
        options: LoadOptions,
        *,
        adjust: Callable[[Prompt], Prompt] = replace,
        student: Recipe | None = None,
        tokenizer: HubTokenizer | None = None,
    ) -> None:
        """`sources` has each model that will be read, by its path, and `adjust` applies the prompt flags to them.

        In training, `student` is the model that has no path, and `tokenizer` that of the data.
        """
        if options.follows_saved_bf16 and all(tokenizer_of(x.recipe.origin).is_saved_in_bf16 for _, x in sources):
            options = replace(options, dtype=torch.bfloat16)
        super().__init__(members, options)
        self.sources = dict(sources)
        self._sharing = Counter(x.recipe.origin for _, x in sources if not x.recipe.own_weights)
        self.recipes = {path: replace(x.recipe, prompt=adjust(x.recipe.prompt)) for path, x in self.sources.items()}
        self.recipe = student or self.recipes[members[0]]
        self.hub_tokenizer = tokenizer or tokenizer_of(self.recipe.origin)
        self.symbols = _shared_symbols(self.hub_tokenizer, [self.recipe, *self.recipes.values()])
        self.networks = Networks(options.dtype)
        self.layout_for = functools.cache(_layout)
        self._tokenizers = functools.cache(functools.partial(LineTokenizer, self.hub_tokenizer, self.symbols))
        self._fusers: dict[Origin, from_hub.Fuser] = {}

    def tokenizer(self, direction: Direction | None) -> LineTokenizer:
        return self._tokenizers(direction)

    def layout(self, path: str, direction: Direction | None) -> Layout:
        return self.layout_for(self.recipes.get(path, self.recipe), direction)

    def spell(self, asked: Direction) -> Direction:
        if not all(asked):
            raise InputError("give --source-lang and --target-lang")
        for path in self.members:
            self.layout(path, asked).frame((), asked)
            recipe = self.recipes[path]
            is_as_published = not (recipe.lora or recipe.own_weights or self.options.any_direction)
            if is_as_published and (taught := taught_directions(tokenizer_of(recipe.origin), recipe.prompt)):
                check_direction(recipe.origin.name, asked, taught)
        return asked

    def check_search(self, search: SearchOptions) -> None:
        for name in ("retain_dropout", "lm_path"):
            if getattr(search, name):
                raise InputError(f"{flag_name(name)} is for fairseq's own models, not hub models")
        super().check_search(search)

    def read(self, path: str, search: SearchOptions | None = None) -> torch.nn.Module:
        recipe = self.recipes[path]
        module = Network(self.networks.build(recipe), recipe)
        recipe.restore(module, self.sources[path].tensors())
        return module.eval()

    def load(self, path: str, direction: Direction, like: torch.Tensor, search: SearchOptions | None = None) -> Model:
        saved = self._saved_backend(self.recipes[path])
        if saved and (found := saved.load()):
            self._note_backend(path, None)
            return self._model(path, direction, *found)
        model = super().load(path, direction, like, search)
        if saved and isinstance(model.backend, FusedBackend | CausalBackend) and model.parameters <= LARGEST_SAVED:
            saved.save(model.backend, model.parameters)
        return model

    def _saved_backend(self, recipe: Recipe) -> SavedBackend | None:
        """Only for a model as the hub has it, whose commit says all about it."""
        origin, is_changed = recipe.origin, recipe.lora or recipe.own_weights
        if not self.options.fuses_in_int8 or is_changed or os.path.isabs(origin.name) or self._sharing[origin] > 1:
            return None
        key = origin, len(self.symbols["target"]), transformers.__version__
        return SavedBackend(Path(constants.HF_ASSETS_CACHE, "fairseq-ext", origin.name), key)

    def backend(self, module: Any, name: str) -> Backend:
        origin, network = module.recipe.origin, module.network
        sizes = len(self.symbols["target"]), length_limits(tokenizer_of(origin))
        obstacle = from_hub.obstacle(network)
        self._note_backend(name, obstacle)
        if obstacle:
            return HubBackend(network, *sizes)
        # In training the weights change between validations, so nothing packed may be kept.
        if not (origin in self._fusers and self.members):
            self._fusers[origin] = from_hub.Fuser(self._packer(keeps_weights=self._may_be_read_unfused(origin)))
        return self._fusers[origin].fuse(network, *sizes)

    def _may_be_read_unfused(self, origin: Origin) -> bool:
        """By another model on this base, whose adapter sends it to the general backend."""
        adapters = (recipe.lora for recipe in self.recipes.values() if recipe.origin == origin and recipe.lora)
        return self._sharing[origin] > 1 and not all(from_hub.adapts_only_blocks(each.targets) for each in adapters)

    def fingerprint(self, path: str) -> Callable[..., str]:
        return lambda **keywords: self.sources[path].fingerprint(**keywords)


def _layout(recipe: Recipe, direction: Direction) -> Layout:
    return layout_of(tokenizer_of(recipe.origin), recipe.prompt, direction)


def _shared_symbols(tokenizer: HubTokenizer, recipes: Sequence[Recipe]) -> dict[str, list[str]]:
    """One size of a family may lack the last control tokens of another, as Gemma 3 1B lacks those for images."""
    symbols = {side: tokenizer.symbols(target=side == "target") for side in ("source", "target")}
    for other in {tokenizer_of(recipe.origin) for recipe in recipes} - {tokenizer}:
        if not tokenizer.reads_like(other):
            raise VocabularyError(f"the tokenizers of {tokenizer.origin.name} and {other.origin.name} differ")
        for side, own in symbols.items():
            del own[len(other.symbols(target=side == "target")) :]
    return symbols
