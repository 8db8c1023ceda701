"""Each family of hub models against transformers."""

import copy
import logging
import re
import shutil

import pytest
import torch
from commands import Core, searched, searcher_of
from tiny_hub import CAUSAL, ENGLISH, GENERAL, SEQ2SEQ
from tiny_hub_reference import EXAMPLES, reference_input, reference_probabilities

from fairseq_ext import Translator
from fairseq_ext.backends.fused import backend, from_hub

PATHS = [
    (family, path)
    for family in SEQ2SEQ + CAUSAL
    for path in (["default"] if family in GENERAL else ["default", "static", "general"])
]


def search(path, tmp_path, family, flags=""):
    """The vocabulary's size, and every hypothesis that is found."""
    if family in CAUSAL:
        (tmp_path / "examples.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in EXAMPLES))
        flags += f" --prompt-examples {tmp_path}/examples.tsv"
    core = Core(f"--path {path} -s en -t de --max-len-b 12 --beam 3 {flags}")
    # The second batch reuses the first one's prefix.
    return core.tokenizer.vocab_size, core.hypotheses(ENGLISH[:1]) + core.hypotheses(ENGLISH[1:])


@pytest.mark.parametrize(("family", "path"), PATHS)
def test_scores_equal_transformers(hub, family, path, tmp_path, monkeypatch, caplog):
    if path == "static":
        monkeypatch.setattr(backend, "needs_static_shapes", lambda device: True)
        monkeypatch.setattr("fairseq_ext.backends.cuda_graph.total_memory", lambda device: 0)  # so no graph fits
    if path == "general":
        monkeypatch.setattr(from_hub, "obstacle", lambda network: "of this test")
    folder, model, tokenizer = hub(family)
    theta = 0 if family in ("marian", "pegasus", "fsmt") else 0.3
    with caplog.at_level(logging.INFO):
        words, results = search(folder, tmp_path, family, f"--language-contrast {theta} --contrast-langs fr")
    assert f"the {'general' if family in GENERAL or path == 'general' else 'fused'} backend" in caplog.text
    for line, hypotheses in zip(ENGLISH, results, strict=True):
        true, wrong = (reference_input(family, tokenizer, line, target) for target in ("de", "fr"))
        lead = 0 if family in CAUSAL else len(true[1]) - 1
        for hypothesis in hypotheses:
            tokens = hypothesis.tokens.tolist()[lead:]
            p, q = (reference_probabilities(model, *each, tokens, words) for each in (true, wrong))
            s = (p - theta * q)[range(len(tokens)), tokens]
            free = 12 - lead  # the end at the limit is forced
            assert torch.tensor(hypothesis.token_scores[lead:][:free]).exp().tolist() == pytest.approx(
                s[:free].tolist(), rel=1e-3, abs=1e-6
            )


@pytest.mark.parametrize("family", ["m2m100", "marian", "t5-gated", "llama", "gpt2"])
def test_greedy_text_equals_transformers(hub, family):
    folder, model, tokenizer = hub(family)
    translator = Translator(folder, "en", "de", beam=1, max_len_b=8 + (family == "m2m100"), min_len=0, no_fast=True)
    special = searcher_of(translator).tokenizer.special
    for line, ours in zip(ENGLISH, searched(translator, ENGLISH), strict=True):
        source, start = reference_input(family, tokenizer, line, examples=[])
        inputs = {"input_ids": start} if source is None else {"input_ids": source, "decoder_input_ids": start}
        tokens = model.generate(
            **{name: torch.tensor([value]) for name, value in inputs.items()},
            max_new_tokens=8,
            eos_token_id=[tokenizer.eos_token_id, *special.other_ends],
            begin_suppress_tokens=list(special.quotes) or None,
            suppress_tokens=[
                special.pad,
                *range(searcher_of(translator).tokenizer.vocab_size, model.config.vocab_size),
            ],
        )[0, len(start) :]
        side = {"use_source_tokenizer": False} if family == "marian" else {}
        expected = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False, **side)
        expected = re.sub("__[a-z]+__", "", expected)  # this tokenizer does not count its tags as special
        assert ours.replace("<unk>", "").split() == expected.strip().split("\n")[0].split()


def test_the_patient_search_equals_transformers_default(hub):
    folder, model, tokenizer = hub("marian", 2)
    with torch.no_grad():  # so that hypotheses end at many lengths
        model = copy.deepcopy(model)
        model.final_logits_bias[0, tokenizer.eos_token_id] += 2.5
    folder = shutil.copytree(folder, folder.with_name("ending"))
    model.save_pretrained(folder)
    common = f"--path {folder} -s en -t de --beam 4 --max-len-b 100 --min-len 0"
    cores = Core(common), Core(f"{common} --no-early-stop")
    early, patient = ([[each.score for each in found] for found in core.hypotheses(ENGLISH)] for core in cores)
    for line, ours in zip(ENGLISH, patient, strict=True):
        flags = {"num_beams": 4, "num_return_sequences": 4, "return_dict_in_generate": True, "output_scores": True}
        theirs = model.generate(
            **tokenizer(line, return_tensors="pt"),
            **flags,
            max_new_tokens=100,
            suppress_tokens=[tokenizer.pad_token_id],
        )
        assert ours == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-3)
    assert early != patient


@pytest.mark.parametrize(
    ("family", "amateur"),
    [("t5", "attention-scale:0.3"), ("m2m100", "decoder-only"), ("t5", "early-exit:1"), ("qwen3", "early-exit:1")],
)
def test_both_backends_weaken_alike(hub, family, amateur, tmp_path, monkeypatch):
    _, fused = search(hub(family)[0], tmp_path, family, f"--amateur {amateur} --amateur-weight 0.5")
    monkeypatch.setattr(from_hub, "obstacle", lambda network: "of this test")
    _, general = search(hub(family)[0], tmp_path, family, f"--amateur {amateur} --amateur-weight 0.5")
    assert [found[0].score for found in fused] == pytest.approx([found[0].score for found in general], abs=1e-3)


@pytest.mark.parametrize("families", [("m2m100", "small100"), ("small100", "m2m100"), ("llama", "gpt2")])
def test_members_with_one_vocabulary_and_different_inputs(hub, families, tmp_path):
    words, results = search(":".join(str(hub(family)[0]) for family in families), tmp_path, families[0])
    for line, (hypothesis, *_) in zip(ENGLISH, results, strict=True):
        lead = families[0] == "m2m100"
        tokens = hypothesis.tokens.tolist()[lead:]
        p = sum(
            reference_probabilities(hub(name)[1], *reference_input(name, hub(name)[2], line), tokens, words)
            for name in families
        )
        assert hypothesis.token_scores[lead:] == pytest.approx((p / 2)[range(len(tokens)), tokens].log(), abs=1e-3)
