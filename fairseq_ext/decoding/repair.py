"""`--contrast-when flagged`: decode plainly, and search again only where the judge doubts the result."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.remedies import remedies
from fairseq_ext.decoding.screening import Screening, text_judge
from fairseq_ext.judging.evidence import GOOD_SUPPORT, Evidence, support_of
from fairseq_ext.judging.judge import Judge
from fairseq_ext.judging.repairing import Reviewed, is_suspect, ranked
from fairseq_ext.text.layouts import Direction, Tokens

SURE = -0.5  # a mean log-probability; above it, support is all but never low, and its second pass is spared


@dataclass(eq=False)
class _Suspect:
    sentence: Batch  # of one
    remedies: Iterator[Batch]
    # Its candidates. The first is the plain translation.
    hypotheses: list[Hypothesis] = field(default_factory=list)
    reviews: list[Reviewed] = field(default_factory=list)
    searches: list[Batch] = field(default_factory=list)  # that found each
    seen: set[Tokens] = field(default_factory=set)

    @property
    def best(self) -> int:
        return ranked(self.reviews)[0]


Found = tuple[_Suspect, Batch, Hypothesis]


class Repairer:
    """Runs batches as `Workers` does. The suspects of all batches are searched again together."""

    def __init__(self, runner: Runner, decoder: Decoder, processes: int, judge: Judge | None = None) -> None:
        """Without a judge, a batch's direction names its languages."""
        self.runner, self.decoder, self.processes, self.judge = runner, decoder, processes, judge
        self.plain = decoder.method.without_contrast()
        self.sentences = self.flagged = self.replaced = 0
        self.reasons: Counter[str] = Counter()

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        batches = [
            each._replace(method=self.plain, screening=Screening(self._languages(each), SURE)) for each in batches
        ]
        results = self.runner.run(batches)
        suspects: dict[tuple[int, int], _Suspect] = {}
        for index, (batch, beams) in enumerate(zip(batches, results, strict=True)):
            suspects.update(((index, row), suspect) for row, suspect in self._suspects(batch, beams))
        size = max((len(batch.sources) for batch in batches), default=1)
        self._add([(x, x.sentence, each) for (index, row), x in suspects.items() for each in results[index][row]], size)
        waiting = list(suspects.values())
        while searches := {x: search for x in waiting if (search := self._next_search(x))}:
            beams = self._run_each(list(searches.values()), size)
            found = zip(searches.items(), beams, strict=True)
            self._add([(x, search, each) for (x, search), beam in found for each in beam], size)
            waiting = list(searches)
        repaired = {place: suspect for place, suspect in suspects.items() if suspect.best}
        for (index, row), hypotheses in zip(repaired, self._ranked([*repaired.values()], batches, size), strict=True):
            results[index][row] = hypotheses
        self.sentences += sum(map(len, results))
        self.flagged, self.replaced = self.flagged + len(suspects), self.replaced + len(repaired)
        return results

    def summary(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        outcome = f": {reasons}; {self.replaced:,} were repaired" if self.flagged else ""
        return f"flagged {self.flagged:,} of {self.sentences:,} sentences{outcome}"

    def _languages(self, batch: Batch) -> Direction:
        languages = Direction(*self.judge.languages) if self.judge else batch.direction
        text_judge(languages)  # before workers are forked
        return languages

    def _suspects(self, batch: Batch, beams: Results) -> Iterator[tuple[int, _Suspect]]:
        bests, least = [beam[0] for beam in beams], self.decoder.method.detached_below
        verdicts = [best.verdict for best in bests]
        if self.judge and self.judge.encoder:  # which the workers lack
            verdicts = [*self.judge.assess(*self._texts(batch.sources, bests, batch.direction))]
        for row, (best, verdict) in enumerate(zip(bests, verdicts, strict=True)):
            assert verdict and best.evidence
            verdict = best.evidence.applied(verdict, least)
            if is_suspect(verdict):
                self.reasons.update(verdict.flags or ["doubtful"])
                sentence = batch.select([row])._replace(screening=None, top_k=0)
                yield row, _Suspect(sentence, remedies(sentence, verdict, self.decoder, self._languages(batch)))

    def _next_search(self, suspect: _Suspect) -> Batch | None:
        return next(suspect.remedies, None) if is_suspect(suspect.reviews[suspect.best].verdict) else None

    def _add(self, found: Sequence[Found], size: int) -> None:
        """Searches score on different scales, so the new candidates are all scored again without contrast."""
        new: dict[Direction, list[Found]] = defaultdict(list)
        for suspect, search, hypothesis in found:
            if (tokens := tuple(hypothesis.tokens.tolist())) not in suspect.seen:
                suspect.seen.add(tokens)
                new[search.direction].append((suspect, search, hypothesis))
        for direction, own in new.items():
            sources, hypotheses = [search.sources[0] for _, search, _ in own], [each for _, _, each in own]
            judge = self.judge or text_judge(direction)
            verdicts = judge.assess(*self._texts(sources, hypotheses, direction))
            evidence = self._evidence(sources, hypotheses, direction, size)
            for (suspect, search, hypothesis), verdict, each in zip(own, verdicts, evidence, strict=True):
                if suspect.reviews and "detached" in suspect.reviews[0].verdict.flags:
                    each = each._replace(least_support=GOOD_SUPPORT)  # source contrast raises support by itself
                suspect.hypotheses.append(hypothesis._replace(verdict=verdict, evidence=each))
                suspect.reviews.append(Reviewed(each.applied(verdict, self.decoder.method.detached_below), each))
                suspect.searches.append(search)

    def _evidence(
        self, sources: Sequence[Tokens], hypotheses: Sequence[Hypothesis], direction: Direction, size: int
    ) -> Iterator[Evidence]:
        written = [self.decoder.written(each, direction) for each in hypotheses]
        nothing = [(self.decoder.tokenizer.filler,)] * len(sources)
        whole = Batch(direction, [*sources, *nothing], written * 2, targets_are_ended=True, method=self.plain)
        scored = [each for results in self.runner.run(whole.split(size)) for (each,) in results]
        totals = [float(each.token_scores[-len(own) :].sum()) for each, own in zip(scored, written * 2, strict=True)]
        for row, (hypothesis, own) in enumerate(zip(hypotheses, written, strict=True)):
            yield Evidence(totals[row] / len(own), support_of(totals[row], totals[len(sources) + row]), hypothesis.cut)

    def _ranked(self, suspects: Sequence[_Suspect], batches: Sequence[Batch], size: int) -> Results:
        """The candidates, best first. A store gets the distributions of the repair's own search."""
        results = [[x.hypotheses[place]._replace(repaired=place > 0) for place in ranked(x.reviews)] for x in suspects]
        if top_k := max((batch.top_k for batch in batches), default=0):
            passes = [
                search._replace(
                    targets=[self.decoder.written(best, search.direction)], targets_are_ended=True, top_k=top_k
                )
                for search, (best, *_) in zip((each.searches[each.best] for each in suspects), results, strict=True)
            ]
            for hypotheses, (scored,) in zip(results, self._run_each(passes, size), strict=True):
                hypotheses[0] = hypotheses[0]._replace(top=scored.top)
        return results

    def _run_each(self, sentences: Sequence[Batch], size: int) -> Results:
        """Each is a batch of one. Those with the same settings are joined, by length."""
        alike: Mapping[str, list[int]] = defaultdict(list)
        for place in sorted(range(len(sentences)), key=lambda place: len(sentences[place].sources[0])):
            each = sentences[place]
            alike[repr((each.direction, each.method, each.options, each.banned is None))].append(place)
        size = min(size, math.ceil(len(sentences) / self.processes)) or 1  # so that no worker is idle
        groups = [places[start : start + size] for places in alike.values() for start in range(0, len(places), size)]
        done = self.runner.run([Batch.joined([sentences[place] for place in group]) for group in groups])
        found = {
            place: x
            for group, results in zip(groups, done, strict=True)
            for place, x in zip(group, results, strict=True)
        }
        return [found[place] for place in range(len(sentences))]

    def _texts(
        self, sources: Sequence[Tokens], hypotheses: Sequence[Hypothesis], direction: Direction
    ) -> tuple[list[str], list[str]]:
        reader = self.decoder.reader
        outputs = [reader.output(self.decoder.written(each, direction), direction) for each in hypotheses]
        return list(map(reader.source, sources)), outputs
