"""Directions, scripts and varieties, matched with those that a model has."""

import pytest

from fairseq_ext import InputError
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
