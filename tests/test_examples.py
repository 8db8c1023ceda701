"""The recipes run as written, on a few lines and for a few updates."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
from commands import ext, generate, weights
from marks import slow
from places import ROOT
from real_data import TASK, paths, read
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext.soft_targets import Store

EXAMPLES = ROOT / "examples"
MODELS = ["member-a", "member-b", "member-c", "amateur"]


@pytest.fixture
def recipe(tmp_path):
    def run(name, *arguments, **settings):
        environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **settings}
        command = [EXAMPLES / name, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    return run


def lines_of(file):
    return file.read_text("utf-8").split("\n")[:-1]


def report_of(file):
    return [json.loads(line) for line in lines_of(file)]


def assert_printed(text, file, references, metric=sacrebleu.corpus_chrf):
    """`text` is the score of the file, to as many places as it has."""
    lines, places = lines_of(file), len(text.partition(".")[2])
    assert len(lines) == len(references) and places
    assert text == f"{metric(lines, [references]).score:.{places}f}", file.name


def copy_multi30k(fixtures, folder, **sizes):
    folder.mkdir()
    for split, lines in sizes.items():
        for language in ("en", "de", "fr", "cs"):
            text = read(fixtures, f"multi30k/{split}", language, slice(lines))
            (folder / f"{split}.{language}").write_text("\n".join(text) + "\n")
    return folder


def test_prepare_train_and_distil(fixtures, recipe, tmp_path):
    corpus = copy_multi30k(fixtures, tmp_path / "multi 30k", train=100, val=3, test_2016_flickr=12)
    short = ["--max-update", "1", "--max-tokens", "300", "--num-workers", "0"]
    recipe("prepare_multi30k.sh", corpus, WORDS="500")
    recipe("train_members.sh", *short)
    data, trained = tmp_path / "data-bin/multi30k", [f"{tmp_path}/checkpoints/{x}/checkpoint_best.pt" for x in MODELS]
    assert len({float(weights(path)["encoder.embed_tokens.weight"][5, 0]) for path in trained}) == 4
    models = f"--path {':'.join(trained[:3])} --amateur {trained[3]}"
    assert len(generate(f"{data} --user-dir fairseq_ext --task ext_{TASK} -s de -t fr {models} --max-len-b 4")) == 12

    output = recipe("distill.sh", *short, STUDENTS="bucket", MEMBERS=trained[3])
    scores = dict(re.findall(r"^bucket (\w+) ([\d.]+)$", output, re.MULTILINE))
    assert list(scores) == ["valid", "test"] and len(Store(tmp_path / "outputs/store")) == 100
    for split, name in (("valid", "val"), ("test", "test_2016_flickr")):
        assert_printed(scores[split], tmp_path / f"outputs/student-bucket.{split}.txt", lines_of(corpus / f"{name}.de"))


def test_real_members_reach_real_scores(fixtures, recipe, tmp_path):
    text, data = copy_multi30k(fixtures, tmp_path / "text", test_2016_flickr=30, val=20), tmp_path / "data"
    pieces = f"--sentencepiece-model {fixtures}/models/spm.model"
    ext(f"prepare --lang-pairs en-de,en-fr,en-cs,de-fr --test {text}/test_2016_flickr {pieces} -o {data}")
    for file in list(text.iterdir()):
        file.rename(file.with_stem("valid" if file.stem == "val" else "test"))
    text = text.rename(data / "text")
    for name in MODELS:
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
        (tmp_path / "checkpoints" / name / "checkpoint_best.pt").symlink_to(paths(fixtures, name))

    table, _, tuned = recipe("decode.sh", "--max-len-b", "50", DATA=str(data), BUDGET="10").partition("\n\n")
    printed = dict(map(str.split, table.splitlines()))
    german = ["plain", "ensemble", "weighted-ensemble", "amateur", "own-amateur"]
    mended = ["language-contrast", "joint", "repaired", "combined"]
    assert list(printed) == [*german, "zero-shot", *mended]
    for name, score in printed.items():
        references = lines_of(text / ("test.de" if name in german else "test.fr"))
        assert_printed(score, tmp_path / f"outputs/{name}.txt", references)
    scores = {name: float(score) for name, score in printed.items()}
    assert min(scores[name] for name in german) > 50
    assert min(scores[name] for name in mended) > scores["zero-shot"] + 5
    # No method's flags are lost on the way.
    assert len({(tmp_path / f"outputs/{name}.txt").read_text() for name in printed}) == len(printed)
    assert sum(entry["repaired"] for entry in report_of(tmp_path / "outputs/repaired.jsonl")) > 20
    assert re.search("--contrast-when flagged|--language-contrast", tuned)


@pytest.mark.usefixtures("downloads")
def test_demo(recipe, tmp_path):
    output, work = recipe("demo.sh", "work", COLUMNS="80"), tmp_path / "work"
    document, sample = lines_of(work / "document.de"), lines_of(work / "sample.de")
    files, scores = ["lines", "sentences", "small", "small", "base", "together"], {}
    for name, printed in zip(files, re.findall(r" (\d+\.\d) +(\d+\.\d)$", output, re.MULTILINE), strict=True):
        lines = lines_of(work / f"{name}.de")
        parts = ((lines[: len(document)], document), (lines[len(document) :], sample))
        assert printed == tuple(f"{sacrebleu.corpus_chrf(ours, [theirs]).score:.1f}" for ours, theirs in parts)
        scores[name] = [float(score) for score in printed]
    assert scores["small"][0] > scores["sentences"][0] > scores["lines"][0] > 45
    assert min(scores["base"] + scores["together"]) > 60
    assert len({(work / f"{name}.de").read_text("utf-8") for name in scores}) == 5

    ours = lines_of(work / "small.de")[: len(document)]
    assert [bool(line) for line in ours] == [bool(line) for line in document]
    for span in ("(https://example.org/ferry?lang=en)", "`FERRY_2034`", "<b>", "</b>", "{email}"):
        assert span in "\n".join(ours)
    report = report_of(work / "report.jsonl")
    assert output.count("^ REPAIRED") == sum(entry["repaired"] for entry in report) > 0
    assert len(re.findall(r"\^ .*DOUBTFUL", output)) == sum(bool(entry["flags"]) for entry in report)
    assert all(len(line) <= 80 for line in output.splitlines() if " | " in line)
    assert float(re.search(r"chrF2 on the 24 sentences: (.*)", output)[1]) > 55


@pytest.mark.slow
def test_distil_a_hub_model(hub, recipe, tmp_path):
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines) + "\n")
    models = {"TEACHER": str(hub("t5")[0]), "STUDENT": str(hub("t5-gated")[0])}
    output = recipe("distill_hub.sh", "text.en", "text", "--max-update", "1", **models)
    scores, work = dict(re.findall(r"^(\w+) ([\d.]+)$", output, re.MULTILINE)), tmp_path / "outputs/hub"
    assert list(scores) == ["teacher", "student", "hard", "soft"]
    for name, score in scores.items():
        assert_printed(score, work / f"{name}.txt", GERMAN)
    labelling = f"translate --path {models['TEACHER']} -s en -t de -i {tmp_path}/text.en"
    assert lines_of(work / "labels.de") == ext(f"{labelling} --save-soft-targets {tmp_path}/store").splitlines()
    assert lines_of(work / "teacher.txt") == ext(labelling).splitlines() != lines_of(work / "student.txt")
    assert len(report_of(work / "labels.jsonl")) == len(ENGLISH)
    hard, soft = (weights(tmp_path / f"checkpoints/flan-{name}/checkpoint_last.pt") for name in ("hard", "soft"))
    assert all(".lora_" in name for name in hard) and any(not hard[name].equal(soft[name]) for name in hard)


@pytest.mark.slow
def test_multiway_table(toy, recipe, tmp_path):
    table = recipe("multiway.sh", toy.folder / "test", "en,de", "--path", toy.model(task="m2m"), "--max-len-b", "9")
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    assert [row[0] for row in rows] == ["en-de"] * 4 + ["de-en"] * 4
    for pair, method, chrf, bleu, _, _, doubtful in rows:
        file, references = tmp_path / f"outputs/multiway/{pair}.{method}.txt", toy.lines(pair[-2:])
        assert_printed(chrf, file, references)
        assert_printed(bleu, file, references, sacrebleu.corpus_bleu)
        assert int(doubtful) == sum(bool(entry["flags"]) for entry in report_of(file.with_suffix(".jsonl")))
    assert float(rows[0][2]) > 10


@pytest.mark.parametrize(
    ("name", "models", "trainings"),
    [
        slow("self_train.sh", [], 2 + 2 * 3),
        ("cycle.sh", ["model", "student"], 2 * 3),
        slow("self_train_unsupervised.sh", ["build.start"], 1 + 1),
    ],
)
def test_the_loops(toy, hub, recipe, tmp_path, name, models, trainings):
    """As dry runs, which check all input and flags. Other tests run such stages."""
    (tmp_path / "text").mkdir()
    for split in ("train", "valid", "test"):
        for language, own in (("en", "en"), ("de", "de"), ("fr", "fr"), ("cs", "fr")):
            (tmp_path / f"text/{split}.{language}").write_text("\n".join(toy.lines(own, split)) + "\n")
    own = [f"{setting}={hub('llama', seed)[0]}" for seed, setting in enumerate(models)]
    script = recipe(name, *own, "--dry-run", DATA=str(tmp_path), PAIRS="100")
    assert script.count("\nfairseq-train ") == trainings
