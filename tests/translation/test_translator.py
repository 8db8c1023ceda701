"""The Python interface: candidates, scores, other directions, closing and keywords."""

import multiprocessing
import random
import typing

import pytest
import torch
from commands import generate
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import InputError, Translator
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.soft_targets import Store
from fairseq_ext.translation.keywords import Keywords
from fairseq_ext.translation.options import KEYWORDS
from fairseq_ext.translation.pairs import paired


@pytest.mark.parametrize("task", ["bilingual", "m2m"])
def test_candidates_and_scores_are_those_of_stock_fairseq(toy, task):
    flags = f"{toy.flags(task, stock=True)} --path {toy.model(task=task)} --batch-size 1"
    translator = Translator(toy.model(task=task), "en", "de", early_stop=True, max_len_b=200, no_fast=True)
    found = translator.candidates(toy.lines("en"), n=3)
    for candidates, expected in zip(found, generate(f"{flags} --nbest 3").values(), strict=True):
        assert [each.text for each in candidates] == [line.text for line in expected]
        assert [each.score for each in candidates] == pytest.approx([line.score for line in expected], abs=1e-4)
    references = [line.score for (line,) in generate(f"{flags} --score-reference").values()]
    assert translator.score(toy.lines("en"), toy.lines("de")) == pytest.approx(references, abs=1e-4)


def test_a_hub_model_scores_as_transformers_does(hub):
    folder, model, tokenizer = hub("t5")
    with torch.no_grad():
        expected = [
            -float(model(**tokenizer(f"translate English to German: {a}", text_target=b, return_tensors="pt")).loss)
            for a, b in zip(ENGLISH, GERMAN, strict=True)
        ]
    assert Translator(folder, "en", "de", no_split=True, no_fast=True).score(ENGLISH, GERMAN) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("n", [1, 3, 8])
def test_candidates_of_a_document(toy, n):
    translator = Translator(toy.model(), beam=3)
    texts = ["# w1 w2\n\n- w3 w1\tw2 {name}", "", "https://example.org"]
    document, blank, link = translator.candidates(texts, n)
    assert len({each.text for each in document}) == n
    assert all(each.text.startswith("# ") and each.text.endswith("{name}") for each in document)
    assert n > 3 or document[0].text == translator.translate(texts[0])
    scores = translator.score([texts[0]] * n, [each.text for each in document])
    assert [each.score for each in document] == pytest.approx(scores, abs=1e-5)
    assert [(each.text, each.score, each.flags) for each in (*blank, *link)] == [("", 0, ()), (texts[2], 0, ())]


def test_a_pair_that_is_too_long_for_the_model_is_scored_in_parts(toy):
    assert -20 < Translator(toy.model()).score("w1 w2 " * 900, "w51 w52 " * 900) < 0


@pytest.mark.parametrize("seed", range(20))
def test_pairing_loses_no_text(seed):
    rng = random.Random(seed)
    sides = [[" ".join(rng.choices("abc", k=rng.randint(1, 30))) for _ in range(rng.randint(0, 6))] for _ in "st"]
    pairs = list(paired(*sides, lambda *texts: max(map(len, texts)) <= 50))
    for place, side in enumerate(sides):
        assert " ".join(pair[place] for pair in pairs).split() == " ".join(side).split()
        assert all(len(pair[place]) <= 50 for pair in pairs)


def test_one_loaded_model_translates_every_pair(toy):
    path = toy.model(task="m2m")
    translator = Translator(path, "en", "de", language_contrast=0.2)
    for source, target in (("en", "fr"), ("de", "en"), ("en", "de")):
        own, lines = Translator(path, source, target, language_contrast=0.2), toy.lines(source)
        assert translator.translate(lines, source_lang=source, target_lang=target) == own.translate(lines)
        assert translator.score(lines, lines, source_lang=source, target_lang=target) == own.score(lines, lines)
    with pytest.raises(InputError, match="unknown language 'es'"):
        translator.translate("w1", target_lang="es")
    with pytest.raises(InputError, match="does not translate en to fr"):
        Translator(toy.model()).translate("w1", target_lang="fr")


def test_a_prompts_examples_are_turned_round_with_the_direction(hub, tmp_path):
    (tmp_path / "examples").write_text(f"{ENGLISH[0]}\t{GERMAN[0]}\n")
    (tmp_path / "turned").write_text(f"{GERMAN[0]}\t{ENGLISH[0]}\n")
    first, second = (
        Translator(hub("llama")[0], *pair, prompt_examples=tmp_path / name)
        for name, pair in (("examples", ("en", "de")), ("turned", ("de", "en")))
    )
    assert first.score(GERMAN, ENGLISH, source_lang="de", target_lang="en") == second.score(GERMAN, ENGLISH)


def test_closing_ends_the_workers(toy):
    before = set(multiprocessing.active_children())
    with Translator(toy.model(task="m2m"), "en", "de", cpu_workers=2, max_len_b=3) as translator:
        for target in ("de", "fr"):
            translator.translate(["w1"] * 200, target_lang=target)
            assert len(set(multiprocessing.active_children()) - before) == 2
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(InputError, match="has been closed"):
        translator.translate("w1")
    translator.close()


def test_a_store_is_whole_only_if_the_block_ends_well(toy, tmp_path):
    with pytest.raises(KeyError), Translator(toy.model(), save_soft_targets=tmp_path) as translator:
        translator.translate("w1")
        raise KeyError
    with pytest.raises(InputError, match="unfinished"):
        Store(tmp_path)
    with Translator(toy.model(), save_soft_targets=tmp_path) as translator:
        translator.translate(["w1", "w2"])
    assert len(Store(tmp_path)) == 2


def test_every_flag_is_a_typed_keyword():
    assert set(typing.get_type_hints(Keywords)) == KEYWORDS


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"beam": 2.5}, "--beam needs a whole number"),
        ({"beam": True}, "--beam needs a whole number"),
        ({"beam": 0}, "--beam must be at least 1"),
        ({"int8": "yes"}, "--int8 needs True or False"),
        ({"source_contrast": 2}, "between 0 and 1"),
        ({"sauce_contrast": 0.5}, "unrecognized arguments: --sauce-contrast"),
        ({"sampling_topk": 5}, "need --sampling"),
        ({"score_reference": True}, "needs references"),
    ],
)
def test_keywords_are_checked_as_flags_are(toy, hub, keywords, message):
    for path in (toy.model(), hub("t5")[0]):
        with pytest.raises(InputError, match=message):
            Translator(path, "en", "de", **keywords)


def test_with_method_equals_loading_again_and_is_checked(toy):
    translator, lines = Translator(toy.model()), toy.lines("en")
    method = {"source_contrast": 0.9, "amateur": "early-exit:1"}
    expected = Translator(toy.model(), **method).translate(lines)
    assert translator.with_method(**method).translate(lines) == expected != translator.translate(lines)
    assert translator.with_method(MethodOptions(**method)).translate(lines) == expected
    for arguments, keywords, message in (
        ([MethodOptions(source_contrast=5)], {}, "between 0 and 1"),
        ([MethodOptions(int8=True)], {}, "fixed when the models are loaded"),
        (["flagged"], {}, "takes keywords"),
        ([], {"beam": 1}, "cannot set beam"),
        ([], {"amateur": toy.model("small")}, "is not loaded"),
        ([], {"ensemble_weights": [1, 2]}, "2 weights for 1 members"),
        ([], {"language_contrast": 0.5}, "needs a multilingual model"),
    ):
        with pytest.raises(InputError, match=message):
            translator.with_method(*arguments, **keywords)
