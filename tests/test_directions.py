"""Directions, scripts and varieties that a model lacks."""

import json
import shutil

import pytest
from commands import generate

from fairseq_ext import InputError, Translator
from fairseq_ext.text.directions import check_direction
from fairseq_ext.text.languages import language_name, match_language
from fairseq_ext.text.layouts import Direction


@pytest.mark.parametrize(
    ("asked", "taught", "allowed"),
    [
        ("en-de", "eng-deu", True),
        ("en-fr", "eng-deu", False),
        ("de-en", "eng-deu", False),
        ("fr-de", "en-de", False),
        ("zh_TW-en", "zho-eng", True),
        ("en-zh_TW", "eng-zho", False),
        ("en-de", "src-tgt", True),
        ("tgt-src", "src-tgt", False),
        ("src-tgt", "en-de", True),
        ("nl-en", "gmw-eng", True),
        ("fr-en", "ROMANCE-en", True),
        ("fr-de", "mul-eng", False),
    ],
)
def test_bilingual_models(asked, taught, allowed):
    arguments = "the model", Direction(*asked.split("-")), [Direction(*taught.split("-"))]
    if allowed:
        assert check_direction(*arguments) is None
    else:
        with pytest.raises(InputError, match=taught.split("-")[1]):
            check_direction(*arguments)


@pytest.mark.parametrize("pair", ["de-en", "en-fr"])
def test_generate_refuses_another_pair(toy, pair):
    flags = f"{toy.flags(pair=pair)} --path {toy.model()} --max-len-b 3"
    with pytest.raises(InputError, match=f"does not translate {pair.replace('-', ' to ')}, only en to de"):
        generate(flags)
    assert len(generate(f"{flags} --any-direction")) == 12


@pytest.mark.parametrize(("family", "pair"), [("marian", "de-en"), ("marian", "fr-de"), ("marian-multi", "fr-de")])
def test_marian_with_three_letter_codes(hub, family, pair, tmp_path):
    folder = shutil.copytree(hub(family)[0], tmp_path / "model")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings.update(source_lang="eng", target_lang="deu" if family == "marian" else "mul")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert Translator(folder, "en", "de").languages == ("en", "de")
    with pytest.raises(InputError, match="only eng to"):
        Translator(folder, *pair.split("-"))


def test_only_the_original_t5_is_held_to_its_tasks(hub, tmp_path):
    for name in ("original", "tuned"):
        config = json.loads((hub("t5")[0] / "config.json").read_text())
        config["task_specific_params"] = {"translation_en_to_de": {}}
        if name == "original":
            del config["transformers_version"]
        (shutil.copytree(hub("t5")[0], tmp_path / name) / "config.json").write_text(json.dumps(config))
    assert Translator(tmp_path / "tuned", "en", "es").languages == ("en", "es")
    with pytest.raises(InputError, match="does not translate en to es, only en to de"):
        Translator(tmp_path / "original", "en", "es")


@pytest.mark.parametrize(
    ("code", "known", "expected", "warns"),
    [
        ("pt_BR", ["por", "pob"], "pob", False),
        ("pt", ["por", "pob"], "por", False),
        ("pt-BR", ["pt", "pt_br", "pt_PT"], "pt_br", False),
        ("zh_TW", ["cmn_Hans", "cmn_Hant", "yue"], "cmn_Hant", False),
        ("zh_TW", ["zh_CN", "zh_tw"], "zh_tw", False),
        ("de_DE", ["de"], "de", False),
        ("pt_BR", ["pt_XX"], "pt_XX", True),
        ("de_CH", ["deu_Latn"], "deu_Latn", True),
    ],
)
def test_a_variety_is_found_or_named(code, known, expected, warns, caplog):
    assert match_language(code, known, written=True) == expected
    assert (f"has no {code} of its own" in caplog.text) == warns


@pytest.mark.parametrize(("code", "known"), [("zh_TW", "zh_CN"), ("zh_Hant", "zh"), ("sr_Latn", "srp_Cyrl")])
def test_a_missing_script_is_refused_as_a_target_and_named_as_a_source(code, known, caplog):
    with pytest.raises(InputError, match=f"cannot be asked for {code}.* it has {known}"):
        match_language(code, [known], written=True)
    assert match_language(code, [known]) == known and f"has no {code} of its own" in caplog.text


def test_a_prompt_names_the_variety():
    names = map(language_name, ["pt_PT", "pt_BR", "zh_TW", "de_DE", "en_XX"])
    assert list(names) == ["Portuguese (Portugal)", "Portuguese (Brazil)", "Chinese (Traditional)", "German", "English"]
