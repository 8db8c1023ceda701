"""Choosing among candidates, against sacreBLEU's chrF, and learning how to. The sentences are model-written."""

import random

import pytest
from sacrebleu.metrics import CHRF

from fairseq_ext.errors import InputError
from fairseq_ext.judging.choosing import Candidate, Coefficients, Weighting, merits
from fairseq_ext.judging.judge import Judge, Verdict
from fairseq_ext.judging.learning import learn_weighting

WORDS = "fähre insel mittags autos bringt hafen morgen wetter kapitän langsam wieder hinter".split()  # noqa: SIM905


def sentence(draw):
    return " ".join(draw.choices(WORDS, k=10))


def noised(draw, text, share):
    return " ".join(f"{draw.getrandbits(32):x}" if draw.random() < share else word for word in text.split())


def test_merits_equal_the_formula():
    draw, chrf = random.Random(0), CHRF(beta=1)
    for _ in range(20):
        texts = draw.choices([sentence(draw) for _ in range(4)], k=draw.randint(1, 5))
        weights, scores = ([draw.random() for _ in texts] for _ in range(2))
        verdicts = [Verdict(doubt=draw.random(), similarity=draw.random()) for _ in texts]
        votes = [weight * (1 - verdict.risk) for weight, verdict in zip(weights, verdicts, strict=True)]
        expected = [
            sum(vote * chrf.sentence_score(text, [other]).score for other, vote in zip(texts, votes, strict=True))
            / (100 * sum(votes))
            + (-0.3 * verdict.risk + 0.2 * verdict.similarity + 0.7 * score)
            for text, verdict, score in zip(texts, verdicts, scores, strict=True)
        ]
        assert merits(texts, weights, verdicts, scores, Coefficients(0.3, 0.2, 0.7)) == pytest.approx(expected)


@pytest.mark.parametrize("fault", ["", "The ferry leaves at noon."])
def test_two_systems_with_one_fault_do_not_outvote_a_translation(fault):
    texts = [fault, fault, "Die Fähre legt mittags ab."]
    assert merits(texts, [1, 1, 1]).argmax() == 0
    assert merits(texts, [1, 1, 1], Judge("en", "de").assess(["The ferry leaves at noon."] * 3, texts)).argmax() == 2


def test_a_system_gains_no_say_by_listing_more():
    draw, weighting = random.Random(0), Weighting((1, 2))
    one, other = Candidate(sentence(draw), 0), Candidate(sentence(draw), 1)
    assert weighting.merits([one, other, one, one])[:2] == pytest.approx(weighting.merits([one, other]))


@pytest.mark.parametrize("score", [None, float("nan"), float("-inf")])
def test_a_missing_score_is_no_advantage(score):
    assert merits(["Fähre", "Fähre", "Fähre"], [1, 1, 1], scores=[score, -2, -1]) == pytest.approx([0.2, 0.2, 0.6])


def validation(seed, make, count=150):
    draw = random.Random(seed)
    references = [sentence(draw) for _ in range(count)]
    return [make(draw, reference) for reference in references], references


def mean_chrf(choose, lines, references):
    return CHRF().corpus_score([line[choose(line)].text for line in lines], [references]).score


def test_systems_that_fail_on_different_lines_are_combined():
    def make(draw, reference):
        return [Candidate(noised(draw, reference, draw.choice([0.1, 0.1, 0.8])), system) for system in range(3)]

    learnt = learn_weighting(*validation(0, make), 3)
    assert mean_chrf(learnt.weighting.choose, *validation(1, make)) > max(learnt.system_chrf) + 10


def test_weak_systems_that_agree_do_no_harm():
    def make(draw, reference):
        weak, second = noised(draw, reference, 0.6), noised(draw, reference, 0.3)
        return [Candidate(weak, 0), Candidate(weak, 1), Candidate(reference, 2), Candidate(second, 2)]

    weighting = learn_weighting(*validation(0, make), 3).weighting
    assert weighting.alone == 2 and {weighting.choose(line) for line in validation(1, make)[0]} == {2}


def test_a_score_that_tells_is_learnt_and_too_few_lines_learn_nothing():
    def make(draw, reference):
        return [Candidate(noised(draw, reference, share), 0, score=-share) for share in draw.sample([0, 0.5], 2)]

    assert mean_chrf(learn_weighting(*validation(0, make), 1).weighting.choose, *validation(1, make)) == 100
    for count in (1, 10):
        assert learn_weighting(*validation(0, make, count), 1).weighting.alone == 0
    with pytest.raises(InputError, match="needs lines"):
        learn_weighting([], [], 1)
