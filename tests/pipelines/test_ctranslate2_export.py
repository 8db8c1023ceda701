"""`export --format ctranslate2`. Each export is run by the script that it brings."""

import contextlib
import gzip
import io
import runpy
from unittest import mock

import pytest
from commands import ext
from tiny_hub import ENGLISH

from fairseq_ext import InputError, ModelError, Translator

ctranslate2 = pytest.importorskip("ctranslate2")
pytestmark = pytest.mark.slow


def exported(flags, lines, folder):
    printed = ext(f"export {flags} --format ctranslate2 -o {folder}")
    assert printed.endswith((folder / "example.py").read_text())
    with mock.patch("sys.stdin", io.StringIO("\n".join(lines))), contextlib.redirect_stdout(io.StringIO()) as out:
        runpy.run_path(str(folder / "example.py"))
    return out.getvalue().splitlines()


def captions(fixtures):
    return gzip.decompress((fixtures / "data/multi30k/val.en.gz").read_bytes()).decode().splitlines()[:12]


def test_a_bilingual_model_translates_as_here(toy, tmp_path):
    ours = zip(toy.lines("en"), Translator(toy.model(), beam=1, no_fast=True).report(toy.lines("en")), strict=True)
    ended = {line: found.text for line, found in ours if "cut" not in found.flags}  # the length limits differ
    assert len(ended) > 5 and exported(toy.model(), ended, tmp_path / "out") == list(ended.values())


def test_a_model_with_tags_and_subwords_translates_as_here(fixtures, tmp_path):
    model, lines = fixtures / "models/member-a.pt", captions(fixtures)
    expected = Translator(model, "en", "fr", beam=1, no_fast=True).translate(lines)
    assert exported(f"{model} -s en -t fr", lines, tmp_path / "full") == expected
    small = exported(f"{model} -s en -t fr --int8", lines, tmp_path / "small")
    assert sum(ours == theirs for ours, theirs in zip(expected, small, strict=True)) > len(lines) / 2
    assert (tmp_path / "small/model.bin").stat().st_size < (tmp_path / "full/model.bin").stat().st_size / 2


def test_a_hub_model_translates_as_here(fixtures, downloads, tmp_path):
    model, lines = "google-t5/t5-small", captions(fixtures)[:4]
    expected = Translator(model, "en", "de", beam=1, no_fast=True).translate(lines)
    assert exported(f"{model} -s en -t de", lines, tmp_path / "out") == expected


def test_what_cannot_be_converted_is_named(toy, hub, tmp_path):
    for flags, (kind, message) in {
        toy.model("lstm"): (ModelError, "CTranslate2 cannot convert .*'lstm' is not supported"),
        f"{hub('llama')[0]} -s en -t de": (ModelError, "is a language model"),
        f"{toy.model()}:{toy.model()}": (InputError, "has no ensembles"),
        f"{toy.model()} --adapter": (InputError, "--adapter is for --format transformers"),
    }.items():
        with pytest.raises(kind, match=message):
            exported(flags, ENGLISH, tmp_path / "out")
    assert not list(tmp_path.iterdir())
