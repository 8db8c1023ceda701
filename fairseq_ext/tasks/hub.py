"""`ext_hub`: models from the Hugging Face hub or a folder, encoder-decoder or decoder-only.

`fairseq_ext.loading.hub` is imported only once this task runs, since it needs transformers.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import torch
from fairseq.data import BaseWrapperDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from fairseq_ext.backends.base import Backend
from fairseq_ext.decoding.decoder import wrong_languages
from fairseq_ext.decoding.search import SpecialTokens
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag
from fairseq_ext.loading.checkpoints import STATE_KEY, Checkpoint
from fairseq_ext.models.hub import HubModel
from fairseq_ext.tasks.base import ExtTask
from fairseq_ext.tasks.bilingual import ExtTranslationConfig
from fairseq_ext.text.directions import check_direction
from fairseq_ext.text.layouts import Direction, Layout, TagLayout, Tokens, read_directions
from fairseq_ext.text.prompts import Prompt, PromptOptions
from fairseq_ext.training.pair_dataset import PairDataset, RealPairs

if TYPE_CHECKING:
    from fairseq_ext.loading.hub.recipe import Recipe

logger = logging.getLogger(__name__)


@dataclass
class ExtHubConfig(PromptOptions, ExtTranslationConfig):
    lang_pairs: Optional[str] = flag(None, "the directions to train on, such as en-de,de-en; -s and -t by default")
    lora_rank: int = flag(0, "train a LoRA adapter of this rank; 0 trains all weights")
    lora_alpha: Optional[float] = flag(None, "the adapter is scaled by ALPHA / RANK; twice the rank by default")
    lora_dropout: float = flag(0.0, "dropout on the adapter's input")
    lora_targets: Optional[str] = flag(None, "the layers to adapt, such as q_proj,v_proj; all linear ones by default")


@register_task("ext_hub", dataclass=ExtHubConfig)
class ExtHubTask(ExtTask, TranslationTask):
    names_directions = True

    @classmethod
    def load_dictionary(cls, filename: str) -> Any:
        from fairseq_ext.loading.hub.dictionary import HubDictionary

        return HubDictionary.load(cls.dictionary_file(filename))

    @classmethod
    def build_dictionary(cls, *args: Any, **kwargs: Any) -> Any:
        raise InputError("a hub model has its own dictionary: give --srcdict and --tgtdict from its imported folder")

    def __init__(self, cfg: Any, source: Any, target: Any) -> None:
        from fairseq_ext.loading.hub.dictionary import HubDictionary

        self.tokenizer, self.is_prompted = source.tokenizer, source.tokenizer.is_causal
        if (
            self.tokenizer.has_two_sides
            and Path(cfg.data, f"dict.{cfg.target_lang}.txt").exists()
            and not target.target
        ):
            raise InputError("this model splits translations in its own way: prepare with --tgtdict dict.target.txt")
        super().__init__(cfg, source, HubDictionary(self.tokenizer.origin, target=True))

    def check_before_loading(self) -> None:
        from fairseq_ext.loading.hub.exchange import recipe_of
        from fairseq_ext.loading.hub.networks import Networks

        self.networks = Networks(self.command.dtype)
        self._fusers: dict[Any, Any] = {}  # by origin
        if self.command.paths:
            if self.cfg.lora_rank:
                raise InputError("--lora-rank is for training: a checkpoint knows its own adapter")
            self.recipe = self._with_prompt_flags(recipe_of(self.command.paths[0]))
        else:
            self.recipe = self._training_recipe()
        self.layout = self._layout(self.recipe, self.pair)
        for direction in (self.pair, *self.taught_directions()):
            self._layout(self.recipe, direction).frame((), direction)
        super().check_before_loading()

    @property
    def pair(self) -> Direction:
        return Direction(self.cfg.source_lang, self.cfg.target_lang)

    def taught_directions(self) -> Sequence[Direction]:
        return read_directions(self.cfg.lang_pairs) if self.cfg.lang_pairs else [self.pair]

    def data_layout(self) -> TagLayout:
        eos = (self.tokenizer.eos,)
        return TagLayout((), eos, eos, self.layout.closing(self.pair))

    def model_layout(self, model: HubModel, checkpoint: Checkpoint | None) -> Layout:
        return model.layouts(self.pair)

    def check_contrast_languages(self) -> None:
        wrong_languages(self.method, self.layout, self.pair)

    def check_checkpoints(self, checkpoints: Sequence[Checkpoint]) -> None:
        from fairseq_ext.loading.hub.exchange import recipe_in

        for checkpoint in checkpoints:
            self._check_tokenizer(recipe_in(checkpoint))
        self._check_tokenizer(self.recipe)

    def check_direction(self, checkpoint: Checkpoint) -> None:
        from fairseq_ext.loading.hub.exchange import recipe_in
        from fairseq_ext.loading.hub.families import taught_directions
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of

        recipe = self._with_prompt_flags(recipe_in(checkpoint))
        is_as_published = not (recipe.lora or recipe.own_weights)
        if is_as_published and (taught := taught_directions(tokenizer_of(recipe.origin), recipe.prompt)):
            check_direction(recipe.origin.name, self.pair, taught)

    def length_ratio(self) -> float:
        return max(super().length_ratio(), self.tokenizer.length_ratio(self.pair))

    def find_checkpoint(self, path: str) -> str:
        from fairseq_ext.loading.hub.exchange import as_checkpoint

        return path if Path(path).is_file() or path.endswith(".pt") else as_checkpoint(path)

    def special_tokens(self) -> SpecialTokens:
        tokenizer = self.tokenizer
        if not tokenizer.is_causal:
            return SpecialTokens(tokenizer.pad, tokenizer.unk)
        ends = tuple(token for token in tokenizer.line_ends if token < len(self.target_dictionary))
        return SpecialTokens(tokenizer.pad, tokenizer.unk, ends, tokenizer.opening_quotes, tokenizer.speech_openers)

    def filler(self) -> int:
        return self.tokenizer.encode("?")[-1] if self.tokenizer.unk is None else self.tokenizer.unk

    def continuation(self) -> Callable[[Tokens], Tokens]:
        return self.layout.as_continuation if self.tokenizer.is_causal else tuple

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        if split != self.cfg.train_subset or not self.cfg.lang_pairs or self.command.paths:
            self.datasets[split] = self._dataset(self.pair, split, *args, **kwargs)
        else:
            parts = [RealPairs(self._dataset(each, split, *args, **kwargs), each) for each in self.taught_directions()]
            self.datasets[split] = PairDataset(self, parts)

    def _dataset(self, direction: Direction, split: str, *args: Any, **kwargs: Any) -> Any:
        own = self.pair
        self.cfg.source_lang, self.cfg.target_lang = direction  # where the stock task looks for it
        try:
            super().load_parallel(split, *args, **kwargs)
        finally:
            self.cfg.source_lang, self.cfg.target_lang = own
        dataset = self.datasets[split]
        if self.tokenizer.is_causal and dataset.tgt is not None:
            dataset.tgt = _Continuations(dataset.tgt, self.layout, self.layout.closing(own))
        return dataset

    def own_state(self) -> dict[str, Any]:
        return {"hub": self.recipe.as_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """fairseq calls this just before it builds the checkpoint's model."""
        self._loading = state_dict.get(STATE_KEY, {}).get("hub")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> HubModel:
        from fairseq_ext.loading.hub.families import length_limits
        from fairseq_ext.loading.hub.recipe import Recipe
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of

        if getattr(cfg, "_name", None) != "ext_hub":
            raise InputError("--task ext_hub needs --arch ext_hub")
        recipe = Recipe.from_state(self._loading) if from_checkpoint else self.recipe
        if from_checkpoint and self.command.paths:
            recipe = self._with_prompt_flags(recipe)
        layouts = functools.cache(functools.partial(self._layout, recipe))
        limits = length_limits(tokenizer_of(recipe.origin))
        return HubModel(self.networks.build(recipe), recipe, layouts, self.pair, self.target_dictionary, limits)

    def backend(self, model: HubModel, name: str) -> Backend:
        from fairseq_ext.backends.fused import from_hub
        from fairseq_ext.backends.hub import HubBackend

        obstacle = from_hub.obstacle(model.network)
        self.note_backend(name, obstacle)
        if obstacle:
            return HubBackend(model.network, model.vocab_size, model.limits)
        # In training the weights change between validations, so nothing packed may be kept.
        origin = model.recipe.origin
        if not (origin in self._fusers and self.command.paths):
            self._fusers[origin] = from_hub.Fuser(self.packer(shared_weights=self._models_on(origin) > 1))
        return self._fusers[origin].fuse(model.network, model.vocab_size, model.limits)

    def _models_on(self, origin: Any) -> int:
        """How many of those that decode use its weights as the hub has them."""
        from fairseq_ext.loading.hub.exchange import recipe_in

        paths = filter(None, [*self.command.paths, self.amateur_path])
        recipes = [recipe_in(self.checkpoints[path]) for path in paths]
        return sum(recipe.origin == origin and not recipe.own_weights for recipe in recipes)

    def check_generation(self, flags: Any) -> None:
        for name in ("print_alignment", "retain_dropout", "lm_path", "replace_unk"):
            if getattr(flags, name, None):
                raise InputError(f"--{name.replace('_', '-')} is for fairseq's own models, not hub models")
        super().check_generation(flags)

    def _layout(self, recipe: "Recipe", direction: Direction) -> Any:
        from fairseq_ext.loading.hub.families import layout_of
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of

        return layout_of(tokenizer_of(recipe.origin), recipe.prompt, direction)

    def _with_prompt_flags(self, recipe: "Recipe") -> "Recipe":
        return replace(recipe, prompt=PromptOptions.applied(self.cfg, recipe.prompt, self.pair))

    def _check_tokenizer(self, recipe: "Recipe") -> None:
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of

        other = tokenizer_of(recipe.origin)
        if other is self.tokenizer:
            return
        if not self.tokenizer.reads_like(other):
            raise InputError(f"the tokenizers of {self.tokenizer.origin.name} and {recipe.origin.name} differ")
        # One size of a family may lack the last control tokens of another, as Gemma 3 1B lacks those for images.
        for words in (self.source_dictionary, self.target_dictionary):
            words.shorten(len(other.symbols(target=words.target)))

    def _training_recipe(self) -> "Recipe":
        """The checkpoint that training starts from decides, and without one the data's own model."""
        from fairseq_ext.loading.hub.exchange import recipe_of
        from fairseq_ext.loading.hub.recipe import Lora, Recipe

        cfg, start = self.cfg, self.command.start
        recipe = recipe_of(start) if start else Recipe(self.tokenizer.origin, Prompt())
        self._check_tokenizer(recipe)
        lora = recipe.lora
        if cfg.lora_rank > 0:
            targets = tuple(cfg.lora_targets.split(",")) if cfg.lora_targets else Lora.targets
            lora = Lora(
                cfg.lora_rank,
                2 * cfg.lora_rank if cfg.lora_alpha is None else cfg.lora_alpha,
                cfg.lora_dropout,
                targets,
            )
            if recipe.own_weights:
                raise InputError(f"{start} was trained in full: export it and import the result to add an adapter")
            if recipe.lora and (recipe.lora.rank, recipe.lora.alpha) != (lora.rank, lora.alpha):
                raise InputError(f"{start} has an adapter of rank {recipe.lora.rank} and alpha {recipe.lora.alpha:g}")
            lora = replace(lora, targets=(recipe.lora or lora).targets)
        elif cfg.lora_rank or cfg.lora_alpha or cfg.lora_dropout or cfg.lora_targets:
            raise InputError("the --lora flags need a --lora-rank of 1 or more")
        return self._with_prompt_flags(replace(recipe, lora=lora, own_weights=lora is None))


class _Continuations(BaseWrapperDataset):
    """References as a language model would write them after its prompt, and end them."""

    def __init__(self, dataset: Any, layout: Any, closing: tuple[int, ...]) -> None:
        super().__init__(dataset)
        self.layout, self.closing = layout, closing

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor(self.layout.as_continuation(tuple(self.dataset[index][:-1].tolist())) + self.closing)
