"""`--fast`: the pruned search, and where the flag applies."""

import math

import numpy as np
import pytest
import torch
from commands import Core, assert_same, generate, searcher_of
from real_data import CAPTIONS, read
from sacrebleu import corpus_chrf
from tiny_hub import ENGLISH
from toy import ARCHITECTURES

from fairseq_ext import InputError, Translator
from fairseq_ext.backends.fused.quantised import PreviewedOutput
from fairseq_ext.decoding import pruned_search
from fairseq_ext.decoding.batch import Batch
from fairseq_ext.decoding.views import Views
from fairseq_ext.loading.options import DeviceOptions

METHODS = [
    "",
    "--no-early-stop --lenpen 2",
    "--min-len 9 --no-repeat-ngram-size 2",
    "--max-len-a 0.5 --max-len-b 2",
    "--source-contrast 0.5 --language-contrast 0.5 --amateur early-exit:1 --max-len-b 12",
]


def only_best(flags, lines, **columns):
    core = Core(f"{flags} --fast --fp32")
    batch = Batch(core.direction, list(map(core.tokenizer.encode, lines)), only_best=True, **columns)
    return [(best.tokens.tolist(), pytest.approx(best.score, abs=1e-4)) for best, *_ in core.decoder.run(batch)]


@pytest.fixture
def members(toy):
    return f"--path {toy.model(task='m2m')}:{toy.model('projected', 'm2m')} -s en -t de"


@pytest.mark.parametrize("method", METHODS)
def test_without_margins_it_is_the_ordinary_search(toy, members, method, monkeypatch):
    monkeypatch.setattr(pruned_search, "MARGIN", math.inf)
    monkeypatch.setattr(pruned_search, "FINISHED_MARGIN", math.inf)
    lines, core = toy.lines("en"), Core(f"{members} {method}")
    prefixes = ["w5 w6"[: 3 * (number % 3)] for number in range(len(lines))]
    expected = [(best.tokens.tolist(), best.score) for best, *_ in core.hypotheses(lines, prefixes=prefixes)]
    assert only_best(f"{members} {method}", lines, prefixes=list(map(core.tokenizer.encode, prefixes))) == expected


def test_with_no_room_it_is_greedy(toy, members, monkeypatch):
    monkeypatch.setattr(pruned_search, "MARGIN", 0)
    lines, flags = toy.lines("en"), f"{members} --min-len 6 --max-len-b 6"
    greedy = [(best.tokens.tolist(), best.score) for (best,) in Core(f"{flags} --beam 1").hypotheses(lines)]
    assert only_best(flags, lines) == greedy


@pytest.mark.parametrize("method", METHODS[::4])
def test_output_does_not_depend_on_the_batch(toy, members, method):
    flags = f"{toy.flags('m2m')} {members} {method} --fast"
    assert_same(generate(f"{flags} --batch-size 12"), generate(f"{flags} --batch-size 1"), 0.05)


@pytest.mark.parametrize("family", ["llama", "gemma3", "t5"])
def test_no_bit_depends_on_the_padding_or_the_shared_prefix(hub, family):
    flags = f"--path {hub(family)[0]} -s en -t de --max-len-b 8 --fast"
    assert Core(flags).decode(ENGLISH) == Core(f"{flags} --batch-size 1").decode(ENGLISH)


@pytest.mark.parametrize("model", ["pre-norm", "projected", "lstm", "fconv", "t5", "pegasus", "gpt2"])
def test_rows_that_are_reordered_or_repeated_keep_their_source_and_history(toy, hub, model):
    """Pruning can move rows between sentences while their number stays."""
    path, lines = (toy.model(model), toy.lines("en")) if model in ARCHITECTURES else (hub(model)[0], ENGLISH)
    core, order = Core(f"--path {path} -s en -t de"), [2, 0, 0]
    requests = [[(core.tokenizer.encode(line), core.direction)] for line in lines[:3]]
    tokens = np.array([[5], [6], [7]])

    @torch.inference_mode()
    def logits(before, after):
        views = Views(core.decoder.models, [requests[row] for row in before], {})
        views.group(core.decoder.stacker)
        views.step(tokens[before], tokens * 0)
        if after:
            views.keep(torch.tensor(after))
        views.step(tokens, tokens * 0)
        return views.logits().members[0].logits

    torch.testing.assert_close(logits([0, 1, 2], order), logits(order, None), atol=1e-4, rtol=1e-4)


def test_only_live_rows_are_computed_unless_the_whole_beam_is_wanted(toy, monkeypatch):
    rows, step = [], Views.step
    monkeypatch.setattr(pruned_search, "MARGIN", 0.3)  # the toy model is never sure
    monkeypatch.setattr(Views, "step", lambda self, *new: rows.append(new[0].size) or step(self, *new))

    def rows_of(flags):
        rows.clear()
        return generate(f"{toy.flags()} --path {toy.model()} {flags}"), sum(rows)

    (_, pruned), (found, whole) = rows_of("--fast"), rows_of("--fast --nbest 5")
    assert pruned < 0.9 * whole and {*map(len, found.values())} == {5}
    assert {*map(len, Translator(toy.model()).candidates(toy.lines("en"), n=5))} == {5}


@pytest.mark.parametrize(
    ("keywords", "is_int8", "prunes"),
    [({}, True, True), ({"no_fast": True}, False, False), ({"fp32": True}, False, True), ({"beam": 1}, True, False)],
)
def test_it_is_the_default_of_translate(toy, keywords, is_int8, prunes):
    decoder = searcher_of(Translator(toy.model(), **keywords)).decoder
    assert isinstance(decoder.models.members[0].backend.output, PreviewedOutput) == (
        is_int8 and DeviceOptions().suits_int8
    )
    assert decoder.may_prune == prunes


def test_a_model_that_cannot_run_in_8_bits_still_translates(toy):
    assert all(Translator(toy.model("lstm"), fast=True, max_len_b=9).translate(toy.lines("en")))
    with pytest.raises(InputError, match="only one of --fast and --no-fast"):
        Translator(toy.model(), fast=True, no_fast=True)


def test_it_costs_little_on_a_real_model(fixtures):
    sources, references = (read(fixtures, CAPTIONS, language) for language in ("en", "de"))
    exact, fast = (
        corpus_chrf(Translator(fixtures / "models/member-a.pt", "en", "de", no_fast=x).translate(sources), [references])
        for x in (True, False)
    )
    assert fast.score > exact.score - 0.2
