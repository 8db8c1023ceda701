"""`ext_hub`: models from the Hugging Face hub or a folder, encoder-decoder or decoder-only.

`loading.hub` is imported only once this task runs, since it needs transformers.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import torch
from fairseq.data import BaseWrapperDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from fairseq_ext.decoding.model import Model
from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag, flag_name
from fairseq_ext.loading.checkpoints import STATE_KEY, inspect_checkpoint
from fairseq_ext.loading.fairseq.stock_tasks import dictionary_file
from fairseq_ext.loading.models import as_hub_source, find_model
from fairseq_ext.loading.options import LoadOptions
from fairseq_ext.models.hub import HubModel
from fairseq_ext.tasks.bilingual import ExtTranslationConfig
from fairseq_ext.tasks.training import ExtTask
from fairseq_ext.text.layouts import Direction, Layout, TagLayout, read_directions
from fairseq_ext.text.prompts import Prompt, PromptOptions
from fairseq_ext.training.pair_dataset import PairDataset, RealPairs
from fairseq_ext.training.student import Student

if TYPE_CHECKING:
    from fairseq_ext.loading.hub.recipe import Recipe


@dataclass
class ExtHubConfig(PromptOptions, ExtTranslationConfig):
    lang_pairs: Optional[str] = flag(None, "the directions to train on, such as en-de,de-en; -s and -t by default")
    lora_rank: int = flag(0, "train a LoRA adapter of this rank; 0 trains all weights")
    lora_alpha: Optional[float] = flag(None, "the adapter is scaled by ALPHA / RANK; twice the rank by default")
    lora_dropout: float = flag(0.0, "dropout on the adapter's input")
    lora_targets: Optional[str] = flag(None, "the layers to adapt, such as q_proj,v_proj; all linear ones by default")


@register_task("ext_hub", dataclass=ExtHubConfig)
class ExtHubTask(ExtTask, TranslationTask):
    @classmethod
    def load_dictionary(cls, filename: str) -> Any:
        from fairseq_ext.loading.hub.dictionary import HubDictionary

        return HubDictionary.load(dictionary_file(filename))

    @classmethod
    def build_dictionary(cls, *args: Any, **kwargs: Any) -> Any:
        raise InputError("a hub model has its own dictionary: give --srcdict and --tgtdict from its imported folder")

    def __init__(self, cfg: Any, source: Any, target: Any) -> None:
        from fairseq_ext.loading.hub.dictionary import HubDictionary

        self.hub_tokenizer = source.tokenizer
        has_target_file = Path(cfg.data, f"dict.{cfg.target_lang}.txt").exists()
        if self.hub_tokenizer.has_two_sides and has_target_file and not target.target:
            raise InputError("this model splits translations in its own way: prepare with --tgtdict dict.target.txt")
        super().__init__(cfg, source, HubDictionary(self.hub_tokenizer.origin, target=True))

    def _open_loader(self, stock_config: Any, options: LoadOptions) -> Any:
        from fairseq_ext.loading.hub.loader import HubLoader

        command = self.command
        if command.paths and self.cfg.lora_rank:
            raise InputError("--lora-rank is for training: a checkpoint knows its own adapter")
        found: list[Any] = [(path, inspect_checkpoint(path)) for path in command.paths]
        found += [(path, find_model(path)) for path in filter(None, [*command.teachers, self.method.amateur_path()])]
        loader = HubLoader(
            [(path, as_hub_source(each)) for path, each in found],
            command.paths,
            options,
            adjust=self._with_prompt_flags if command.paths else replace,  # in training they are the student's
            student=None if command.paths else self._training_recipe(),
            tokenizer=self.hub_tokenizer,
        )
        for dictionary, symbols in zip((self.src_dict, self.tgt_dict), loader.symbols.values(), strict=True):
            dictionary.shorten(len(symbols))
        for direction in (self.pair, *self._taught_directions()):
            loader.layout_for(loader.recipe, direction).frame((), direction)
        return loader

    @property
    def pair(self) -> Direction:
        return Direction(self.cfg.source_lang, self.cfg.target_lang)

    @functools.cached_property
    def _layout(self) -> Layout:
        return self.loader.layout_for(self.loader.recipe, self.pair)

    def _taught_directions(self) -> Sequence[Direction]:
        return read_directions(self.cfg.lang_pairs) if self.cfg.lang_pairs else [self.pair]

    def data_layout(self) -> TagLayout:
        eos = (self.hub_tokenizer.eos,)
        return TagLayout((), eos, eos, self._layout.closing(self.pair))

    def student(self) -> Student:
        own = {"directions": self._taught_directions(), "as_continuation": self._layout.as_continuation}
        return super().student()._replace(is_told_directions=True, **own)  # type: ignore[arg-type]

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        if split != self.cfg.train_subset or not self.cfg.lang_pairs or self.command.paths:
            self.datasets[split] = self._dataset(self.pair, split, *args, **kwargs)
        else:
            parts = [RealPairs(self._dataset(each, split, *args, **kwargs), each) for each in self._taught_directions()]
            self.datasets[split] = PairDataset(self.student(), parts)

    def _dataset(self, direction: Direction, split: str, *args: Any, **kwargs: Any) -> Any:
        own = self.pair
        self.cfg.source_lang, self.cfg.target_lang = direction  # where the stock task looks for it
        try:
            super().load_parallel(split, *args, **kwargs)
        finally:
            self.cfg.source_lang, self.cfg.target_lang = own
        dataset = self.datasets[split]
        if self.hub_tokenizer.is_causal and dataset.tgt is not None:
            dataset.tgt = _Continuations(dataset.tgt, self._layout, self._layout.closing(own))
        return dataset

    def own_state(self) -> dict[str, Any]:
        return {"hub": self.loader.recipe.as_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """fairseq calls this just before it builds the checkpoint's model."""
        self._loading = state_dict.get(STATE_KEY, {}).get("hub")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> HubModel:
        from fairseq_ext.loading.hub.families import length_limits
        from fairseq_ext.loading.hub.recipe import Recipe
        from fairseq_ext.loading.hub.tokenizer import tokenizer_of

        if getattr(cfg, "_name", None) != "ext_hub":
            raise InputError("--task ext_hub needs --arch ext_hub")
        recipe = Recipe.from_state(self._loading) if from_checkpoint else self.loader.recipe
        if from_checkpoint and self.command.paths:
            recipe = replace(recipe, prompt=self._with_prompt_flags(recipe.prompt))
        network, layouts = self.loader.networks.build(recipe), functools.partial(self.loader.layout_for, recipe)
        limits = length_limits(tokenizer_of(recipe.origin))
        return HubModel(network, recipe, layouts, self.pair, self.target_dictionary, limits)

    def _adopt(self, module: Any, path: str) -> Model:
        """A program may pass other models than `--path` names, so each keeps its own prompt."""
        return replace(super()._adopt(module, path), layout=self.loader.layout_for(module.recipe, self.pair))

    def _check_generation(self, flags: Any) -> None:
        for name in ("print_alignment", "replace_unk"):
            if getattr(flags, name, None):
                raise InputError(f"{flag_name(name)} is for fairseq's own models, not hub models")
        super()._check_generation(flags)

    def _with_prompt_flags(self, prompt: Prompt) -> Prompt:
        return PromptOptions.applied(self.cfg, prompt, self.pair)

    def _training_recipe(self) -> "Recipe":
        """The checkpoint that training starts from decides, and without one the data's own model."""
        from fairseq_ext.loading.hub.recipe import Lora, Recipe
        from fairseq_ext.loading.hub.source import recipe_of

        cfg, start = self.cfg, self.command.start
        recipe = recipe_of(start) if start else Recipe(self.hub_tokenizer.origin)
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
        return replace(recipe, prompt=self._with_prompt_flags(recipe.prompt), lora=lora, own_weights=lora is None)


class _Continuations(BaseWrapperDataset):
    """References as a language model would write them after its prompt, and end them."""

    def __init__(self, dataset: Any, layout: Any, closing: tuple[int, ...]) -> None:
        super().__init__(dataset)
        self.layout, self.closing = layout, closing

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor(self.layout.as_continuation(tuple(self.dataset[index][:-1].tolist())) + self.closing)
