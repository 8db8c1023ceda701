"""The rule's shortcuts give what its plain formula gives."""

import random

import pytest
import torch

from fairseq_ext.decoding import plausible
from fairseq_ext.decoding.rule import Logits, Rule, WeightedLogits
from fairseq_ext.decoding.scores import Scores


@pytest.mark.parametrize("offset", [0, -30, -70, -110, 55, 200])
@pytest.mark.parametrize("contrast", [(), (0.4,)])
@pytest.mark.parametrize("members", [1, 3])
def test_scores_do_not_depend_on_where_the_logits_lie(members, contrast, offset):
    torch.manual_seed(members)
    logits = torch.randn(members, 40, 1 + len(contrast), 5, 300) * 3
    logits[:, 7] += offset
    p = sum(own.double().softmax(-1) * weight for weight, own in enumerate(logits, 1)) / sum(range(members + 1))
    expected = (p[:, 0] - 0.4 * p[:, 1] if contrast else p[:, 0]).clamp(min=0)
    scores = Rule(contrast_weights=contrast).score(
        Logits([WeightedLogits(x, weight) for weight, x in enumerate(logits, 1)])
    )
    assert ((scores.dense().double().exp() - expected).abs() <= 2e-5 * p[:, 0]).all()


@pytest.mark.parametrize("amateurs", [0, 1, 2])
@pytest.mark.parametrize("damaged", [False, True])
def test_scoring_only_the_plausible_words_changes_nothing(amateurs, damaged, monkeypatch):
    torch.manual_seed(amateurs)

    def terms(count, inputs):
        return [WeightedLogits(torch.randn(30, inputs, 5, 400) * 6, 1.0) for _ in range(count)]

    logits = Logits(terms(2, 2), terms(amateurs, 1), terms(amateurs // 2, 1))
    logits.members[0].logits[3, 0, 1, 9] = torch.nan if damaged else 0
    rule = Rule(contrast_weights=(0.7,), amateur_beta=0.05, plausibility=0.05)
    p = logits.members[1].logits[:, 0].softmax(-1)
    assert plausible.at_least(p, 0.05 * p.amax(-1, keepdim=True)) is not plausible.ALL
    found = rule.score(logits).dense()
    monkeypatch.setattr(plausible, "SPARSE", 10**6)
    torch.testing.assert_close(found, rule.score(logits).dense(), equal_nan=True)
    assert found.isnan().any() == damaged


@pytest.mark.parametrize("seed", range(30))
def test_top_equals_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", bool(seed % 2))  # a GPU searches in two stages
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    width, words = rng.randint(1, 6), rng.choice([5, 63, 64, 65, 128, 1000])
    values = torch.rand(3, width, words, generator=generator) - rng.choice([0, 0.5, 0.99])
    totals = -torch.rand(3, width, generator=generator)
    expected = values.clamp(min=0).log() + totals[:, :, None]
    count = min(2 * width, words)
    logarithms, shift = values.clamp(min=0).log(), torch.randn(3, width, 1, generator=generator)
    for scores in (
        Scores(values.clone(), logarithmic=False),
        Scores(logarithms),
        Scores(logarithms + shift, shift=shift),
    ):
        found = scores.top(totals, count)
        torch.testing.assert_close(found.totals, expected.flatten(1).topk(count).values)
        picked = expected[torch.arange(3)[:, None], found.parents, found.tokens]
        torch.testing.assert_close(picked[found.totals.isfinite()], found.totals[found.totals.isfinite()])


def test_bans_leave_kept_logits_unchanged():
    logits = torch.randn(2, 1, 3, 20_000, generator=torch.Generator().manual_seed(0))
    before, expected = logits.clone(), logits[:, 0].log_softmax(-1)
    scores = Rule().score(Logits([WeightedLogits(logits, 1)]), keep_logits=True)
    for index in ((slice(None), slice(None), 7), (torch.tensor([[1]]), slice(None), torch.tensor([7, 9]))):
        scores.ban(*index)
        expected[index] = -torch.inf
    torch.testing.assert_close(scores.dense(), expected)
    assert torch.equal(logits, before)
