"""`fairseq-ext tune`."""

import itertools
import json
from types import SimpleNamespace

import pytest
import sacrebleu
from commands import ext
from real_data import paths, read

from fairseq_ext import InputError, Translator
from fairseq_ext.pipelines import tuning


def write(folder, sources, references):
    (folder / "src").write_text("\n".join(sources))
    (folder / "ref").write_text("\n".join(references))
    return f"--src {folder}/src --ref {folder}/ref"


def test_the_tuned_flags_give_the_stated_score(fixtures, tmp_path):
    sources, references = (read(fixtures, "multi30k/val", code, slice(24)) for code in ("de", "fr"))
    model = f"--path {paths(fixtures, 'member-a')} -s de -t fr --max-len-b 30 --beam 3"
    outcome = json.loads(ext(f"tune {model} {write(tmp_path, sources, references)} --json"))
    assert outcome["gain"] > 5 and outcome["finished"]
    assert "flagged" in outcome["trials"][1]["flags"] and "--language-contrast" in outcome["trials"][2]["flags"]
    output = ext(f"translate {model} {outcome['flags']} -i {tmp_path}/src").splitlines()
    assert sacrebleu.corpus_chrf(output, [references]).score == pytest.approx(outcome["chrf"])


def test_bad_settings_are_dropped_on_few_lines(toy, tmp_path):
    """The references are the plain output, which nothing can beat."""
    sources, path = toy.lines("en", "train")[:80], f"{toy.model()}:{toy.model('lstm')}"
    command = f"tune --path {path} --beam 2 {write(tmp_path, sources, Translator(path, beam=2).translate(sources))}"
    outcome = json.loads(ext(f"{command} --json"))
    assert (outcome["flags"], outcome["chrf"], outcome["lines"], outcome["untried"]) == ("", 100, 80, [])
    lines = {trial["flags"]: trial["lines"] for trial in outcome["trials"]}
    assert lines["--ensemble-weights 0,1"] == tuning.FIRST_LINES and len(lines) > 8


@pytest.mark.parametrize("budget", [1e-9, 12, 1e9])
def test_plain_is_called_best_only_if_all_was_tried(toy, tmp_path, monkeypatch, budget):
    """On a clock that ticks once each time that it is read."""
    clock = itertools.count()
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    references = Translator(toy.model()).translate(toy.lines("en"))
    said = ext(f"tune --path {toy.model()} {write(tmp_path, toy.lines('en'), references)} --budget {budget}")
    assert ("Plain decoding is best" in said) == (budget == 1e9) != ("not tried to the end: " in said)
    assert ("Tried 1 settings" in said) == (budget < 1)


@pytest.mark.slow
def test_a_model_that_cannot_translate_is_weighed_out(toy, hub, tmp_path):
    sources, path = toy.lines("en", "train")[:30], f"{hub('t5')[0]}:{hub('llama')[0]}:{toy.model()}"
    command = f"tune --path {path} -s en -t de --beam 2 --max-len-b 10 --risk-weight 0 --score-weight 0"
    outcome = json.loads(ext(f"{command} {write(tmp_path, sources, toy.lines('de', 'train')[:30])} --json --budget 60"))
    *unable, able = map(float, outcome["flags"].split()[1].split(","))
    assert max(unable) < able / 20 and outcome["gain"] > 5


def test_tune_refuses_unequal_files(toy, tmp_path):
    with pytest.raises(InputError, match=r"has 1 lines but .* has 2"):
        ext(f"tune --path {toy.model()} {write(tmp_path, ['w1', 'w2'], ['w1'])}")
