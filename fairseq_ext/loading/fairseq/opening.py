"""A loader for fairseq checkpoints from their paths alone, with no command around it."""

from collections.abc import Sequence

from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.fairseq.loader import FairseqLoader, Stages
from fairseq_ext.loading.fairseq.parsing import parse_for_text
from fairseq_ext.loading.fairseq.saved_flags import MBART, MULTILINGUAL, as_words, saved_values
from fairseq_ext.loading.fairseq.stock_tasks import stock_task
from fairseq_ext.loading.fairseq.tagged import MbartLoader, MultilingualLoader
from fairseq_ext.loading.options import FileOptions, LoadOptions
from fairseq_ext.text.layouts import Direction

LOADERS = {"translation": FairseqLoader, MBART: MbartLoader, MULTILINGUAL: MultilingualLoader}


def open_checkpoints(
    checkpoints: Sequence[Checkpoint],
    members: Sequence[str],
    asked: Direction,
    files: FileOptions,
    other_flags: Sequence[str],
    options: LoadOptions,
) -> FairseqLoader:
    """The first checkpoint says how they were trained. A side of `asked` may be empty."""
    folder, values = saved_values(checkpoints[0], files, asked)
    task = values["task"].removeprefix("ext_")
    flags = parse_for_text([str(folder), *as_words(checkpoints[0], {**values, "task": task}), *other_flags])
    stages = Stages(flags if flags.tokenizer else None, flags)
    return LOADERS[task](stock_task(flags), flags, stages, checkpoints, members, options)
