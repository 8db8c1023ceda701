"""`fairseq-ext cycle`: a model labels text, and it and a smaller student learn from that."""

from collections.abc import Sequence
from typing import Any

from fairseq_ext.cli.procedures import run_procedure
from fairseq_ext.pipelines.settings import CycleSettings


def main(arguments: Sequence[str]) -> None:
    run_procedure("cycle", CycleSettings, _build, arguments)


def _build(settings: CycleSettings) -> Any:
    from fairseq_ext.pipelines.cycle import Cycle  # slow, so after the checks

    return Cycle(settings)
