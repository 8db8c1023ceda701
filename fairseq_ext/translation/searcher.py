"""Searches for the translations of texts that the model can read, in batches of similar length."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Batch
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.workers import Results, Workers
from fairseq_ext.text.codec import Codec
from fairseq_ext.text.layouts import Direction, Tokens, leading_tags
from fairseq_ext.text.spans import ANY_KIND

Run = Callable[[Sequence[Batch]], list[Results]]


class Query(NamedTuple):
    text: str
    whole_beam: bool  # or only the best output


class Output(NamedTuple):
    text: str
    total: float  # of its tokens' log-probabilities
    confidence: float  # their mean
    cut: bool = False
    unknown: bool = False  # it has an <unk>
    repaired: bool = False


@dataclass
class Searcher:
    workers: Workers
    run: Run  # with the method's contrast
    method: MethodOptions
    codec: Codec
    hidden: Collection[int]
    direction: Direction
    batch_size: int
    batch_tokens: int

    def __post_init__(self) -> None:
        self._lead = len(leading_tags(self.workers.decoder.layout, self.direction))

    @property
    def options(self) -> SearchOptions:
        return self.workers.decoder.options

    def search(self, queries: Sequence[Query], run: Run | None = None, **settings: Any) -> list[list[Output]]:
        """Each one's outputs, best first. `settings` are a `Batch`'s."""
        sources = [self.codec.encode(query.text) for query in queries]
        results = self._in_batches(run or self.run, Batch(self.direction, sources, ids=range(len(sources)), **settings))
        return [
            list(map(self._output, found if query.whole_beam else found[:1]))
            for query, found in zip(queries, results, strict=True)
        ]

    def score(self, texts: Sequence[str], beginnings: Sequence[str]) -> list[float]:
        """The log-probability, without contrast, that each text's translation begins so."""
        targets = [self.codec.encode(text, target=True) for text in beginnings]
        sources = list(map(self.codec.encode, texts))
        batch = Batch(self.direction, sources, targets, method=self.method.without_contrast())
        results = zip(self._in_batches(self.workers.run, batch), targets, strict=True)
        return [float(found.token_scores[self._lead :][: len(target)].sum()) for (found,), target in results]

    def _output(self, hypothesis: Hypothesis) -> Output:
        tokens, scores = hypothesis.tokens.tolist(), hypothesis.token_scores[self._lead :].tolist()
        text = " ".join(ANY_KIND.sub("", self.codec.decode(tokens, self.hidden)).split())
        unknown = self.workers.decoder.special.unk in tokens
        return Output(text, sum(scores), sum(scores) / len(scores), hypothesis.cut, unknown, hypothesis.repaired)

    def _in_batches(self, run: Run, whole: Batch) -> Results:
        groups = list(self._groups(whole.sources))
        results: Results = [[] for _ in whole.sources]
        for group, found in zip(groups, run([whole.select(group) for group in groups]) if groups else (), strict=True):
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
