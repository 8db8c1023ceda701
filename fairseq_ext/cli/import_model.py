"""`fairseq-ext import`: make a hub model usable by fairseq's commands under --task ext_hub."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import gen_parser_from_dataclass

from fairseq_ext.loading.hub.exchange import import_model
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.prompts import PromptOptions


@dataclass
class _PromptFlags(PromptOptions, FairseqDataclass):
    pass


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-ext import", description=__doc__)
    parser.add_argument("model", help="a name on the hub, or a folder with a model or a LoRA adapter")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub; the newest commit by default")
    parser.add_argument("-s", "--source-lang", default="", help="of the prompt's examples")
    parser.add_argument("-t", "--target-lang", default="", help="of the prompt's examples")
    gen_parser_from_dataclass(parser, _PromptFlags())
    flags = parser.parse_args(arguments)
    adjust = partial(PromptOptions.applied, flags, direction=Direction(flags.source_lang, flags.target_lang))
    print(import_model(flags.model, flags.output, revision=flags.revision, adjust=adjust))
