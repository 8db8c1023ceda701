"""`fairseq-ext export`: write a model as a folder that transformers or CTranslate2 loads."""

import argparse
from collections.abc import Sequence

from fairseq_ext.errors import InputError


def main(arguments: Sequence[str]) -> None:
    epilog = "For ctranslate2, -s, -t, --data and the like load the model as in fairseq-ext translate."
    parser = argparse.ArgumentParser(prog="fairseq-ext export", description=__doc__, epilog=epilog)
    parser.add_argument("model", help="for transformers, a hub checkpoint; for ctranslate2, any translator")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--format", choices=("transformers", "ctranslate2"), default="transformers", help="the library")
    parser.add_argument("--adapter", action="store_true", help="write a LoRA adapter for peft, and do not merge it")
    parser.add_argument("--int8", action="store_true", help="for ctranslate2: store the weights in 8 bits")
    own, flags = parser.parse_known_args(arguments)
    if own.format == "transformers":
        if flags or own.int8:
            raise InputError(f"--format transformers does not take {' '.join(flags) or '--int8'}")
        from fairseq_ext.loading.hub.exchange import export_model  # each format needs its own library

        export_model(own.model, own.output, adapter=own.adapter)
        return
    if own.adapter:
        raise InputError("--adapter is for --format transformers: CTranslate2 needs the merged model")
    from fairseq_ext.pipelines.ctranslate2_export import SCRIPT, export_ctranslate2

    script = export_ctranslate2(own.model, flags, own.output, int8=own.int8)
    print(f"# {own.output}/{SCRIPT} translates its standard input:\n{script}", end="")
