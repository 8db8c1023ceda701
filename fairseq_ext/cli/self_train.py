"""`fairseq-ext self-train`: members label text together, each learns from it, and the best one ships."""

from collections.abc import Sequence
from typing import Any

from fairseq_ext.cli.procedures import run_procedure
from fairseq_ext.pipelines.settings import SelfTrainSettings


def main(arguments: Sequence[str]) -> None:
    run_procedure("self-train", SelfTrainSettings, _build, arguments)


def _build(settings: SelfTrainSettings) -> Any:
    from fairseq_ext.pipelines.self_training import SelfTraining  # slow, so after the checks

    return SelfTraining(settings)
