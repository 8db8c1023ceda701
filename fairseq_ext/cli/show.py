"""`fairseq-ext show`: how a store of soft targets was made, or one of its sentences."""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from fairseq_ext.data.soft_targets import Store
from fairseq_ext.errors import InputError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-ext show", description=__doc__)
    parser.add_argument("store")
    parser.add_argument("sentence", type=int, nargs="?", help="its number, from 0, as on fairseq's S- lines")
    parser.add_argument("--top", type=int, default=5, help="how many of the teacher's tokens to list")
    flags = parser.parse_args(arguments)
    store = Store(flags.store, allow_unfinished=True)
    if flags.sentence is None:
        store.verify()
        summary = {"whole": len(store) == store.manifest.sentences, "stored": len(store)}
        print(
            json.dumps(
                {**summary, "target_tokens": int(store.target_lengths.sum()), **asdict(store.manifest)}, indent=1
            )
        )
        return
    if flags.sentence not in store:
        raise InputError(f"the store {flags.store} has no sentence {flags.sentence}")
    sentence, (source_words, words) = store[flags.sentence], store.symbols()
    print("source:", *(source_words[token] for token in sentence.source))
    for token, tokens, log_probs in zip(sentence.target, sentence.top_tokens, sentence.top_log_probs, strict=True):
        top = [f"{words[t]} {math.exp(p):.3f}" for t, p in zip(tokens, log_probs, strict=True) if p > -math.inf]
        print(f"{words[token]:<18}", "  ".join(top[: flags.top]))
