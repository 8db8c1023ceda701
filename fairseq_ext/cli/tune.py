"""`fairseq-ext tune`: find the decoding flags that suit some models, on a validation set."""

import argparse
import json
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.corpus import Text, aligned
from fairseq_ext.text.lines import read_lines

if TYPE_CHECKING:
    from fairseq_ext.pipelines.tuning import Outcome, Trial

USAGE = "fairseq-ext tune --path MODEL[:MODEL...] -s LANG -t LANG --src FILE --ref FILE [--amateur MODEL] [FLAGS]"


def main(arguments: Sequence[str]) -> None:
    epilog = "The other flags are those of fairseq-ext translate. --amateur adds a checkpoint to try."
    parser = argparse.ArgumentParser(usage=USAGE, description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--src", required=True, help="validation sentences")
    parser.add_argument("--ref", required=True, help="their translations")
    parser.add_argument("--budget", type=float, default=300, metavar="SECONDS", help="for the search; 300 by default")
    parser.add_argument("--json", action="store_true", help="print the outcome and every trial as JSON")
    own, flags = parser.parse_known_args(arguments)
    if not 0 < own.budget < float("inf"):
        raise InputError(f"--budget must be above 0, not {own.budget:g}")
    source, reference = (Text(path, list(read_lines(path))) for path in (own.src, own.ref))
    count = len(aligned(source, [], reference).source.lines)

    from fairseq_ext.backends.process import keep_freed_memory  # slow, so after the checks
    from fairseq_ext.pipelines.tuning import Tuner
    from fairseq_ext.translator import Translator

    translator = Translator.from_flags(flags)
    keep_freed_memory()
    for name in ("source_contrast", "language_contrast", "amateur_weight", "amateur_beta", "save_soft_targets"):
        if getattr(translator.method, name):
            raise InputError(f"--{name.replace('_', '-')} has no place in tune, which searches the weights itself")
    outcome = Tuner(translator, source.lines[:count], reference.lines[:count], own.budget).run()
    print(json.dumps(_as_json(outcome), indent=1) if own.json else _as_text(outcome))


def _trial(trial: "Trial") -> dict[str, Any]:
    return {
        "flags": shlex.join(trial.method.as_flags()),
        "chrf": trial.chrf,
        "lines": len(trial.lines),
        "off_target": int(trial.flagged("off-target", "copied").sum()),
        "oscillating": int(trial.flagged("oscillating").sum()),
        "seconds": trial.seconds,
    }


def _as_json(outcome: "Outcome") -> dict[str, Any]:
    return {
        **_trial(outcome.best),
        "gain": outcome.best.chrf - outcome.plain.chrf,
        "p_value": outcome.p_value,
        "finished": not outcome.untried,
        "trials": list(map(_trial, outcome.trials)),
        "untried": outcome.untried,
    }


def _as_text(outcome: "Outcome") -> str:
    plain, best = outcome.plain, outcome.best
    lines = [f"Tried {len(outcome.trials)} settings on up to {len(plain.lines):,} lines."]
    if outcome.untried:
        lines.append(f"The time ran out, so these were not tried to the end: {'; '.join(outcome.untried)}.")
    if best is plain and outcome.untried:
        return "\n".join(
            [*lines, f"No setting so far clearly beats plain decoding's chrF2 of {plain.chrf:.2f}: raise --budget."]
        )
    if best is plain:
        return "\n".join(
            [*lines, f"Plain decoding is best of these, with chrF2 {plain.chrf:.2f}: none beat it clearly."]
        )
    before, after = _trial(plain), _trial(best)
    lines.append(
        f"chrF2 {plain.chrf:.2f} -> {best.chrf:.2f}, a gain of {best.chrf - plain.chrf:.2f} over plain decoding "
        f"(p = {outcome.p_value:.3f}). Off-target {before['off_target']} -> {after['off_target']}, "
        f"oscillating {before['oscillating']} -> {after['oscillating']}. Use:"
    )
    return "\n".join([*lines, after["flags"]])
