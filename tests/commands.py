"""Ways in: the commands, run in this process, and the core."""

import contextlib
import importlib
import io
import math
import shlex
import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace
from unittest import mock

import torch
from fairseq.logging import progress_bar

from fairseq_ext.cli.main import COMMANDS
from fairseq_ext.compat.remedies import DUPLICATE_ENCODER_TENSORS
from fairseq_ext.decoding.batch import Batch
from fairseq_ext.decoding.decoder import build_decoder
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.loading.models import load_models
from fairseq_ext.translation.ensemble import checked_groups
from fairseq_ext.translation.options import TranslatorOptions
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


def best_outputs(translator, lines):
    """Each has the text that the model writes for a whole line, with nothing protected or mended, and its total."""
    return [best for (best,) in searcher_of(translator).search([Query(line, False) for line in lines])]


def searched(translator, lines):
    return [best.text for best in best_outputs(translator, lines)]


def framed(translator, text):
    """The tokens that the first model reads for this text: a source and a start."""
    searcher = searcher_of(translator)
    return searcher.decoder.layout.frame(searcher.tokenizer.encode(text), searcher.direction)


def judge_loops_as(verdict, monkeypatch):
    """Makes the decoder find a loop in every output, or in none."""
    monkeypatch.setattr("fairseq_ext.decoding.decoder.repeats_itself", lambda source, output: verdict)


def open_models(flags):
    """The options that `flags` of `fairseq-ext translate` give, the loader, and the amateur's path."""
    options = TranslatorOptions.from_flags(shlex.split(flags))
    (group,) = checked_groups(options)
    return options, group.loader, group.amateur


class Core:
    """A decoder straight from the core, with no command, task or text pipeline. Its defaults are fairseq's."""

    def __init__(self, flags):
        options, loader, amateur = open_models(flags if "--fast" in flags else f"{flags} --no-fast")
        self.direction, self.batch_size = loader.spell(options.languages), options.text.batch_size
        models = load_models(loader, amateur, self.direction, options.search, options.device.device)
        method = replace(options.method, fit_max_len="--fit-max-len" in flags)
        self.decoder = build_decoder(models, method, options.search, seed=options.text.seed)
        self.decoder.prepare(self.direction)
        self.tokenizer, self.hidden = self.decoder.tokenizer, loader.hidden_tokens(self.decoder.layout, self.direction)
        self.seed = options.text.seed

    def hypotheses(self, lines, targets=None, prefixes=None):
        """For each line, all that the search finds, or its target with the scores."""
        targets, prefixes = (
            texts and [self.tokenizer.encode(text, target=True) for text in texts] for texts in (targets, prefixes)
        )
        whole = Batch(self.direction, list(map(self.tokenizer.encode, lines)), targets, prefixes=prefixes)
        torch.manual_seed(self.seed)
        return [found for batch in whole.split(self.batch_size or len(lines)) for found in self.decoder.run(batch)]

    def decode(self, lines, targets=None, prefixes=None, nbest=None):
        """The same in the form that `generate` gives."""
        return {
            number: [
                Line(self.tokenizer.decode(each.tokens.tolist(), self.hidden), each.score, each.token_scores.tolist())
                for each in found[:nbest]
            ]
            for number, found in enumerate(self.hypotheses(lines, targets, prefixes))
        }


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


def generate_log(flags):
    """Without workers: fairseq-generate leaves them to the garbage collector, which waits 5 seconds for each."""
    return run("generate", f"{flags} --num-workers 0")


def generate(flags):
    return parse(generate_log(flags))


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
