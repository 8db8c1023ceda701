"""`fairseq-ext distill`: any teacher labels text, and a small, fast student learns from that."""

from collections.abc import Sequence
from typing import Any

from fairseq_ext.cli.procedures import run_procedure
from fairseq_ext.pipelines.settings import DistillSettings


def main(arguments: Sequence[str]) -> None:
    run_procedure("distill", DistillSettings, _build, arguments)


def _build(settings: DistillSettings) -> Any:
    from fairseq_ext.pipelines.distillation import Distillation  # slow, so after the checks

    return Distillation(settings)
