"""Cyclic distillation, and its filter."""

import numpy as np
import pytest
import sacrebleu
import torch
from commands import ext, generate, run, weights
from runs import perform, prompted_settings, report_of, stage, toy_settings
from toy import TRAINING

from fairseq_ext import InputError, ModelError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.pipelines.validation import SystemOutput
from fairseq_ext.soft_targets import Store
from fairseq_ext.text.layouts import Direction


@pytest.mark.slow
def test_a_student_closes_its_gap(toy, tmp_path):
    run("train", f"{toy.flags()} --arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16 "
        f"{TRAINING} --max-update 1 --save-dir {tmp_path}/young")  # fmt: skip
    models = f"model={toy.model()} student={tmp_path}/young/checkpoint_last.pt"
    longer = "rounds=2 sentences=300 train.updates=30 train.max_tokens=300 train.lr=0.02"
    printed, ran = perform(f"cycle {toy_settings(toy, tmp_path / 'run')} {models} {longer}")
    report = report_of(tmp_path / "run")
    teacher, student = (report["curves"]["en-de"][name] for name in ("model", "student"))
    assert report["gap_closed"] == pytest.approx([(x - student[0]) / (teacher[0] - student[0]) for x in student[1:]])
    assert max(student) > student[0] + 5 and f"{report['gap_closed'][-1]:.0%} of that gap" in printed
    output = Translator(tmp_path / "run/student/model.pt", beam=1, max_len_b=12).translate(toy.lines("en", "valid"))
    assert sacrebleu.corpus_chrf(output, [toy.lines("de", "valid")]).score == pytest.approx(max(student))
    commands = [
        (stage(tmp_path / "run", f"train.{name}-r1") / "stage.json").read_text() for name in ("model", "student")
    ]
    assert ["--distill-alpha=0" in each for each in commands] == [True, False]
    assert all(".model-r" in name for name in ran if name.startswith("label"))


def test_a_model_that_gets_worse_stops_the_run_and_is_not_delivered(toy, tmp_path):
    printed, ran = perform(f"cycle {toy_settings(toy, tmp_path)} model={toy.model()} rounds=3 train.lr=1")
    start, ruined = report_of(tmp_path)["curves"]["en-de"]["model"]
    assert ruined < start and "Stopped after cycle 1" in printed and "train.model-r2" not in ran
    assert "No round gained" in printed
    torch.testing.assert_close(weights(tmp_path / "best/model.pt"), weights(toy.model()))


@pytest.mark.slow
def test_a_learning_rate_of_0_is_kept_and_spare_blank_lines_do_not_count(toy, tmp_path):
    for language, spare in (("en", ""), ("de", "\n\n")):
        (tmp_path / f"pairs.{language}").write_text((toy.folder / f"valid.{language}").read_text() + spare)
    flags = f"model={toy.model()} train.lr=0 parallel={tmp_path}/pairs valid={tmp_path}/pairs"
    perform(f"cycle {toy_settings(toy, tmp_path / 'run')} {flags}")
    trained = stage(tmp_path / "run", "train.model-r1") / "checkpoint_last.pt"
    torch.testing.assert_close(weights(trained), weights(toy.model()))
    start, after = report_of(tmp_path / "run")["curves"]["en-de"]["model"]
    assert start == after > 0


def test_the_round_trip(toy, tmp_path):
    model, no_loops = toy.model(task="m2m"), "'evaluate.flags=--beam 1 --max-len-b 3 --no-repeat-ngram-size 1'"
    printed, _ = perform(
        f"cycle {toy_settings(toy, tmp_path)} model={model} valid=null evaluate.held_out=10 {no_loops}"
    )
    there = (stage(tmp_path, "round-trip.model-r1") / "en-de.txt").read_text().splitlines()
    back = Translator(model, "de", "en", beam=1, max_len_b=3, no_repeat_ngram_size=1).translate(there)
    expected = sacrebleu.corpus_chrf(back, [toy.lines("en", "train")[:10]]).score
    assert report_of(tmp_path)["curves"]["en-de"]["model"][1] == pytest.approx(expected) and expected > 0
    store = Store(stage(tmp_path, "label.en-de.model-r0") / "store")
    assert " ".join(store.symbols()[0][token] for token in store[0].source) == toy.lines("en", "train")[10]
    assert "chosen by round-trip chrF2" in printed
    with pytest.raises(InputError, match="is bilingual, so it cannot translate de-en"):
        perform(f"cycle {toy_settings(toy, tmp_path / 'other')} model={toy.model()} valid=null")


