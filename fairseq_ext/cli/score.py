"""fairseq-ext score: metrics and hallucination counts for any system's output."""

import argparse
import json
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields

from fairseq_ext.evaluation.corpus import read_corpus
from fairseq_ext.evaluation.hard_subset import write_hard_subset
from fairseq_ext.evaluation.metrics import BLEU_TOKENIZERS, SPBLEU_TOKENIZERS
from fairseq_ext.evaluation.page import format_page
from fairseq_ext.evaluation.scoring import ScoreOptions, score
from fairseq_ext.evaluation.table import format_table
from fairseq_ext.text.outputs import atomic_folder, atomic_text, refuse_overwriting


def main(arguments: Sequence[str]) -> None:
    flags = _parser().parse_args(arguments)
    options = ScoreOptions(**{option.name: getattr(flags, option.name) for option in fields(ScoreOptions)})
    corpus = read_corpus(flags.hyp, flags.src, flags.ref)
    with ExitStack() as outputs:  # opened first, so that a bad path costs no scoring
        # The folder appears last: left by a failed run, it would block the next one.
        if flags.hard_subset:
            folder = outputs.enter_context(atomic_folder(flags.hard_subset))
        if flags.html:
            refuse_overwriting(flags.html, [flags.src, flags.ref, *flags.hyp])
            page = outputs.enter_context(atomic_text(flags.html))
        results = score(corpus, options, progress=True)
        if flags.hard_subset:
            write_hard_subset(folder, corpus, results[0])
        if flags.html:
            page.write(format_page(corpus, results))
    print(json.dumps([result.to_json() for result in results]) if flags.json else format_table(results))


def parser_with_inputs(command: str, summary: str, hyp_help: str, ref_help: str = "") -> argparse.ArgumentParser:
    """With the flags that name a corpus. Without `ref_help`, it has no references."""
    description = f"{summary} Each file is plain text, or the log of fairseq-generate or fairseq-interactive."
    parser = argparse.ArgumentParser(prog=f"fairseq-ext {command}", description=description)
    add = parser.add_argument_group("input").add_argument
    add("--src", metavar="FILE", help="the sources (default: the S- lines of the first --hyp)")
    add("--hyp", metavar="FILE", action="extend", nargs="+", required=True, help=hyp_help)
    if ref_help:
        add("--ref", metavar="FILE", help=ref_help)
    add("-s", "--source-lang", metavar="LANG", default="", help="such as en, eng, en_XX or eng_Latn")
    add("-t", "--target-lang", metavar="LANG", required=True)
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = parser_with_inputs(
        "score",
        "Score translations, and find the doubtful ones.",
        hyp_help="systems; the first is the baseline",
        ref_help="the references (default: the T- lines of the first --hyp, if it has any)",
    )

    group = parser.add_argument_group("metrics")
    add = group.add_argument
    for metric, default in {"chrf": ScoreOptions.chrf_thresholds, "bleu": ScoreOptions.bleu_thresholds}.items():
        add(
            f"--{metric}-thresholds",
            metavar="X,Y",
            type=numbers,
            default=default,
            help=f"count lines under each; the lowest flags a line (default: {','.join(map(str, default)) or None})",
        )
    add("--bleu-tokenizer", choices=BLEU_TOKENIZERS, help="default: sacreBLEU's for the target language")
    add("--spbleu", nargs="?", const="flores101", choices=SPBLEU_TOKENIZERS, help="add spBLEU; downloads a model once")
    add(
        "--comet",
        metavar="FLAGS",
        nargs="?",
        const=[],
        type=shlex.split,
        help="add COMET by running comet-score, with any flags for it: --comet='--gpus 0'",
    )
    add("--resamples", metavar="N", type=int, default=ScoreOptions.resamples, help="for the paired test; 0 skips it")
    add_similarity_model(group)

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--html", metavar="FILE", help="write a page with plots and the flagged lines")
    add("--hard-subset", metavar="DIR", help="write the lines flagged in the first --hyp to this new folder")
    return parser


def add_similarity_model(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--similarity-model",
        metavar="NAME",
        help="a multilingual sentence encoder that finds detached output, such as sentence-transformers/LaBSE",
    )


def numbers(text: str) -> list[float]:
    """Public, since argparse names it in its error."""
    return [float(number) for number in text.split(",") if number]
