"""`fairseq-ext export`: write a hub checkpoint as a folder that transformers loads."""

import argparse
from collections.abc import Sequence

from fairseq_ext.loading.hub.exchange import export_model


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-ext export", description=__doc__)
    parser.add_argument("checkpoint", help="trained or imported under --task ext_hub")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--adapter", action="store_true", help="write a LoRA adapter for peft, and do not merge it")
    flags = parser.parse_args(arguments)
    export_model(flags.checkpoint, flags.output, adapter=flags.adapter)
