"""Searches for the translations of texts that the model can read, in batches of similar length."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.screening import Screening
from fairseq_ext.judging.evidence import Evidence
from fairseq_ext.judging.judge import Verdict
from fairseq_ext.text.layouts import Direction, Tokens, leading_tags
from fairseq_ext.text.spans import ANY_KIND

UNSURE = -0.8  # a mean log-probability; above it, the support of unflagged output is not worth a second pass


class Query(NamedTuple):
    text: str
    whole_beam: bool  # or only the best output


class Output(NamedTuple):
    text: str
    total: float  # of its tokens' log-probabilities
    evidence: Evidence
    unknown: bool = False  # it has an <unk>
    repaired: bool = False
    judged: tuple[str, Verdict] | None = None  # a text, and the verdict that a worker has given on it


@dataclass
class Searcher:
    decoder: Decoder
    scorer: Runner
    runner: Runner  # for searches, with any repairs
    hidden: Collection[int]
    direction: Direction  # in the models' own codes
    languages: Direction  # as the user names them
    batch_size: int
    batch_tokens: int

    def __post_init__(self) -> None:
        self.tokenizer, self.options, self.method = self.decoder.tokenizer, self.decoder.options, self.decoder.method
        self._lead = len(leading_tags(self.decoder.layout, self.direction))

    def search(self, queries: Sequence[Query], runner: Runner | None = None, **settings: Any) -> list[list[Output]]:
        """Each one's outputs, best first. `settings` are a `Batch`'s."""
        sources = [self.tokenizer.encode(query.text) for query in queries]
        screening = Screening(self.languages, UNSURE)
        batch = Batch(self.direction, sources, ids=range(len(sources)), screening=screening, **settings)
        results = self._in_batches(runner or self.runner, batch)
        return [
            [self._output(each, found[0]) for each in (found if query.whole_beam else found[:1])]
            for query, found in zip(queries, results, strict=True)
        ]

    def score_beginnings(self, texts: Sequence[str], beginnings: Sequence[str]) -> list[float]:
        """The log-probability that each text's translation begins so."""
        lead, end = self._lead, len(self.decoder.layout.closing(self.direction))
        return [float(scores[lead:-end].sum()) for scores in self.token_scores(texts, beginnings)]

    def token_scores(self, texts: Sequence[str], translations: Sequence[str]) -> list[np.ndarray]:
        """The log-probabilities, without contrast, of each translation's tags, tokens and end."""
        encode, layout = self.tokenizer.encode, self.decoder.layout
        targets = [layout.as_continuation(encode(text, target=True)) for text in translations]
        batch = Batch(self.direction, list(map(encode, texts)), targets, method=self.method.without_contrast())
        return [found.token_scores for (found,) in self._in_batches(self.scorer, batch)]

    def _output(self, hypothesis: Hypothesis, best: Hypothesis) -> Output:
        tokens, scores = hypothesis.tokens.tolist(), hypothesis.token_scores[self._lead :].tolist()
        text = " ".join(ANY_KIND.sub("", self.tokenizer.decode(tokens, self.hidden)).split())
        unknown = self.tokenizer.special.unk in tokens
        support = best.evidence.support if best.evidence else None  # a beam's hypotheses are much alike
        evidence = hypothesis.evidence or Evidence(sum(scores) / len(scores), support, hypothesis.cut)
        judged = (text, hypothesis.verdict) if hypothesis.verdict else None
        return Output(text, sum(scores), evidence, unknown, hypothesis.repaired, judged)

    def _in_batches(self, runner: Runner, whole: Batch) -> Results:
        groups = list(self._groups(whole.sources))
        results: Results = [[] for _ in whole.sources]
        done = runner.run([whole.select(group) for group in groups]) if groups else []
        for group, found in zip(groups, done, strict=True):
            for index, hypotheses in zip(group, found, strict=True):
                results[index] = hypotheses
        return results

    def _groups(self, sources: Sequence[Tokens]) -> Iterator[list[int]]:
        """Places of sources of similar length."""
        group: list[int] = []
        for index in sorted(range(len(sources)), key=lambda index: len(sources[index])):
            if group and (len(group) == self.batch_size or (len(group) + 1) * len(sources[index]) > self.batch_tokens):
                yield group
                group = []
            group.append(index)
        if group:
            yield group
