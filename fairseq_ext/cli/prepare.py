"""`fairseq-ext prepare`: turn raw parallel and monolingual text into a fairseq data folder."""

import argparse
from collections.abc import Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.pipelines.preparation import RawData, Vocabulary, prepare
from fairseq_ext.text.layouts import read_directions


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-ext prepare", description=__doc__)
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("-s", "--source-lang")
    parser.add_argument("-t", "--target-lang")
    parser.add_argument("--lang-pairs", help="several pairs in place of -s and -t, such as en-de,en-fr")
    for split in ("train", "valid", "test"):
        parser.add_argument(f"--{split}", f"--{split}pref", metavar="PREFIX", help="parallel text in PREFIX.LANG")
    parser.add_argument("--mono", metavar="PREFIX", help="monolingual text in PREFIX.LANG, for the split mono")
    parser.add_argument("--vocab-size", type=int, help="of the SentencePiece model to train; 8000 by default")
    parser.add_argument("--sentencepiece-model", help="use this model, and train none")
    parser.add_argument("--dict", help="use this dictionary with it: that of the checkpoint to run")
    parser.add_argument("--hub-model", help="use this hub model's tokenizer: a name, a folder or an imported model")
    flags = parser.parse_args(arguments)

    if bool(flags.lang_pairs) == bool(flags.source_lang and flags.target_lang):
        raise InputError("give -s and -t, or --lang-pairs")
    pairs = read_directions(flags.lang_pairs or f"{flags.source_lang}-{flags.target_lang}")
    parallel = {split: getattr(flags, split) for split in ("train", "valid", "test") if getattr(flags, split)}
    prepare(
        RawData(pairs, parallel, flags.mono),
        Vocabulary(flags.vocab_size, flags.sentencepiece_model, flags.dict, flags.hub_model),
        flags.output,
    )
