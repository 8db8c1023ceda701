"""The arguments that `self-train`, `cycle` and `distill` share."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from omegaconf import OmegaConf

from fairseq_ext.errors import InputError
from fairseq_ext.pipelines.settings import Kind, read_settings

if TYPE_CHECKING:
    from fairseq_ext.pipelines.procedure import Procedure


def run_procedure(
    name: str, kind: type[Kind], build: "Callable[[Kind], Procedure[Kind]]", arguments: Sequence[str]
) -> None:
    if not hasattr(OmegaConf, "missing_keys"):  # as in an environment with fairseq's own pins
        raise InputError(f"{name} needs a newer Hydra, which fairseq runs on too: install hydra-core>=1.2")
    defaults = OmegaConf.to_yaml(OmegaConf.structured(kind))
    parser = argparse.ArgumentParser(
        prog=f"fairseq-ext {name}",
        epilog=f"settings and their defaults (??? is required):\n{defaults}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("settings", nargs="+", help="YAML files, and overrides such as train.lr=1e-3; later ones win")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, as if every round gained")
    flags = parser.parse_intermixed_args(arguments)
    settings = read_settings(kind, flags.settings)
    procedure = build(settings)
    if flags.dry_run:
        print(*procedure.plan(), sep="\n")
        return
    from fairseq_ext.pipelines.report_page import format_text

    try:
        report = procedure.carry_out()
    except KeyboardInterrupt:
        print(f"\nStopped. The work so far is in {settings.folder}: run the same command to go on.", file=sys.stderr)
        raise
    print(format_text(report.as_json(), settings.folder))
