"""`ext_translation_multi_simple_epoch`: M2M-100-style models, with the language tag on either side."""

from collections.abc import Sequence
from typing import Any

from fairseq.tasks import register_task
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from fairseq_ext.errors import InputError
from fairseq_ext.loading.fairseq.stock_tasks import check_multilingual_flags
from fairseq_ext.loading.fairseq.tagged import DATA_SOURCE_TAGS, MultilingualLoader
from fairseq_ext.tasks.multilingual_config import ExtMultilingualConfig, stock_arguments
from fairseq_ext.tasks.training import ExtTask
from fairseq_ext.text.layouts import Direction


@register_task("ext_translation_multi_simple_epoch", dataclass=ExtMultilingualConfig)
class ExtMultilingualTask(ExtTask, TranslationMultiSimpleEpochTask):
    loader_class = MultilingualLoader

    @classmethod
    def stock_config(cls, cfg: Any) -> Any:
        args = stock_arguments(cfg)
        check_multilingual_flags(args)
        return args

    def stock_record(self) -> Any:
        args = stock_arguments(self.cfg)
        args.add_data_source_prefix_tags = DATA_SOURCE_TAGS[0] in self.target_dictionary
        args.task = args._name = "translation_multi_simple_epoch"
        return args

    def direction(self) -> Direction | None:
        if self.training and self.command.paths:
            raise InputError("give --source-lang and --target-lang")
        return None if self.training else super().direction()

    def _checked_directions(self) -> Sequence[Direction]:
        """In training, only what the tags tell is known of a sentence's direction."""
        layout = self.data_layout()
        framed = (layout.frame((), Direction(*pair.split("-"))) for pair in self.lang_pairs)
        return super()._checked_directions() or list(map(layout.direction_of, framed))

    def load_parallel(self, split: str, *args: Any, **kwargs: Any) -> None:
        if not self.has_sharded_data(split):
            self.datasets.pop(split, None)  # the stock task fails on a split that it has loaded already
        super().load_parallel(split, *args, **kwargs)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Any:
        dataset = super().build_dataset_for_inference(src_tokens, src_lengths)
        getattr(dataset, "dataset", dataset).constraints = constraints  # the stock task refuses them
        return dataset
