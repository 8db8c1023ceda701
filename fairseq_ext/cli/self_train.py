"""`fairseq-ext self-train`: members label text together, each learns from it, and the best one ships."""

from collections.abc import Sequence
from typing import Any

from fairseq_ext.cli.recipes import run_recipe
from fairseq_ext.pipelines.settings import SelfTrainSettings


def main(arguments: Sequence[str]) -> None:
    run_recipe("self-train", SelfTrainSettings, _build, arguments)


def _build(settings: SelfTrainSettings) -> Any:
    from fairseq_ext.pipelines.self_training import SelfTraining  # slow, so after the checks

    return SelfTraining(settings)
