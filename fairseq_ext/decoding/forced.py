"""Scores given translations in one pass, and takes the teacher's distributions along them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends.base import pad_rows
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.rule import Logits, Rule
from fairseq_ext.decoding.scores import Scores
from fairseq_ext.decoding.views import Views
from fairseq_ext.text.layouts import Tokens


def score_targets(views: Views, rule: Rule, targets: Sequence[Tokens], top_k: int) -> Iterator[Hypothesis]:
    """A token that the rule makes impossible scores -inf."""
    logits = views.logits()
    scores = rule.score(logits)
    token_scores = scores.of(pad_rows(targets, 0, views.device))
    if views.lead:
        lead = torch.tensor([views.lead] * len(targets), device=views.device)
        token_scores = torch.cat([Scores(rule.plain(views.lead_logits())).of(lead), token_scores], dim=1)
    if token_scores.isnan().any():
        raise views.nan_error()
    top = [part.cpu().numpy() for part in _distributions(scores, rule, logits, top_k)] if top_k else None
    for row, (target, own) in enumerate(zip(targets, token_scores.cpu().numpy(), strict=True)):
        tokens, length = np.array(views.lead + target), len(target)
        own = own[: len(tokens)]
        yield Hypothesis(tokens, own, float(own.mean()), (top[0][row, :length], top[1][row, :length]) if top else None)


def _distributions(scores: Scores, rule: Rule, logits: Logits, k: int) -> tuple[Tensor, Tensor]:
    """The top k of softmax(score) at each position, (B, T, k). Where nothing is possible, those of p."""
    normaliser: Tensor | float = 0
    if rule.is_contrastive(logits) or logits.language_models:
        empty = scores.best_of_each() == -math.inf
        if empty.any():
            scores.replace(empty, rule.plain(logits))
        normaliser = scores.normaliser()[:, :, None]
    tokens, values = scores.top_of_each(k)
    return tokens, values - normaliser
