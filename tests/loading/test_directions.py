"""Directions that a model lacks."""

import json
import shutil

import pytest
from commands import generate

from fairseq_ext import InputError, Translator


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


def test_a_bilingual_model_refuses_other_languages(toy):
    with pytest.raises(InputError, match="does not translate de to en, only en to de"):
        Translator(toy.model(), "de", "en")
