"""Checkpoints, hub dictionaries and runs that earlier releases wrote still open. test_store.py has the store."""

import shutil
from pathlib import Path

import pytest
import torch
from commands import ext, interactive
from hub_cache import go_offline, put_in_cache
from places import FORMATS
from runs import perform, report_of

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.loading.hub.dictionary import HubDictionary

CHECKPOINT, HUB = (FORMATS / name for name in ("checkpoint-1", "hub-1"))


@pytest.fixture(scope="module")
def cached_base(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        go_offline(monkeypatch, tmp_path_factory.mktemp("cache"))
        put_in_cache(HUB / "base", "made-up/tiny-t5")
        yield


def test_a_checkpoint_of_format_1_translates():
    assert Translator(CHECKPOINT / "model.pt").translate(["a", "b", "a b", "b a"]) == ["x", "y", "x y", "y x"]


def test_a_checkpoint_of_format_1_knows_its_dictionary(tmp_path):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "model")
    words = folder / "dict.de.txt"
    words.write_text("".join(reversed(words.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match="the target dictionaries differ"):
        Translator(folder / "model.pt")


@pytest.mark.parametrize(
    ("file", "text", "score"),
    [
        ("imported/model.pt", "eeeeee", -1.8014),
        ("lora.pt", "Regen::", -1.6789),
        ("../checkpoint-2.pt", "eililililil", -2.2252),
    ],
)
def test_hub_checkpoints_decode_as_they_did(cached_base, file, text, score, tmp_path):
    flags = f"{HUB}/imported --user-dir fairseq_ext --task ext_hub -s en -t de --beam 1 --max-len-b 6"
    (line,) = interactive(f"{flags} --path {HUB / file}", ["Rain"], tmp_path)[0]
    assert (line.text, line.score) == (text, pytest.approx(score, abs=1e-3))


def test_an_adapter_of_format_1_exports(cached_base, tmp_path):
    ext(f"export {HUB}/lora.pt --adapter -o {tmp_path}")
    assert '"made-up/tiny-t5"' in (tmp_path / "adapter_config.json").read_text()


def test_newer_formats_are_refused_by_name(tmp_path):
    state = read_checkpoint(str(CHECKPOINT / "model.pt"))
    state["task_state"]["fairseq_ext"]["version"] = 99
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"model\.pt was written by a newer fairseq-ext"):
        Translator(tmp_path / "model.pt")
    (tmp_path / "dict.txt").write_text((HUB / "imported/dict.txt").read_text().replace('sion": 1,', 'sion": 99,'))
    with pytest.raises(InputError, match=r"dict\.txt was written by a newer fairseq-ext"):
        HubDictionary.load(str(tmp_path / "dict.txt"))


def test_a_run_that_learnt_from_whole_lines_is_left_alone_unless_told(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CHECKPOINT.parent, tmp_path / "formats", symlinks=True) / "run-1")
    Path("long.en").write_text("a b! b a!\na b\n")
    stored = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"did not split lines into sentences.*split=false"):
        perform("cycle cycle.yaml mono=long")
    assert stored == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "label.en-de.model-r0" in perform("cycle cycle.yaml mono=long split=false label.filter=false")[1]


def test_a_run_of_format_1_opens_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CHECKPOINT.parent, tmp_path / "formats", symlinks=True) / "run-1")
    stored = {path: path.read_bytes() for path in Path("run/stages").rglob("*") if path.is_file()}
    assert Translator("run/best/model.pt").translate("b a") == "y x"
    _, ran = perform("cycle cycle.yaml rounds=2 patience=null")
    assert "label.en-de.model-r0" not in ran
    assert report_of(Path("run"))["curves"] == {"en-de": {"model": [100, 100, 100]}}
    assert stored == {path: path.read_bytes() for path in stored}
    Path("run/run.json").write_text('{"version": 99, "command": "cycle"}')
    with pytest.raises(InputError, match="run was written by a newer fairseq-ext"):
        perform("cycle cycle.yaml")
