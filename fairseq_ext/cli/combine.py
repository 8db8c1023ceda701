"""fairseq-ext combine: the best of several systems' translations, line by line."""

import argparse
import json
import logging
import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

from tqdm import tqdm

from fairseq_ext.cli.reporting import checked_outputs, report_entry
from fairseq_ext.cli.score import add_similarity_model, numbers, parser_with_inputs
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.corpus import Corpus, read_corpus
from fairseq_ext.judging.choosing import DEFAULT_COEFFICIENTS, Weighting
from fairseq_ext.judging.judge import Judge, load_judge
from fairseq_ext.judging.learning import LEAST_LINES, Learnt
from fairseq_ext.libraries import require
from fairseq_ext.pipelines.combination import combine, learn
from fairseq_ext.text.outputs import atomic_text

logger = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    flags = _parser().parse_args(arguments)
    weighting = _given_weighting(flags)
    _check_validation_flags(flags)
    inputs = [flags.src, *flags.hyp, flags.valid_src, flags.valid_ref, *(flags.valid_hyp or ())]
    checked_outputs(flags.output, flags.report, inputs)
    require("combine", "fastchrf")
    corpus = read_corpus(flags.hyp, flags.src, as_written=True)
    valid = read_corpus(flags.valid_hyp, flags.valid_src, flags.valid_ref) if flags.valid_hyp else None
    with ExitStack() as stack:  # opened first, so that a bad path costs no work
        output = sys.stdout if flags.output == "-" else stack.enter_context(atomic_text(flags.output))
        report = stack.enter_context(atomic_text(flags.report)) if flags.report else None
        judge = load_judge(flags.source_lang, flags.target_lang, flags.similarity_model)
        if valid:
            learnt = learn(valid, judge)
            weighting = learnt.weighting
            print(_described(learnt, valid), file=sys.stderr if flags.output == "-" else sys.stdout, flush=True)
        _write(corpus, judge, weighting, output, report)


def _write(corpus: Corpus, judge: Judge, weighting: Weighting, output: IO[str], report: IO[str] | None) -> None:
    lines, flagged = len(corpus.source.lines), 0
    taken: Counter[int] = Counter()
    chosen = tqdm(combine(corpus, judge, weighting), total=lines, unit=" lines", delay=3, leave=False)
    for number, (text, system, verdict, _) in enumerate(chosen, 1):
        assert verdict
        output.write(f"{text}\n")
        taken[system] += 1
        flagged += bool(verdict.flags)
        if report:
            entry = report_entry(number, verdict.risk, verdict.flags)
            print(json.dumps({**entry, "system": system + 1, "hyp": corpus.systems[system].name}), file=report)
    shares = ", ".join(f"{taken[place]:,} from {system.name}" for place, system in enumerate(corpus.systems))
    logger.info("took %s; %s of %s lines are doubtful", shares, f"{flagged:,}", f"{lines:,}")


def _described(learnt: Learnt, valid: Corpus) -> str:
    weighting, count = learnt.weighting, len(valid.source.lines)
    lines = [f"{chrf:6.2f} chrF1  {each.name}" for each, chrf in zip(valid.systems, learnt.system_chrf, strict=True)]
    lines.append(f"Combining gains {learnt.gain:.2f} ± {learnt.standard_error:.2f} on {count:,} validation lines.")
    if weighting.alone is not None:
        reason = "That is no clear gain" if count >= LEAST_LINES else f"Under {LEAST_LINES} lines show no clear gain"
        lines.append(f"{reason}, so every line is taken from system {weighting.alone + 1}.")
    weights, (risk, similarity, _) = ",".join(f"{each:g}" for each in weighting.systems), weighting.coefficients
    lines.append(f"To reuse: --weights {weights} --risk-weight {risk:g} --similarity-weight {similarity:g}")
    return "\n".join(lines)


def _given_weighting(flags: argparse.Namespace) -> Weighting:
    if len(flags.hyp) < 2:
        raise InputError("combining needs two --hyp or more")
    weights = [1.0] * len(flags.hyp) if flags.weights is None else flags.weights
    if len(weights) != len(flags.hyp):
        raise InputError(f"--weights needs a number for each of the {len(flags.hyp)} --hyp, and has {len(weights)}")
    given = {"risk": flags.risk_weight, "similarity": flags.similarity_weight}
    given = {name: value for name, value in given.items() if value is not None}
    if not all(0 <= value < math.inf for value in (*weights, *given.values())) or not any(weights):
        raise InputError("weights must be numbers from 0 up, and some system's must be above 0")
    return Weighting(tuple(weight / max(weights) for weight in weights), DEFAULT_COEFFICIENTS._replace(**given))


def _check_validation_flags(flags: argparse.Namespace) -> None:
    files = {"--valid-src": flags.valid_src, "--valid-ref": flags.valid_ref, "--valid-hyp": flags.valid_hyp}
    if not any(files.values()):
        return
    if missing := [name for name, value in files.items() if not value]:
        raise InputError(f"learning weights needs {' and '.join(missing)} too")
    if len(flags.valid_hyp) != len(flags.hyp):
        raise InputError(
            f"there are {len(flags.hyp)} --hyp and {len(flags.valid_hyp)} --valid-hyp: give one for each, in that order"
        )
    if any(value is not None for value in (flags.weights, flags.risk_weight, flags.similarity_weight)):
        raise InputError("give weights, or validation files to learn them from, but not both")


def _parser() -> argparse.ArgumentParser:
    summary = "Choose the best of several systems' translations, line by line."
    parser = parser_with_inputs("combine", summary, "two systems' outputs, or more")

    group = parser.add_argument_group("choosing")
    add, (risk, similarity, _) = group.add_argument, DEFAULT_COEFFICIENTS
    add_similarity_model(group)
    add("--weights", metavar="X,Y", type=numbers, help="each system's say in the consensus (default: all equal)")
    add("--risk-weight", metavar="X", type=float, help=f"what a line's risk counts for (default: {risk})")
    add("--similarity-weight", metavar="X", type=float, help=f"what its similarity counts for (default: {similarity})")

    add = parser.add_argument_group("learning the weights").add_argument
    add("--valid-src", metavar="FILE", help="the sources of a validation set")
    add("--valid-ref", metavar="FILE", help="its references")
    add("--valid-hyp", metavar="FILE", action="extend", nargs="+", help="its translations, in the order of --hyp")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", default="-", help="written only when whole; standard output by default")
    add("--report", metavar="FILE", help="write each line's system, flags and risk there, as JSON Lines")
    return parser
