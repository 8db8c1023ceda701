"""`fairseq-ext filter`: copy a store without the translations that the judge flags."""

import argparse
from collections.abc import Sequence

from fairseq_ext.cli.score import add_similarity_model
from fairseq_ext.data.soft_targets import Store
from fairseq_ext.pipelines.filtering import filter_store, listed
from fairseq_ext.translation.ensemble import checked_loader
from fairseq_ext.translation.options import TranslatorOptions

USAGE = "fairseq-ext filter STORE -o FOLDER --path MODEL [--data FOLDER]"


def main(arguments: Sequence[str]) -> None:
    epilog = "The other flags name a model as in fairseq-ext translate. Only its vocabulary is used."
    parser = argparse.ArgumentParser(usage=USAGE, description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("store")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--detached-below", type=float, help="drop those whose mean log-probability is below this too")
    add_similarity_model(parser)
    own, flags = parser.parse_known_args(arguments)
    store = Store(own.store)
    pair = ["-s", store.manifest.source_lang, "-t", store.manifest.target_lang]
    options = TranslatorOptions.from_flags([*flags, "--any-direction", *pair])
    loader = checked_loader(options)
    tokenizer = loader.tokenizer(loader.spell(options.languages))
    dropped = filter_store(store, tokenizer, own.output, own.detached_below, own.similarity_model)
    print(f"dropped {dropped.total():,} of {len(store):,} sentences: {listed(dropped)}")
