"""Runs fairseq's commands in this process and parses what they print."""

import contextlib
import importlib
import io
import math
import shlex
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from unittest import mock

import torch
from fairseq.logging import progress_bar

from fairseq_ext.cli.main import COMMANDS
from fairseq_ext.compat.remedies import DUPLICATE_ENCODER_TENSORS
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.translation.searcher import Query


@dataclass
class Line:
    text: str
    score: float
    token_scores: list = field(default_factory=list)
    alignment: str = ""


def run(command, flags):
    """The standard output of `fairseq-COMMAND FLAGS`."""
    module = importlib.import_module(f"fairseq_cli.{command}")
    with (
        mock.patch.object(sys, "argv", [f"fairseq-{command}", *shlex.split(flags)]),
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        try:
            module.cli_main()
        finally:
            undo_process_settings()
    return out.getvalue()


def undo_process_settings():
    """A command expects a process of its own. Without this, the toy models would depend on the tests' order."""
    torch.backends.mkldnn.matmul.fp32_precision = "none"
    torch.backends.cuda.enable_flash_sdp(True)
    while progress_bar._tensorboard_writers:  # fairseq keeps them, whatever folder a later run names
        progress_bar._tensorboard_writers.popitem()[1].close()


def ext(flags):
    """The standard output of `fairseq-ext FLAGS`. Errors are raised, not printed."""
    command, *arguments = shlex.split(flags)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as out:
        importlib.import_module(f"fairseq_ext.cli.{COMMANDS[command][0]}").main(arguments)
    out.seek(0)
    return out.read()


def searcher_of(translator):
    """It has the translator's decoder, tokenizer and direction."""
    return translator._for().sentences.searcher


def searched(translator, lines):
    """What the model writes for each whole line, with nothing protected or mended."""
    return [best.text for (best,) in searcher_of(translator).search([Query(line, False) for line in lines])]


def weights(path):
    """A checkpoint's tensors, but for those that fairseq leaves uninitialised or stale."""
    unused = ("_float_tensor", *DUPLICATE_ENCODER_TENSORS)
    return {name: x for name, x in read_checkpoint(str(path))["model"].items() if not name.endswith(unused)}


def parse(output):
    """Each sentence's hypotheses, with scores as natural logarithms."""
    found = defaultdict(list)
    for line in output.split("\n"):
        label, _, rest = line.partition("\t")
        kind, _, number = label.partition("-")
        if kind == "D":
            score, _, text = rest.partition("\t")
            found[int(number)].append(Line(text, float(score) * math.log(2)))
        elif kind == "P":
            found[int(number)][-1].token_scores = [float(score) * math.log(2) for score in rest.split()]
        elif kind == "A":
            found[int(number)][-1].alignment = rest
    return dict(sorted(found.items()))


def generate(flags):
    return parse(run("generate", f"{flags} --num-workers 0"))


def interactive(flags, lines, folder):
    file = folder / "interactive.txt"
    file.write_text("".join(f"{line}\n" for line in lines))
    return parse(run("interactive", f"{flags} --input {file}"))


def best(found):
    return [hypotheses[0].text for hypotheses in found.values()]


def assert_same(ours, expected, tolerance=1e-3):
    assert ours.keys() == expected.keys() and ours
    for number, hypotheses in expected.items():
        assert [line.text for line in ours[number]] == [line.text for line in hypotheses], number
        for line, other in zip(ours[number], hypotheses, strict=True):
            pairs = zip([line.score, *line.token_scores], [other.score, *other.token_scores], strict=True)
            assert all(a == b or abs(a - b) < tolerance for a, b in pairs), (number, line, other)
