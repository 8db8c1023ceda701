"""How long a loop will take, from a short trial on the hardware that its jobs get."""

import itertools
import json
import logging
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from fairseq_ext.backends.process import multiply_with_onednn
from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.measuring import count_parameters
from fairseq_ext.pipelines.model_flags import HubKind, RunModel
from fairseq_ext.pipelines.presets import PresetKind
from fairseq_ext.pipelines.stages import write_json
from fairseq_ext.pipelines.steps import Steps, TrainingPlan
from fairseq_ext.text.layouts import Direction
from fairseq_ext.translation.options import TranslatorOptions
from fairseq_ext.translator import Translator

logger = logging.getLogger(__name__)

RESULT = "rates.json"
SHORT_SENTENCES, SHORT_UPDATES = 1000, 200  # a round with fewer of both is over before a forecast is worth its trial
TRIAL_SIZES, TRIAL_SECONDS = (2, 16, 64, 256, 1024), 2.0
# A training step's FLOPs for each parameter and token, and the share of a large matmul's throughput that it reaches.
FULL_FLOPS, LORA_FLOPS, SHARE_OF_PEAK = 6, 3.5, 0.4
PROMPTED_TOKENS = 1.6  # that a language model reads for each one that counts towards train.max_tokens
MATRIX = 1024

Lesson = tuple[RunModel, Sequence[RunModel], TrainingPlan]  # a learner, its teachers and what it learns


def log_expected_time(steps: Steps, lessons: Sequence[Lesson], rounds: int) -> None:
    run, settings, training = steps.run, steps.settings, steps.settings.train
    if run.planning:
        return
    work = {(tuple(teachers), each) for _, teachers, plan in lessons for each in settings.to_label(plan.directions)}
    sentences = sum(run.per_round(each.source) or run.text_size(each.source).sentences for _, each in work)
    if sentences < SHORT_SENTENCES and training.updates < SHORT_UPDATES:
        return
    learner, teachers, plan = lessons[0]
    rates = _rates(steps, teachers, settings.to_label(plan.directions)[0], [learner for learner, _, _ in lessons])
    labelling = sentences / rates["sentences_per_second"] * (2 if settings.round_trip_share else 1)
    hub = learner.kind if isinstance(learner.kind, HubKind) else None
    tokens = training.updates * training.max_tokens * (PROMPTED_TOKENS if hub and hub.is_language_model else 1)
    flops = tokens * rates["parameters"] * (LORA_FLOPS if hub and training.lora_rank else FULL_FLOPS)
    learning = flops / (SHARE_OF_PEAK * rates["flops"])
    shown = map(tqdm.format_interval, (labelling, learning, rounds * (labelling + learning)))
    logger.info("a round should take roughly %s to label and %s to train; all rounds, up to %s", *shown)


def _rates(steps: Steps, teachers: Sequence[RunModel], direction: Direction, learners: Sequence[RunModel]) -> dict:
    settings = steps.settings
    labelling = [*steps.translate_command(teachers, direction)[2:], "--no-split"]
    labelling += steps.with_precision(settings.label.flags, teachers, for_translate=True)
    existing = [steps.evaluation_command([model], settings.pair)[2:] for model in learners if model.exists]
    unborn = sum(model.kind.parameters for model in learners if isinstance(model.kind, PresetKind) and not model.exists)
    half = bool({"--bf16", "--fp16"}.intersection(steps.with_precision(settings.train.flags, learners)))
    stage = steps.run.stage("trial", [*labelling, *itertools.chain(*existing), unborn, half])
    lines = list(itertools.islice(texts.monolingual(settings, direction.source), TRIAL_SIZES[-1]))
    stage.add_job([], call=partial(_try, labelling, lines, existing, unborn, half, stage.folder / RESULT))
    steps.run.finish("time a trial", [stage])
    return json.loads((stage.folder / RESULT).read_bytes())


def _try(
    labelling: Sequence[str], lines: Sequence[str], learners: Sequence[Sequence[str]], unborn: int, half: bool, to: Path
) -> None:
    with Translator.from_flags(labelling) as translator:
        device = translator.options.device.device
        for size in TRIAL_SIZES:
            start = time.perf_counter()
            translator.translate(lines[:size])
            seconds = time.perf_counter() - start
            if seconds > TRIAL_SECONDS and size > TRIAL_SIZES[0]:  # the first is for warming up
                break
    rates = {
        "sentences_per_second": len(lines[:size]) / seconds,
        "flops": _matmul_flops(device, torch.bfloat16 if half else torch.float32),
        "parameters": unborn + sum(count_parameters(TranslatorOptions.from_flags(flags)) for flags in learners),
    }
    write_json(to, rates)


def _matmul_flops(device: torch.device, dtype: torch.dtype) -> float:
    if device.type == "cpu":
        multiply_with_onednn()  # as training does
    matrix, times = torch.ones(MATRIX, MATRIX, device=device, dtype=dtype), []
    for _ in range(10):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * MATRIX**3 / min(times)
