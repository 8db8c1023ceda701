"""`fairseq-ext distill`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
from commands import ext, weights
from places import ROOT
from runs import perform, report_of, stage, toy_settings

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import inspect_checkpoint
from fairseq_ext.pipelines import presets

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_preset(monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "tiny", presets.Preset(2, 1, 32, 4, 0.01))


def test_a_preset_learns_from_monolingual_text_and_is_set_beside_its_teacher(toy, tmp_path):
    longer = f"sentences=300 train.updates=60 train.max_tokens=400 test={toy.folder}/test label.filter=false"
    longer += " 'evaluate.flags=--max-len-b 9' 'label.flags=--beam 1 --max-len-b 9'"  # the toy teacher loops
    model = toy.model(task="m2m")
    flags = f"distill {toy_settings(toy, tmp_path)} teacher={model} {longer} greedy_loss=100"
    printed, _ = perform(flags)
    teacher, student = report_of(tmp_path)["side_by_side"]
    for row, path, beam in ((teacher, model, 5), (student, tmp_path / "student/model.pt", 1)):
        output = Translator(path, "en", "de", beam=beam, max_len_b=9).translate(toy.lines("en"))
        assert row["chrf"] == pytest.approx(sacrebleu.corpus_chrf(output, [toy.lines("de")]).score)
        matrices = {name: x for name, x in weights(path).items() if not name.endswith("version")}
        tied = matrices["decoder.output_projection.weight"].numel()  # which is there three times
        assert row["parameters"] == sum(x.numel() for x in matrices.values()) - 2 * tied
        assert row["beam"] == beam and row["lines_per_second"] > 0
    assert student["chrf"] > teacher["chrf"] / 2 > 10
    assert "give translate --beam 1" in printed and f"{student['parameters']:,}" in printed
    assert "Teacher and student" in (tmp_path / "report.html").read_text()
    assert inspect_checkpoint(str(tmp_path / "student/model.pt")).pair == ("en", "de")
    assert perform(flags)[1] == []


def test_a_preset_learns_both_directions_with_real_pairs_over_rounds(toy, tmp_path):
    more = f"both_directions=true parallel={toy.folder}/valid rounds=2 patience=null label.filter=false"
    teacher = "'label.flags=--beam 1 --max-len-b 12'"
    perform(f"distill {toy_settings(toy, tmp_path)} teacher={toy.model(task='m2m')} {teacher} {more}")
    assert {direction: len(x["student"]) for direction, x in report_of(tmp_path)["curves"].items()} == {
        "en-de": 3,
        "de-en": 3,
    }
    assert "--finetune-from-model" in (stage(tmp_path, "train.student-r2") / "stage.json").read_text()
    assert Translator(tmp_path / "student/model.pt", "de", "en", beam=1, max_len_b=3).translate("w51")


def test_a_checkpoint_with_the_teachers_vocabulary_learns_soft_targets(toy, tmp_path):
    perform(f"distill {toy_settings(toy, tmp_path)} teacher={toy.model()} student={toy.model('small')}")
    (command,) = json.loads((stage(tmp_path, "train.student-r1") / "stage.json").read_text())["commands"]
    assert "--soft-targets=" in command and "--distill-alpha" not in command
    assert [row["name"] for row in report_of(tmp_path)["comparisons"]] == ["teacher → student", "student"]


def test_training_and_vocabulary_grow_with_the_text(toy, tmp_path):
    def updates(lines):
        (tmp_path / "mono.en").write_text("w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w1 w2\n" * lines)
        texts = f"mono={tmp_path}/mono valid={toy.folder}/valid source_lang=en target_lang=de"
        script = ext(f"distill folder={tmp_path}/run teacher={toy.model()} {texts} --dry-run")
        return int(script.partition("--max-update=")[2].split()[0])

    assert updates(10) == 200 < updates(2000) == pytest.approx(updates(4000) / 2, abs=1)
    assert [presets.vocab_size_for(count) for count in (1, 99_999, 100_000, 10**8)] == [4000, 4000, 8000, 16_000]


def test_the_recipe_and_the_base_preset_plan_a_run(toy, tmp_path):
    (tmp_path / "text").symlink_to(toy.folder)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "DATA": str(tmp_path)}
    command = [ROOT / "examples/distill_tiny.sh", f"teacher={toy.model()}", "student=base", "--dry-run"]
    script = subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    assert script.stdout.count("\nfairseq-train ") == 1 and "--encoder-layers=12" in script.stdout


def test_bad_settings_are_refused_before_any_work(toy, tmp_path):
    teacher = f"teacher={toy.model()}"
    for flags, message in {
        "": "give teacher",
        "teacher=[]": "give teacher",
        f"{teacher} student=small": "student must be tiny, base or a model",
        f"{teacher} student={toy.model()} vocab_size=100": "vocab_size is for the presets",
        f"{teacher} valid=null": "is bilingual, so it cannot translate de-en",
        f"{teacher} train.flags=--no-such-flag": "fairseq-train refuses its flags",
    }.items():
        with pytest.raises(InputError, match=message):
            perform(f"distill {toy_settings(toy, tmp_path / 'run')} {flags}")
    assert not (tmp_path / "run").exists()
