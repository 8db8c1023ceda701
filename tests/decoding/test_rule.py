"""The rule's shortcuts give what its plain formula gives."""

import pytest
import torch

from fairseq_ext.backends import softmax
from fairseq_ext.decoding import plausible
from fairseq_ext.decoding.rule import Logits, Rule, WeightedLogits


@pytest.mark.parametrize("offset", [0, -30, -70, -110, 55, 200])
@pytest.mark.parametrize("contrast", [(), (0.4,)])
@pytest.mark.parametrize("members", [1, 3])
def test_scores_do_not_depend_on_where_the_logits_lie(members, contrast, offset, monkeypatch):
    monkeypatch.setattr(softmax, "CACHED_LOGITS", 5000)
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
