"""`--contrast-when flagged`. Repairs are judged by references, never by the detectors that chose them."""

import logging
import sys

import numpy as np
import pytest
import sacrebleu
from commands import assert_same, best, generate, interactive
from hub_reference import T5
from real_data import CAPTIONS, NEWS, paths, read

from fairseq_ext import InputError, Translator
from fairseq_ext.decoding import repair
from fairseq_ext.judging.evidence import Evidence
from fairseq_ext.judging.judge import Judge, Verdict
from fairseq_ext.judging.repairing import Reviewed, ranked
from fairseq_ext.soft_targets import Store


@pytest.fixture
def flags(toy):
    return f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --max-len-b 12 --batch-size 3"


def call_faulty(monkeypatch, is_faulty):
    """In place of the judge, to which the toy's words are no language."""

    def assess(self, sources, outputs):
        return [Verdict(("off-target",) if is_faulty(output) else ()) for output in outputs]

    monkeypatch.setattr(Judge, "assess", assess)
    monkeypatch.setattr(Evidence, "applied", lambda self, verdict, least: verdict)


def test_sound_translations_stay_as_they_are(flags, monkeypatch, caplog):
    call_faulty(monkeypatch, lambda output: False)
    with caplog.at_level(logging.INFO):
        assert_same(generate(f"{flags} --source-contrast 0.9 --contrast-when flagged"), generate(flags))
    assert "flagged 0 of 12 sentences" in caplog.text


@pytest.mark.parametrize("prefix", ["", "--prefix-size 2"])
def test_a_repair_is_stored_with_the_distributions_of_its_own_search(flags, prefix, monkeypatch, tmp_path):
    """With one hypothesis a search, the only other candidate is the contrasted one."""
    flags, contrast = f"{flags} --beam 1 {prefix}", "--source-contrast 0.9 --language-contrast 0.1"
    plain = generate(f"{flags} --save-soft-targets {tmp_path}/plain")
    contrasted = generate(f"{flags} {contrast} --save-soft-targets {tmp_path}/contrasted")
    faulty = {*best(plain)} - {*best(contrasted)}
    call_faulty(monkeypatch, faulty.__contains__)
    found = generate(f"{flags} {contrast} --contrast-when flagged --save-soft-targets {tmp_path}/flagged")
    origins = ["contrasted" if text in faulty else "plain" for text in best(plain)]
    assert len(set(origins)) == 2
    assert_same(found, {n: {"plain": plain, "contrasted": contrasted}[origins[n]][n] for n in plain})
    for number, stored in enumerate(Store(tmp_path / "flagged")):
        expected = Store(tmp_path / origins[number])[number]
        np.testing.assert_allclose(stored.top_log_probs, expected.top_log_probs, atol=0.02)


def test_the_rest_of_the_beam_is_tried_before_another_search(flags, toy, monkeypatch, tmp_path):
    beams = generate(f"{flags} --nbest 5")
    faulty = beams[0][0].text
    call_faulty(monkeypatch, lambda output: output == faulty)
    monkeypatch.setattr(repair, "remedies", lambda *_: iter(lambda: pytest.fail("another search was made"), None))
    selective = f"{flags} --contrast-when flagged"
    found = best(generate(selective))
    assert found[0] in [line.text for line in beams[0][1:]]
    assert best(interactive(f"{selective} --buffer-size 5", toy.lines("en"), tmp_path)) == found


def test_support_is_the_share_of_surprisal_that_the_source_explains(toy, monkeypatch):
    seen = []
    monkeypatch.setattr(repair, "SURE", 1)
    monkeypatch.setattr(Evidence, "applied", lambda self, verdict, least: seen.append(self) or Verdict())
    text = Translator(toy.model(), contrast_when="flagged").translate("w1 w2 w3")
    with_source, without = Translator(toy.model()).score(["w1 w2 w3", "unknown"], [text, text])
    assert seen[0][:2] == pytest.approx((with_source, 1 - with_source / without), abs=1e-4)


# Model-written.
SOURCE = "She taught law at Suffolk University for 31 years, and then she retired."
LOOP = "Sie lehrte 31 Jahre lang Jura an der Suffolk University an der Suffolk University an der Suffolk University."
GOOD = "Sie lehrte 31 Jahre lang Jura an der Suffolk University und ging dann in Rente."


