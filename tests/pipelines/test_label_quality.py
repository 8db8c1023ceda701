"""What keeps bad labels and bad members out of a loop, and what a loop says of its time."""

import json
import logging
import re

import pytest
import sacrebleu
from commands import ext, generate
from runs import perform, report_of, stage, toy_settings

from fairseq_ext import ModelError, Translator
from fairseq_ext.pipelines import forecast
from fairseq_ext.pipelines.settings import SelfTrainSettings, read_settings
from fairseq_ext.soft_targets import Store


def lines_of(folder, name):
    return (folder / name).read_text().splitlines()


def test_labels_that_the_length_limit_ended_are_dropped(toy, tmp_path):
    generate(f"{toy.flags()} --path {toy.model()} --max-len-b 5 --beam 1 --save-soft-targets {tmp_path}/all")
    lengths = Store(tmp_path / "all").target_lengths
    assert 0 < sum(lengths == 6) < len(lengths)
    assert Store(tmp_path / "all").cut_off() == {*(lengths == 6).nonzero()[0]}
    ext(f"filter {tmp_path}/all --path {toy.model()} -o {tmp_path}/kept")
    assert 0 < Store(tmp_path / "kept").target_lengths.max() < 6


def test_labels_may_be_chosen_among_candidates(toy, tmp_path):
    model = toy.model(task="m2m")
    perform(f"cycle {toy_settings(toy, tmp_path)} model={model} 'label.flags=--beam 3 --candidates 3'")
    expected = Translator(model, "en", "de", beam=3, candidates=3).translate(toy.lines("en", "train")[:40])
    assert lines_of(stage(tmp_path, "label.en-de.model-r0"), "000.txt") == expected


def test_the_round_trip_drops_the_labels_that_come_back_worst(toy, tmp_path):
    model, sources = toy.model(task="m2m"), toy.lines("en", "train")[:40]
    perform(f"cycle {toy_settings(toy, tmp_path)} model={model} label.round_trip=0.25 label.filter=false")
    labels = lines_of(stage(tmp_path, "label.en-de.model-r0"), "000.txt")
    back = Translator(model, "de", "en", beam=1, max_len_b=12).translate(labels)
    scores = [sacrebleu.sentence_chrf(a, [b], beta=1).score for a, b in zip(back, sources, strict=True)]
    kept = lines_of(stage(tmp_path, "filter.en-de.model-r0"), "target.txt")
    dropped, stayed = ([x for x, line in zip(scores, kept, strict=True) if bool(line) == own] for own in (False, True))
    assert len(dropped) == 10 and min(dropped) < max(stayed) and max(dropped) <= min(stayed) + 1e-3
    assert report_of(tmp_path)["labels"][0]["dropped"] == {"round-trip": 10}


def test_labels_into_one_language_teach_both_directions(toy, tmp_path):
    flags = f"self-train {toy_settings(toy, tmp_path)} 'members=[{toy.model(task='m2m')}]' label.into=en"
    _, ran = perform(flags)
    assert [name.split(".")[1] for name in ran if name.startswith("label")] == ["de-en"]
    (train,) = tmp_path.glob("stages/train.*/stage.json")
    stores = re.findall(r"--(reversed-)?soft-targets=(\S+)", json.loads(train.read_text())["commands"][0])
    assert [kind for kind, _ in stores] == ["", "reversed-"] and stores[0][1] == stores[1][1]


@pytest.mark.parametrize(("given", "share"), [("", 0.25), ("parallel=p", 0), ("label.round_trip=0", 0)])
def test_only_a_run_without_real_pairs_takes_the_round_trip_unasked(given, share):
    words = f"folder=f source_lang=en target_lang=de mono=m auxiliary.fr=null build.start=s {given}".split()
    assert read_settings(SelfTrainSettings, words).round_trip_share == share


def building(toy, folder):
    start = toy.model(task="m2m")
    return f"self-train {toy_settings(toy, folder)} build.start={start} evaluate.held_out=20"


def test_an_auxiliary_language_that_the_start_cannot_handle_is_refused(toy, tmp_path):
    flags = f"{building(toy, tmp_path)} auxiliary.fr=null evaluate.least_chrf=1 build.least_round_trip=99"
    with pytest.raises(ModelError, match=r"cannot handle the auxiliary language fr: .* it scores \d+\.\d chrF2"):
        perform(flags)
    assert not [*tmp_path.glob("stages/label.*")]


def test_no_round_goes_on_from_a_member_that_building_made_worse(toy, tmp_path):
    texts = f"parallel={toy.folder}/train auxiliary.fr={toy.folder}/train"
    printed, ran = perform(f"{building(toy, tmp_path)} {texts} build.updates=3 build.lr=1")
    assert "Building made with-fr worse" in printed and "train.start-r1" in ran and "train.with-fr-r1" not in ran
    before = {row["name"]: row["before"] for row in report_of(tmp_path)["comparisons"] if row["direction"] == "en-de"}
    assert before["start → best"] == before["best member"] > 10


def test_the_plan_has_a_time_that_grows_with_the_work(toy, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(forecast, "SHORT_SENTENCES", 1)
    rates = {"sentences_per_second": 2, "flops": 1e6, "parameters": 6700}
    flags = f"cycle {toy_settings(toy, tmp_path)} model={toy.model(task='m2m')}"
    perform(flags)
    (measured,) = tmp_path.glob("stages/trial.*/rates.json")
    assert json.loads(measured.read_text()).keys() == rates.keys() and min(json.loads(measured.read_text()).values())
    measured.write_text(json.dumps(rates))
    with caplog.at_level(logging.INFO):
        perform(f"{flags} rounds=2 patience=null")
    assert "roughly 00:20 to label and 00:40 to train; all rounds, up to 02:00" in caplog.text