@pytest.mark.parametrize(("split", "lengths"), [("true", [2, 2, 1]), ("false", [5, 1])])
def test_monolingual_text_is_labelled_by_sentence(toy, split, lengths, tmp_path):
    (tmp_path / "mono.en").write_text("- w1 w2! w3 w4!\n\nw5\n")
    flags = f"model={toy.model()} mono={tmp_path}/mono split={split} label.filter=false"
    perform(f"cycle {toy_settings(toy, tmp_path / 'run')} {flags}")
    store = Store(stage(tmp_path / "run", "label.en-de.model-r0") / "store")
    assert store.source_lengths.tolist() == lengths and store.manifest.made_with["fit_max_len"]


def test_a_copy_earns_nothing_in_the_round_trip(tmp_path):
    for name in ("source", "there.txt", "there.back.txt"):
        (tmp_path / name).write_text("Rain\n")
    assert SystemOutput(Direction("en", "de"), tmp_path / "source", tmp_path / "there.txt", None).chrf == 0


def test_a_model_that_cannot_translate_stops_early(hub, tmp_path):
    flags = f"cycle {prompted_settings(hub, tmp_path)}"
    with pytest.raises(
        ModelError, match=r"model cannot translate en-de, so it has nothing to teach: its chrF2 is \d\.\d"
    ):
        perform(flags)
    assert not list(tmp_path.glob("run/stages/label*"))

    flags += " evaluate.least_chrf=0 label.filter=false rounds=1 train.updates=2 train.keep_examples=false"
    perform(f"{flags} student={hub('qwen3')[0]}")
    paths = [stage(tmp_path / "run", "import.model") / "model/model.pt", *tmp_path.glob("run/stages/train.*/*.pt")]
    recipes = [read_checkpoint(str(path))["task_state"]["fairseq_ext"]["hub"] for path in paths]
    assert [(len(each["prompt"]["examples"]), bool(each["lora"])) for each in recipes] == [(1, False), *[(0, True)] * 2]


def test_the_filter_drops_faulty_translations_and_keeps_the_rest(fixtures, tmp_path):
    pairs = [
        ("A dog runs through the snow.", "Ein Hund rennt durch den Schnee."),
        ("Two men are cooking a meal.", "Two men are cooking a meal."),
        ("A woman is reading a book.", "Une femme est en train de lire un livre dans le parc."),
        ("A boy jumps into a lake.", "Ein Junge springt und springt und springt und springt und springt und springt."),
        ("A girl in a red coat waits for the bus on a street corner in the rain with her mother.", "Regen."),
        ("A cat sleeps.", "Eine Katze schläft."),
        ("Children play in the garden.", "Kinder spielen im Garten."),
    ]
    for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    model, task = fixtures / "models/amateur.pt", "--langs en,de,fr,cs --encoder-langtok src --decoder-langtok"
    ext(f"prepare -s en -t de --test {tmp_path}/text --sentencepiece-model {model.parent}/spm.model -o {tmp_path}/bin")
    task = f"--user-dir fairseq_ext --task ext_translation_multi_simple_epoch --lang-pairs en-de {task} -s en -t de"
    generate(f"{tmp_path}/bin {task} --path {model} --score-reference --save-soft-targets {tmp_path}/all")
    printed = ext(f"filter {tmp_path}/all --path {model} -o {tmp_path}/kept")
    assert printed == "dropped 4 of 7 sentences: 1 copied, 1 off-target, 1 oscillating, 1 too-short\n"
    before, after = Store(tmp_path / "all"), Store(tmp_path / "kept")
    assert np.flatnonzero(after.target_lengths).tolist() == [0, 5, 6]
    assert all(np.array_equal(*parts) for n in (0, 5, 6) for parts in zip(before[n], after[n], strict=True))
    with pytest.raises(ModelError, match=r"no translation in .* is fit to learn from: 3 detached"):
        ext(f"filter {tmp_path}/kept --path {model} -o {tmp_path}/none --detached-below 0")
    assert not (tmp_path / "none").exists()