@pytest.mark.parametrize(
    ("plain", "candidate", "support", "is_taken"),
    [
        (LOOP, GOOD, 0.9, True),
        (SOURCE, GOOD, 0.75, True),
        (LOOP, GOOD.replace("Suffolk", "Cambridge"), 0.9, False),
        (SOURCE, GOOD.replace("Suffolk", "Cambridge"), 0.9, False),
        (LOOP, GOOD.replace("31", "13"), 0.9, False),
        (LOOP, GOOD, 0.5, False),
        (GOOD, GOOD.replace("Rente", "den Ruhestand"), 0.9, False),
    ],
)
def test_a_repair_must_be_as_faithful_and_clearly_better(plain, candidate, support, is_taken):
    verdicts = Judge("en", "de").assess([SOURCE] * 2, [plain, candidate])
    evidence = Evidence(-0.3, 0.9), Evidence(-0.3, support)
    reviews = [Reviewed(x.applied(verdict), x) for verdict, x in zip(verdicts, evidence, strict=True)]
    assert ranked(reviews) == ([1, 0] if is_taken else [0, 1])


def test_scoring_references_cannot_be_selective(flags):
    with pytest.raises(InputError, match="needs a search"):
        generate(f"{flags} --contrast-when flagged --score-reference")


def test_a_missing_language_identifier_is_named(toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "py3langid", None)
    with pytest.raises(InputError, match=r"py3langid is missing.*pip install 'py3langid>="):
        generate(f"{toy.flags()} --path {toy.model()} --contrast-when flagged")


class Outcome:
    """Of plain and repaired decoding, by the references."""

    def __init__(self, fixtures, corpus, pair, lines, **method):
        sources, references = (read(fixtures, corpus, code, slice(-lines, None)) for code in pair.split("-"))
        method |= {"contrast_when": "flagged", "no_fast": True}  # or only plain decoding would be pruned
        translator = Translator(paths(fixtures, "member-a"), *pair.split("-"), **method)
        outputs = translator.with_method(contrast_when="always", amateur=None, source_contrast=0), translator
        outputs = [each.translate(sources) for each in outputs]
        self.chrf, self.bleu = (
            metric(outputs[1], [references]).score - metric(outputs[0], [references]).score
            for metric in (sacrebleu.corpus_chrf, sacrebleu.corpus_bleu)
        )
        self.before, self.after = (
            np.array([sacrebleu.sentence_chrf(a, [b]).score for a, b in zip(own, references, strict=True)])
            for own in outputs
        )
        self.better, self.worse = (self.after > self.before).sum(), (self.after < self.before).sum()


@pytest.mark.parametrize(("method", "least"), [({}, 7), ({"plausibility": 0.001}, 4)])
def test_zero_shot_output_comes_closer_to_its_references(fixtures, method, least):
    outcome = Outcome(fixtures, CAPTIONS, "de-fr", 60, **method)
    assert outcome.chrf >= least and outcome.bleu > 1 and outcome.better >= 4 * outcome.worse


@pytest.mark.parametrize("contrast", ["chosen", "given"])
def test_hallucinations_come_closer_to_their_references(fixtures, contrast):
    """BLEU falls with padding and loops, which chrF2 rewards."""
    given = {"source_contrast": 0.9, "amateur": paths(fixtures, "amateur")} if contrast == "given" else {}
    outcome = Outcome(fixtures, NEWS, "en-de", 100, **given)
    assert (outcome.after < 10).sum() <= (outcome.before < 10).sum() / 3
    assert outcome.chrf >= 2.3 and outcome.bleu >= -0.1 and outcome.better >= 4 * outcome.worse


def test_good_translations_stay_good(fixtures):
    outcome = Outcome(fixtures, CAPTIONS, "en-de", 300)
    assert outcome.chrf >= -0.05 and outcome.worse <= 6


def test_quotations_that_t5_copies_are_translated_and_names_stay(fixtures, downloads):
    pairs = zip(*(read(fixtures, NEWS, code, slice(500)) for code in ("en", "de")), strict=True)
    sources, references = zip(*[pair for pair in pairs if pair[0].startswith('"')][:40], strict=True)
    translator = Translator(T5, "en", "de", no_fast=True)
    repairing = translator.with_method(contrast_when="flagged")
    before, after = (sacrebleu.corpus_chrf(x.translate(sources), [references]).score for x in (translator, repairing))
    assert after > before + 3
    assert {"Acme™", "40"} <= {*repairing.translate("Acme™ sells 40 kinds of rope.").split()}
