"""The recipes run as written, on a few lines and for a few updates."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT
from real_data import read
from tiny_hub import ENGLISH, GERMAN

EXAMPLES = ROOT / "examples"


@pytest.fixture
def recipe(tmp_path):
    def run(name, *arguments, **settings):
        environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **settings}
        command = [EXAMPLES / name, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    return run


def test_prepare_train_decode_and_distil(fixtures, recipe, tmp_path):
    corpus = tmp_path / "multi 30k"
    corpus.mkdir()
    for split, lines in (("train", 100), ("val", 3), ("test_2016_flickr", 12)):
        for language in ("en", "de", "fr", "cs"):
            text = read(fixtures, f"multi30k/{split}", language, slice(lines))
            (corpus / f"{split}.{language}").write_text("\n".join(text) + "\n")
    short = ["--max-update", "1", "--max-tokens", "300", "--num-workers", "0"]
    recipe("prepare_multi30k.sh", corpus, WORDS="500")
    recipe("train_members.sh", *short)
    scores = dict(map(str.split, recipe("decode.sh", "--max-len-b", "4").splitlines()))
    assert len(scores) == 9 and all(0 <= float(score) < 100 for score in scores.values())
    assert (tmp_path / "outputs" / "joint.txt").read_text().count("\n") == 12
    output = recipe("distill.sh", *short, STUDENTS="bucket", MEMBERS="checkpoints/amateur/checkpoint_best.pt")
    assert re.search(r"^bucket test [\d.]+$", output, re.MULTILINE)


def test_distil_a_hub_model(hub, recipe, tmp_path):
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines) + "\n")
    models = {"TEACHER": str(hub("t5")[0]), "STUDENT": str(hub("t5-gated")[0])}
    output = recipe("distill_hub.sh", "text.en", "text", "--max-update", "1", **models)
    assert re.findall(r"^(\w+) [\d.]+$", output, re.MULTILINE) == ["teacher", "student", "hard", "soft"]


def test_multiway_table(toy, recipe):
    table = recipe("multiway.sh", toy.folder / "test", "en,de", "--path", toy.model(task="m2m"), "--max-len-b", "9")
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert [row[0] for row in rows] == ["| en-de"] * 6 + ["| de-en"] * 6
    assert all(len(row) == 6 for row in rows) and float(rows[0][2]) > 10


@pytest.mark.parametrize("name", ["self_train.sh", "cycle.sh"])
def test_the_loops(toy, hub, recipe, tmp_path, name):
    """As dry runs, which check all input and flags. Other tests run such stages."""
    (tmp_path / "text").mkdir()
    for split in ("train", "valid", "test"):
        for language, own in (("en", "en"), ("de", "de"), ("fr", "fr"), ("cs", "fr")):
            (tmp_path / f"text/{split}.{language}").write_text("\n".join(toy.lines(own, split)) + "\n")
    own = [f"model={hub('llama')[0]}"] if name == "cycle.sh" else []
    script = recipe(name, *own, "--dry-run", DATA=str(tmp_path), PAIRS="100")
    assert script.count("\nfairseq-train ") == (3 if own else 2 + 2 * 3)
