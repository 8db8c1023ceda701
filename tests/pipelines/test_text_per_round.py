"""Labelling is sized to training, and each round gets new text where there is plenty."""

import json
import re

import pytest
from commands import ext
from runs import perform, stage, toy_settings

from fairseq_ext.pipelines import texts
from fairseq_ext.pipelines.settings import CycleSettings
from fairseq_ext.soft_targets import Store


@pytest.mark.parametrize(
    ("lines", "updates", "per_round", "expected"),
    [
        (100, 3, None, 30),  # 300 tokens, and 10 in a sentence
        (60, 3, None, None),
        (100, 1, None, 20),
        (100, 3, 0, None),
        (100, 3, 99, 99),
        (100, 3, 100, None),
    ],
)
def test_a_round_labels_what_it_can_read(lines, updates, per_round, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "LEAST_PER_ROUND", 20)
    (tmp_path / "mono.en").write_text(f"{'a' * 35}\n" * lines)
    settings = CycleSettings(source_lang="en", target_lang="de", mono=f"{tmp_path}/mono", valid="valid")
    settings.train.updates, settings.train.max_tokens, settings.label.per_round = updates, 100, per_round
    assert texts.sentences_per_round(settings, 0, "en") == expected


@pytest.mark.slow
def test_each_round_takes_the_next_sentences(toy, tmp_path):
    more = "rounds=2 patience=null label.per_round=25 label.filter=false"
    perform(f"cycle {toy_settings(toy, tmp_path)} model={toy.model('small')} teacher={toy.model()} {more}")
    text, found = toy.lines("en", "train")[:40], []
    for number in (1, 2):
        (command,) = json.loads((stage(tmp_path, f"train.model-r{number}") / "stage.json").read_text())["commands"]
        store = Store(re.search(r"--soft-targets=(\S+)", command)[1])
        found += [" ".join(store.symbols()[0][token] for token in store[n].source) for n in range(len(store))]
    assert found == text + text[:10]


@pytest.mark.slow
def test_a_run_from_before_the_setting_goes_on_with_all_its_text(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "LEAST_PER_ROUND", 5)
    flags = f"cycle {toy_settings(toy, tmp_path)} model={toy.model()} sentences=null train.updates=1 --dry-run"
    whole = ext(f"{flags} label.per_round=0")
    assert ext(flags) != whole
    earlier = {"version": 1, "command": "cycle", "settings": {"split": True, "label": {"shards": 1}}}
    (tmp_path / "run.json").write_text(json.dumps(earlier))
    assert ext(flags) == whole
