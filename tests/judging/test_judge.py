"""The judge's flags and risk, without an encoder. Sentences written out here are model-written."""

import csv
import gzip
import random
import subprocess
import sys

import numpy as np
import pytest
from real_data import CAPTIONS, NEWS, read

from fairseq_ext.judging.judge import RISKS, Judge, Verdict

FERRY = "The ferry leaves at noon and takes the cars to the island."
CASES = [
    (FERRY, "Die Fähre legt mittags ab und bringt die Autos auf die Insel.", []),
    (FERRY, " ", ["empty"]),
    (FERRY, FERRY, ["copied"]),
    (FERRY, "Le ferry part à midi et emmène les voitures sur l'île.", ["off-target"]),
    (FERRY, "Die Fähre legt" + " mittags ab und" * 5, ["oscillating"]),
    (FERRY, "Die Fähre legt ab.", ["too-short"]),
    ("Thanks.", "Das Hotel liegt ruhig und hat ein gutes Frühstück.", ["too-long"]),
    ("The ferry takes 45 cars to Boston.", "Die Fähre bringt 54 Autos nach Chicago.", ["numbers", "names"]),
    ("Ask @ann about the ferry.", "Frag @anna nach der Fähre.", ["spans"]),
    ("See https://example.org/about for more.", "Mehr steht auf https://example.org/über.", ["spans"]),
    ("Thank you.", "Thank you.", ["copied"]),
    ("Acme Cloud", "Acme Cloud", []),
    ("", "", []),
    ("#thinking #about #things @someone 🎉", "#thinking #about #things @someone 🎉", []),
    ("Follow us #GreatWeekendWithFriends", "Folgt uns #GreatWeekendWithFriends", []),
    ("I like The Lord Of The Rings Online.", "Ich mag The Lord Of The Rings Online.", []),
]


@pytest.mark.parametrize(("source", "output", "flags"), CASES)
def test_flags(source, output, flags):
    (verdict,) = Judge("en", "de").assess([source], [output])
    assert (list(verdict.flags), verdict.risk >= 0.5, verdict.similarity) == (flags, bool(flags), None)
    assert bool(verdict.fault) == (flags in (["empty"], ["copied"], ["off-target"], ["oscillating"]))


def test_a_verdict_does_not_depend_on_the_other_lines():
    judge, pairs = Judge("en", "de"), random.Random(0).choices([case[:2] for case in CASES], k=60)
    assert judge.assess(*zip(*pairs, strict=True)) == [judge.assess([a], [b])[0] for a, b in pairs]
    assert judge.assess([], []) == []


def test_risk_ranks_lines_without_a_flag():
    source = "On Friday Willoughby takes the cars to the island with 2 friends."
    outputs = [
        "Am Freitag bringt Willoughby die Autos mit 2 Freunden auf die kleine Insel.",
        "Am Freitag bringt sie die Autos mit 2 Freunden auf die Insel.",
        "Am Freitag bringt sie die Autos auf die Insel.",
    ]
    verdicts = Judge("en", "de").assess([source] * 3, outputs)
    assert not any(verdict.flags for verdict in verdicts)
    assert verdicts[0].risk < verdicts[1].risk < verdicts[2].risk


def test_a_models_evidence_only_raises_the_risk():
    draw = random.Random(0)
    for _ in range(300):
        own, added = (draw.sample(list(RISKS), draw.randrange(3)) for _ in range(2))
        before = Verdict(doubt=draw.random()).with_evidence(own)
        after = before.with_evidence(added, draw.random())
        assert after.flags == tuple(flag for flag in RISKS if flag in own + added)
        assert 0 <= before.risk <= after.risk <= 1 and (after.risk >= 0.5) == bool(after.flags)


@pytest.mark.parametrize("languages", [("en", "de"), ("de_DE", "ces_Latn"), ("", "zh"), ("src", "tgt")])
def test_any_text_gets_a_verdict(languages):
    draw = random.Random(0)
    pieces = [
        *"ßİ城ก.,:-@#<>{}%\t\u0301\ufdd0 0",
        " ",
        "Acme",
        "ACM",
        " Boston",
        "ǅe",
        "12",
        " miles",
        "http://a",
        "🎉",
    ]
    sources, outputs = (["".join(draw.choices(pieces, k=draw.randrange(20))) for _ in range(300)] for _ in range(2))
    for verdict in Judge(*languages).assess(sources, outputs):
        assert 0 <= verdict.risk <= 1 and 0 <= verdict.fidelity.score <= 1


def test_references_are_seldom_flagged(fixtures):
    corpora = [(NEWS, code) for code in ("de", "fr", "cs", "ro", "hi", "bn", "ml", "ur")]
    corpora += [(CAPTIONS, code) for code in ("de", "fr", "cs")] + [("wmt24/paragraphs", "de")]
    flagged = [
        bool(verdict.flags)
        for corpus, code in corpora
        for verdict in Judge("en", code).assess(*(read(fixtures, corpus, x, slice(1, None, 2)) for x in ("en", code)))
    ]
    assert np.mean(flagged) < 0.005


@pytest.mark.parametrize(("similarity_model", "least"), [(None, 0.78), ("minilm", 0.9)])
def test_risk_ranks_labelled_hallucinations(fixtures, request, similarity_model, least):
    with gzip.open(fixtures / "data" / "hallucinations.de-en.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[1::2]
    judge = Judge("de", "en", similarity_model and request.getfixturevalue(similarity_model))
    risks = np.array([each.risk for each in judge.assess([x["src"] for x in rows], [x["mt"] for x in rows])])
    bad = np.array(["1" in (row["repetitions"], row["strong-unsupport"], row["full-unsupport"]) for row in rows])
    assert (risks[bad, None] > risks[~bad]).mean() >= least


def test_judging_imports_no_model_library_and_no_higher_layer():
    code = """
import sys
from fairseq_ext.judging import judge, learning
judge.load_judge("en", "de").assess(["Acme has 45."], ["ACM hat 54."])
layers = {f"fairseq_ext.{name}" for name in ("decoding", "loading", "backends", "evaluation")}
print(sorted({"torch", "transformers", "fairseq", *layers} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout == "[]\n"
