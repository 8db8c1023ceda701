"""The scoring rule: from the logits of every view to one score for each token.

Input contrast follows Sennrich, Vamvas and Mohammadshahi (2024), and the amateur follows Waldendorf,
Haddow and Birch (2024). Shapes: B sentences, W hypotheses (or positions), V tokens in the vocabulary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends import softmax
from fairseq_ext.decoding.plausible import ALL, AllTokens, at_least
from fairseq_ext.decoding.scores import Scores, log_or_impossible

LEAST_LOGARITHM = -1e4  # stands for log 0 where a score must stay finite


class WeightedLogits(NamedTuple):
    """One model's logits, and its weight in its mixture."""

    logits: Tensor
    weight: float


class Logits(NamedTuple):
    members: Sequence[WeightedLogits]  # (B, inputs, W, V): the true input, then each contrastive one
    amateurs: Sequence[WeightedLogits] = ()  # (B, 1, W, V)
    language_models: Sequence[WeightedLogits] = ()  # (B, 1, W, V)


@dataclass(frozen=True)
class Rule:
    average_probabilities: bool = True
    temperature: float = 1.0
    contrast_weights: tuple[float, ...] = ()  # one for each contrastive input
    amateur_weight: float | None = None  # None: it follows the members' confidence
    amateur_beta: float = 0.0
    plausibility: float = 0.0

    def is_contrastive(self, logits: Logits) -> bool:
        return bool(self.contrast_weights or self.plausibility or logits.amateurs)

    def score(self, logits: Logits, *, keep_logits: bool = False) -> Scores:
        """(B, W, V), not renormalised. Unless `keep_logits`, they may share memory with the logits."""
        mixes_probabilities = self.average_probabilities and len(logits.members) > 1
        if not (self.is_contrastive(logits) or mixes_probabilities):
            mean = self._mean_logits(logits.members)[:, 0]
            normaliser = None if logits.language_models else softmax.log_normaliser(mean)
            if normaliser is None:
                return Scores(_add_language_models(mean.log_softmax(-1), logits))
            return Scores(mean.clone() if keep_logits else mean, shift=normaliser)
        probabilities = self._mix(logits.members)
        tokens = ALL
        if self.plausibility or logits.amateurs:
            confidence = probabilities[:, 0].amax(-1, keepdim=True)
            if self.plausibility:
                tokens = at_least(probabilities[:, 0], self.plausibility * confidence)
            confidence = tokens.pick(confidence)
        p = s = tokens.pick(probabilities[:, 0])
        for index, weight in enumerate(self.contrast_weights, 1):
            s = torch.sub(s, tokens.pick(probabilities[:, index]), alpha=weight, out=None if s is p else s)
        if self.plausibility:
            s = s.masked_fill_(p < self.plausibility * confidence, 0)
        if not (logits.amateurs or logits.language_models):
            return Scores(tokens.spread(s, 0), logarithmic=False)
        scores = log_or_impossible(s)
        if logits.amateurs:
            gamma = 1 - confidence**self.amateur_beta if self.amateur_weight is None else self.amateur_weight
            # Where the amateur rules a token out as well, -inf + inf would give NaN.
            scores -= self._mix_logarithms(logits.amateurs, tokens).clamp_(min=LEAST_LOGARITHM).mul_(gamma)
        return Scores(_add_language_models(tokens.spread(scores, -math.inf), logits))

    def plain(self, logits: Logits) -> Tensor:
        """log p, with any language model: what a token scores when it is forced or nothing else is left."""
        return _add_language_models(self._mix_logarithms(logits.members), logits)

    def _mix(self, models: Sequence[WeightedLogits]) -> Tensor:
        """The mixture's probabilities for every input. -> (B, inputs, W, V)."""
        if not self.average_probabilities:
            return softmax.mixture([self._mean_logits(models)], [1.0])
        total = sum(weight for _, weight in models)
        tempered = [logits if self.temperature == 1 else self._temper(logits) for logits, _ in models]
        return softmax.mixture(tempered, [weight / total for _, weight in models])

    def _mix_logarithms(self, models: Sequence[WeightedLogits], tokens: AllTokens = ALL) -> Tensor:
        """The mixture for the true input, as logarithms that do not underflow. -> (B, W, V)."""
        models = [WeightedLogits(logits[:, 0], weight) for logits, weight in models]
        if len(models) == 1 or not self.average_probabilities:
            return tokens.log_softmax(self._mean_logits(models))
        total = sum(weight for _, weight in models)
        weighted = [tokens.log_softmax(self._temper(logits)).add_(math.log(w / total)) for logits, w in models]
        return torch.stack(weighted).logsumexp(0)

    def _mean_logits(self, models: Sequence[WeightedLogits]) -> Tensor:
        if len(models) == 1:
            return self._temper(models[0].logits)
        divisor = self.temperature * sum(weight for _, weight in models)
        mean = models[0].logits.float() * (models[0].weight / divisor)
        for logits, weight in models[1:]:
            mean.add_(logits, alpha=weight / divisor)
        return mean

    def _temper(self, logits: Tensor) -> Tensor:
        return logits.float() if self.temperature == 1 else logits.float() / self.temperature


def _add_language_models(scores: Tensor, logits: Logits) -> Tensor:
    for model_logits, weight in logits.language_models:
        scores.add_(model_logits[:, 0].float().log_softmax(-1), alpha=weight)
    return scores
