"""Chooses each sentence's translation among the candidates of one group of models, or of several."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.decoding.batch import Runner
from fairseq_ext.judging.choosing import Candidate, Weighting
from fairseq_ext.text.spans import Marked
from fairseq_ext.translation.pairs import Pair
from fairseq_ext.translation.sentences import Choice, SentenceTranslator

Pool = list[tuple[Candidate, Choice]]


class Combiner:
    """Translates and scores as a `SentenceTranslator` does."""

    def __init__(self, groups: Sequence[SentenceTranslator], weighting: Weighting, count: int) -> None:
        """Each group offers `count` candidates."""
        self.groups, self.weighting, self.count = groups, weighting, count

    def split_to_fit(self, sentence: Marked) -> list[Marked]:
        parts = [sentence]
        for group in self.groups:
            parts = [piece for part in parts for piece in group.split_to_fit(part)]
        return parts

    def translate(
        self, sentences: Sequence[Marked], count: int = 1, first_runner: Runner | None = None
    ) -> list[list[Choice]]:
        ranked = []
        for pool in self.pools(sentences, max(count, self.count)):
            merits = self.weighting.merits([candidate for candidate, _ in pool])
            order = np.argsort(-merits, kind="stable")
            ranked.append([pool[place][1]._replace(merit=float(merits[place])) for place in order])
        return ranked

    def pools(self, sentences: Sequence[Marked], count: int) -> list[Pool]:
        """Each sentence's candidates, with the judge's verdicts and the groups' mean score for each."""
        by_group = [group.translate(sentences, count) for group in self.groups]
        pools = [
            [(system, choice) for system, choices in enumerate(row) for choice in choices]
            for row in zip(*by_group, strict=True)
        ]
        pairs = [[(x.restored(), choice.text) for _, choice in pool] for x, pool in zip(sentences, pools, strict=True)]
        # A model may well be sure of a copy or a loop, so those get no score, and count as the worst.
        contested = (
            pair
            for pool, own in zip(pools, pairs, strict=True)
            for (_, choice), pair in zip(pool, own, strict=True)
            if len(set(own)) > 1 and not choice.verdict.fault and self.can_score(*pair)
        )
        wanted = list(dict.fromkeys(contested)) if self.weighting.coefficients.score else []
        scores = dict(zip(wanted, self.score([[pair] for pair in wanted]), strict=True))
        return [
            [
                (Candidate(choice.text, system, choice.verdict, scores.get(pair)), choice)
                for (system, choice), pair in zip(pool, own, strict=True)
            ]
            for pool, own in zip(pools, pairs, strict=True)
        ]

    def can_score(self, source: str, translation: str) -> bool:
        return all(group.can_score(source, translation) for group in self.groups)

    def score(self, texts: Sequence[Sequence[Pair]]) -> list[float]:
        scores = [group.score(texts) for group in self.groups]
        return np.average(scores, axis=0, weights=self.weighting.systems).tolist() if texts else []
