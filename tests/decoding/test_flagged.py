"""`--contrast-when flagged`, and `fairseq-ext tune`."""

import json
import logging
import re
import sys

import pytest
import sacrebleu
from commands import assert_same, best, ext, generate, interactive
from real_data import CAPTIONS, NEWS, paths, read

from fairseq_ext import InputError, Translator
from fairseq_ext.decoding.screening import TextScreen
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.scoring import ScoreOptions, score
from fairseq_ext.soft_targets import Store


@pytest.fixture
def flags(toy):
    return f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --max-len-b 12 --batch-size 3"


def screen_with(monkeypatch, faults):
    monkeypatch.setattr(TextScreen, "__call__", lambda self, source, output, direction: faults(output))


@pytest.mark.parametrize("method", ["", "--language-contrast 0.3 --amateur decoder-only --prefix-size 2"])
def test_only_flagged_sentences_are_contrasted(flags, method, monkeypatch, caplog, tmp_path):
    screen_with(monkeypatch, lambda output: ())
    plain = generate(f"{flags} {'--prefix-size 2' * bool(method)}")
    contrasted = generate(f"{flags} {method or '--source-contrast 0.7'}")
    means = {number: sum(line.token_scores[1:]) / len(line.token_scores[1:]) for number, (line,) in plain.items()}
    limit = sum(sorted(set(means.values()))[2:4]) / 2
    flagged = [number for number, mean in means.items() if mean < limit]
    with caplog.at_level(logging.INFO):
        found = generate(
            f"{flags} {method} --contrast-when flagged --detached-below={limit} --save-soft-targets {tmp_path}"
        )
    assert_same(found, {number: (contrasted if number in flagged else plain)[number] for number in plain})
    assert f"flagged {len(flagged)} of 12 sentences: {len(flagged)} detached" in caplog.text
    assert [len(stored.target) + 1 for stored in Store(tmp_path)] == [len(x.token_scores) for (x,) in found.values()]


def test_the_result_with_fewer_faults_is_kept(flags, toy, monkeypatch, tmp_path):
    """Every output but the plain ones is made to look off-target."""
    plain = best(generate(flags))
    assert plain != best(generate(f"{flags} --source-contrast 0.9"))
    screen_with(monkeypatch, lambda output: () if " ".join(f"w{t - 4}" for t in output[1:-1]) in plain else ("other",))
    selective = f"{flags} --source-contrast 0.9 --contrast-when flagged --detached-below 0"
    assert set(best(generate(selective))) <= set(plain)
    assert best(interactive(f"{selective} --buffer-size 5", toy.lines("en"), tmp_path)) == best(generate(selective))


def test_scoring_references_cannot_be_selective(flags):
    with pytest.raises(InputError, match="needs a search"):
        generate(f"{flags} --contrast-when flagged --score-reference")


def results(fixtures, corpus, pair, *methods):
    source, target = pair.split("-")
    sources, references = (Text(code, read(fixtures, corpus, code, slice(200))) for code in (source, target))
    translators = [Translator(paths(fixtures, "member-a"), source, target, max_len_b=100, **m) for m in ({}, *methods)]
    outputs = [Text("", translator.translate(sources.lines)) for translator in translators]
    return score(
        Corpus(sources, outputs, references), ScoreOptions(source_lang=source, target_lang=target, resamples=0)
    )


def gain(plain, other):
    return other.measures["chrf"].score - plain.measures["chrf"].score


def test_zero_shot_output_is_brought_on_target(fixtures):
    plain, flagged = results(fixtures, CAPTIONS, "de-fr", {"contrast_when": "flagged"})
    assert len(flagged.off_target) < 6 and gain(plain, flagged) >= 7


def test_plausibility_leaves_the_remedies_on(fixtures):
    plain, flagged = results(fixtures, CAPTIONS, "de-fr", {"contrast_when": "flagged", "plausibility": 0.001})
    assert gain(plain, flagged) >= 4


def test_hallucinations_are_stopped_without_new_loops(fixtures):
    method = {"contrast_when": "flagged", "source_contrast": 0.9, "amateur": paths(fixtures, "amateur")}
    plain, flagged = results(fixtures, NEWS, "en-de", method)
    assert len(flagged.chrf_below[10]) <= len(plain.chrf_below[10]) / 4 and gain(plain, flagged) >= 2.3
    assert len(flagged.oscillating) <= len(plain.oscillating) and len(flagged.tng) <= len(plain.tng)


def test_good_translations_stay_good(fixtures):
    assert gain(*results(fixtures, CAPTIONS, "en-de", {"contrast_when": "flagged"})) >= -0.1


def write(folder, sources, references):
    (folder / "src").write_text("\n".join(sources))
    (folder / "ref").write_text("\n".join(references))
    return f"--src {folder}/src --ref {folder}/ref"


def test_the_tuned_flags_give_the_stated_score(fixtures, tmp_path):
    sources, references = (read(fixtures, "multi30k/val", code, slice(24)) for code in ("de", "fr"))
    model = f"--path {paths(fixtures, 'member-a')} -s de -t fr --max-len-b 30 --beam 3"
    outcome = json.loads(ext(f"tune {model} {write(tmp_path, sources, references)} --json"))
    assert outcome["gain"] > 5 and "--language-contrast" in outcome["flags"] and outcome["finished"]
    output = ext(f"translate {model} {outcome['flags']} -i {tmp_path}/src").splitlines()
    assert sacrebleu.corpus_chrf(output, [references]).score == pytest.approx(outcome["chrf"])


def test_tune_says_when_plain_is_best_and_when_time_ran_out(toy, tmp_path):
    model = f"--path {toy.model()}:{toy.model('lstm')} --max-len-b 12"
    own_output = best(generate(f"{toy.flags()} {model} --no-early-stop"))
    command = f"tune {model} {write(tmp_path, toy.lines('en'), own_output)}"
    assert re.fullmatch(r"Tried 1\d settings on 12 lines.\nPlain decoding is best, with chrF2 100.00.*\n", ext(command))
    assert "Tried 1 settings on 12 lines.\nThe time ran out" in ext(f"{command} --budget 1e-9")


def test_tune_refuses_unequal_files(toy, tmp_path):
    with pytest.raises(InputError, match=r"has 1 lines but .* has 2"):
        ext(f"tune --path {toy.model()} {write(tmp_path, ['w1', 'w2'], ['w1'])}")


def test_a_missing_language_identifier_is_named(toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "py3langid", None)
    with pytest.raises(InputError, match=r"py3langid is missing.*pip install 'py3langid>="):
        generate(f"{toy.flags()} --path {toy.model()} --contrast-when flagged")
