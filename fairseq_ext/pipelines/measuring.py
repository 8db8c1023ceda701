"""How fast a system translates, and how large it is."""

import itertools
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from fairseq_ext.backends.process import keep_freed_memory
from fairseq_ext.compat.remedies import DUPLICATE_ENCODER_TENSORS
from fairseq_ext.pipelines.model_flags import RunModel
from fairseq_ext.pipelines.stages import Stage, write_json
from fairseq_ext.pipelines.steps import Steps, title_of
from fairseq_ext.text.lines import read_lines
from fairseq_ext.translation.ensemble import checked_loaders
from fairseq_ext.translation.options import TranslatorOptions
from fairseq_ext.translator import Translator

RESULT = "measures.json"
TIMED_LINES, WARM_UP_LINES = 500, 4


def measuring_stage(steps: Steps, system: Sequence[RunModel], source: Path) -> Stage:
    """Its `RESULT` is of translating the first lines of `source`, with the flags that are evaluated."""
    flags = steps.evaluation_command(system, steps.settings.pair)[2:]
    stage = steps.run.stage(f"measure.{title_of(system)}", [*flags, source])
    stage.add_job([], call=partial(_measure, flags, source, stage.folder / RESULT))
    stage.shown = f"# the rate and the size of {title_of(system)}"
    return stage


def _measure(flags: Sequence[str], source: Path, result: Path) -> None:
    lines, threads = list(itertools.islice(read_lines(source), TIMED_LINES)), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with Translator.from_flags([*flags, "--cpu-workers=1"]) as translator:
            keep_freed_memory()
            options = translator.options
            on_cpu = options.device.device.type == "cpu"
            clock = time.process_time if on_cpu else time.perf_counter  # other jobs may share the core
            translator.translate(lines[-WARM_UP_LINES:])
            start = clock()
            translator.translate(lines)
            seconds = clock() - start
    finally:
        torch.set_num_threads(threads)
    measures = {
        "lines_per_second": len(lines) / seconds,
        "device": "one core" if on_cpu else "a GPU",
        "beam": options.search.beam,
        "parameters": count_parameters(options),
    }
    write_json(result, measures)


def count_parameters(options: TranslatorOptions) -> int:
    modules = (loader.read(path) for loader in checked_loaders(options) for path in loader.members)
    duplicates = tuple(DUPLICATE_ENCODER_TENSORS)
    return sum(x.numel() for each in modules for name, x in each.named_parameters() if not name.endswith(duplicates))
