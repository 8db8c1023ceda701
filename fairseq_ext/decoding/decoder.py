"""Translates and scores batches of bare token sequences."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from fairseq_ext.backends import kernels
from fairseq_ext.backends.fused.stacking import Stacker
from fairseq_ext.decoding.batch import Batch, Results
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.contrast import TERMS, contrastive_inputs
from fairseq_ext.decoding.contrast.base import Amateurs, Context, Inputs, Request
from fairseq_ext.decoding.forced import score_targets
from fairseq_ext.decoding.graphs import Graphs
from fairseq_ext.decoding.model import Model, ModelSet
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.decoding.pruned_search import PrunedSearch
from fairseq_ext.decoding.rule import Rule
from fairseq_ext.decoding.screening import Screening, TextReader, text_judge
from fairseq_ext.decoding.search import Limits, Search
from fairseq_ext.decoding.strategies import BeamStrategy, SamplingStrategy, SeededSamplingStrategy, StrategyFactory
from fairseq_ext.decoding.views import Encodings, Views, encoding_of
from fairseq_ext.errors import InputError
from fairseq_ext.judging.evidence import Evidence, support_of
from fairseq_ext.judging.oscillation import repeats_itself
from fairseq_ext.text.layouts import Direction, Tokens, leading_tags

logger = logging.getLogger(__name__)

SCORED_POSITIONS = 256  # given translations are scored in pieces of about this many positions
SPARE_TOKENS = 10  # in a fitted limit, for very short sources
MORE_ROOM = 4  # times the limit, for output that reached it


def build_decoder(
    models: ModelSet,
    method: MethodOptions,
    search: SearchOptions,
    *,
    seed: int = 1,
    nbest: int | None = None,
    strategy: StrategyFactory | None = None,
) -> "Decoder":
    """`nbest` limits the hypotheses that are returned. `strategy` is for the searches that only fairseq has."""
    without_graphs = [model.name for model in models if not _suits_graphs(model)]
    if method.cuda_graphs and without_graphs:
        raise InputError(f"--cuda-graphs needs a GPU and the fused backend, and {without_graphs[0]} runs otherwise")
    tokenizer = models.members[0].tokenizer
    return Decoder(
        models,
        method,
        _within_vocabulary(search, tokenizer.vocab_size),
        seed=seed,
        seeds_each_sentence=bool(method.save_soft_targets),  # a store may be finished later, or by shards
        length_ratio=tokenizer.length_ratio if method.fit_max_len else 0,
        nbest=nbest,
        strategy=strategy,
        graphs=None if without_graphs or method.no_cuda_graphs else Graphs(only_where_they_pay=not method.cuda_graphs),
        stacker=Stacker(),
    )


def _suits_graphs(model: Model) -> bool:
    is_cpu_without_kernels = model.backend.device.type == "cpu" and not kernels.ARE_USABLE
    return getattr(model.backend, "static_shapes", False) and not is_cpu_without_kernels


def _within_vocabulary(options: SearchOptions, vocab_size: int) -> SearchOptions:
    return replace(options, beam=min(options.beam, vocab_size - 1))


def _even_pieces(lengths: Sequence[int], most: int) -> list[list[int]]:
    """Places of similar lengths, which waste little on padding. Each piece's add up to about `most` or less."""
    order, total = np.argsort(lengths, kind="stable"), sum(lengths)
    pieces = np.cumsum(np.take(lengths, order)) * math.ceil(total / most) // (total + 1)
    return [order[pieces == piece].tolist() for piece in np.unique(pieces)]


@dataclass
class Decoder:
    loaded: ModelSet
    method: MethodOptions
    options: SearchOptions
    seed: int
    seeds_each_sentence: bool  # its samples then depend on its id alone, and not on its batch
    length_ratio: float  # with it, the length limit is fitted to each source
    nbest: int | None
    strategy: StrategyFactory | None
    graphs: Graphs | None
    stacker: Stacker

    def __post_init__(self) -> None:
        weights = self.method.member_weights(len(self.loaded.members))
        members = [replace(member, weight=w) for member, w in zip(self.loaded.members, weights, strict=True) if w]
        found = (term.amateurs(self.method, members, self.loaded.amateurs) for term in TERMS)
        self._amateurs = next(filter(None, found), Amateurs())
        self.models = ModelSet(members, self._amateurs.models, self.loaded.language_models)  # those that run
        self.layout, self.tokenizer, self.device = members[0].layout, members[0].tokenizer, members[0].backend.device
        self.reader = TextReader(members[0])
        self._inputs: dict[Direction, list[Inputs]] = {}

    @property
    def may_prune(self) -> bool:
        """Whether a beam search of which only the best is needed drops hypotheses."""
        repairs = self.method.contrast_when == "flagged"  # which look through the whole beam
        has_beam = self.options.beam > 1 and not (self.options.sampling or self.strategy)
        return self.method.fast and has_beam and self.device.type == "cpu" and kernels.ARE_USABLE and not repairs

    def prepare(self, direction: Direction) -> None:
        """Raises unless every model can be asked for this direction. Call it before workers are forked."""
        for model in (*self.models.members, *self.models.amateurs):
            model.layout.frame((), direction)
        for inputs in self._contrastive_inputs(direction):
            if not inputs.weights:
                logger.warning("%s has no effect", inputs.description)

    def _contrastive_inputs(self, direction: Direction) -> list[Inputs]:
        if direction not in self._inputs:
            context = Context(direction, [member.layout for member in self.models.members], self.tokenizer, self.seed)
            self._inputs[direction] = contrastive_inputs(self.method, context)
        return self._inputs[direction]

    @torch.inference_mode()
    def run(self, batch: Batch) -> Results:
        """Each sentence's hypotheses, best first; or, if the batch has targets, their scores."""
        if batch.method or batch.options:
            options = _within_vocabulary(batch.options or self.options, self.tokenizer.vocab_size)
            other = replace(self, method=batch.method or self.method, options=options)
            return other.run(batch._replace(method=None, options=None))
        encodings: Encodings = {}
        if batch.targets is not None:
            closing = () if batch.targets_are_ended else self.layout.closing(batch.direction)
            return [[each] for each in self._score(batch, [target + closing for target in batch.targets], encodings)]
        results = self._translate(batch, encodings)
        if batch.screening:
            self._screen(batch, batch.screening, results)
        if batch.top_k:
            # A second pass over the best hypothesis costs less than keeping the top k of every beam.
            written = [self.written(found[0], batch.direction) for found in results]
            for found, scored in zip(results, self._score(batch, written, encodings), strict=True):
                found[0] = found[0]._replace(top=scored.top)
        return [found[: self.nbest] for found in results]

    def written(self, hypothesis: Hypothesis, direction: Direction) -> Tokens:
        """Its tokens after any leading tags, with its end."""
        return tuple(hypothesis.tokens[len(leading_tags(self.layout, direction)) :].tolist())

    def _screen(self, batch: Batch, screening: Screening, results: Results) -> None:
        direction, written = batch.direction, [self.written(found[0], batch.direction) for found in results]
        outputs = [self.reader.output(tokens, direction) for tokens in written]
        verdicts = text_judge(screening.languages).assess(list(map(self.reader.source, batch.sources)), outputs)
        totals = [float(found[0].token_scores[-len(own) :].sum()) for found, own in zip(results, written, strict=True)]
        is_plain = not self.method.has_contrast()  # else the scores are no log-probabilities
        rows = [row for row, own in enumerate(written) if is_plain and totals[row] / len(own) < screening.support_below]
        without_source = Batch(direction, [(self.tokenizer.filler,)] * len(rows))
        scored = self._score(without_source, [written[row] for row in rows], {}) if rows else []
        priors = {
            row: float(each.token_scores[-len(written[row]) :].sum()) for row, each in zip(rows, scored, strict=True)
        }
        for row, found in enumerate(results):
            support = support_of(totals[row], priors[row]) if row in priors else None
            evidence = Evidence(totals[row] / len(written[row]), support, found[0].cut)
            found[0] = found[0]._replace(verdict=verdicts[row], evidence=evidence)

    def _translate(self, batch: Batch, encodings: Encodings) -> Results:
        results = self._search(batch, encodings)
        if self.length_ratio:
            rows = [row for row, found in enumerate(results) if self._needs_room(batch, row, found)]
            roomy = self._search(batch.select(rows), encodings, MORE_ROOM) if rows else []
            for row, found in zip(rows, roomy, strict=True):
                results[row] = found
        return results

    def _needs_room(self, batch: Batch, row: int, found: list[Hypothesis]) -> bool:
        """Also if the cut hypothesis is not the best: its forced end may have put a shorter one ahead."""
        cut = next((hypothesis for hypothesis in found if hypothesis.cut), None)
        if cut is None:
            return False
        output = self.reader.output(self.written(cut, batch.direction), batch.direction)
        return not repeats_itself(self.reader.source(batch.sources[row]), output)

    def _search(self, batch: Batch, encodings: Encodings, stretch: int = 1) -> Results:
        sources, direction = batch.sources, batch.direction
        rule = self._rule(direction)
        end = self.layout.closing(direction)[-1]
        views = Views(self.models, self._requests(sources, direction), encodings)
        views.group(self.stacker)
        strategy = self._strategy(batch, end, contrastive=rule.is_contrastive(views.logits()))
        pairs = zip(sources, batch.prefixes or [()] * len(sources), strict=True)
        limits = [self._limits(source, prefix, direction, stretch) for source, prefix in pairs]
        for row, banned in enumerate(batch.banned or ()):
            limits[row] = limits[row]._replace(banned=banned)
        only_best = batch.only_best or self.nbest == 1
        kind = PrunedSearch if only_best and self.may_prune else Search
        results = kind(views, rule, strategy, self.options, limits, self.tokenizer.special, end, self.graphs).run()
        return [
            [each._replace(cut=True) if len(each.tokens) > own.longest else each for each in found]
            for found, own in zip(results, limits, strict=True)
        ]

    def _strategy(self, batch: Batch, end: int, *, contrastive: bool) -> BeamStrategy:
        ids = batch.ids or range(len(batch.sources))
        if self.strategy:
            return self.strategy(torch.tensor(ids, device=self.device), batch.constraints, end)
        if batch.constraints is not None:
            raise InputError("a batch has constraints, and the generator was built without --constraints")
        if not self.options.sampling:
            return BeamStrategy()
        if self.seeds_each_sentence:
            return SeededSamplingStrategy(self.options, [(self.seed, n) for n in ids], contrastive=contrastive)
        return SamplingStrategy(self.options, contrastive=contrastive)

    def _score(self, batch: Batch, targets: Sequence[Tokens], encodings: Encodings) -> list[Hypothesis]:
        """`targets` have their end, but no leading tags."""
        rule, requests = self._rule(batch.direction), self._requests(batch.sources, batch.direction)
        most = SCORED_POSITIONS if self.device.type == "cpu" else 16 * SCORED_POSITIONS
        if len(set(batch.sources)) < len(batch.sources) and max(map(len, batch.sources)) <= self.source_room(
            batch.direction
        ):
            for member in self.models.members:  # one source's candidates lie in several pieces, and share an encoding
                encoding_of(member.backend, [member.layout.frame(*x) for own in requests for x in own], encodings)
        scored: dict[int, Hypothesis] = {}
        for rows in _even_pieces([len(requests[0]) * len(target) for target in targets], most):
            views = Views(self.models, [requests[row] for row in rows], encodings, [targets[row][:-1] for row in rows])
            scored.update(
                zip(rows, score_targets(views, rule, [targets[row] for row in rows], batch.top_k), strict=True)
            )
        return [scored[row] for row in range(len(targets))]

    def _rule(self, direction: Direction) -> Rule:
        method, amateurs = self.method, self._amateurs
        return Rule(
            average_probabilities=method.ensemble_mode == "prob",
            temperature=self.options.temperature,
            contrast_weights=tuple(weight for each in self._contrastive_inputs(direction) for weight in each.weights),
            amateur_weight=amateurs.weight,
            amateur_beta=amateurs.beta,
            plausibility=amateurs.plausibility if method.plausibility is None else method.plausibility,
        )

    def _requests(self, sources: Sequence[Tokens], direction: Direction) -> list[list[Request]]:
        """For each sentence the true input, then the contrastive ones in the order of the rule's weights."""
        inputs, room = self._contrastive_inputs(direction), self.source_room(direction)
        return [
            [(source, direction), *((other[:room], asked) for each in inputs for other, asked in each.requests(source))]
            for source in sources
        ]

    def source_room(self, direction: Direction) -> int:
        """How many tokens a bare source may have."""
        return min(
            model.backend.max_source_length - len(model.layout.frame((), direction).source)
            for model in (*self.models.members, *self.models.amateurs)
        )

    def _limits(self, source: Tokens, prefix: Tokens, direction: Direction, stretch: int) -> Limits:
        """fairseq's limits at batch size 1."""
        options, framed = self.options, self.layout.frame(source, direction)
        lead = framed.start[1:]
        if options.match_source_len:
            end = self.layout.closing(direction)[-1]
            shortest = longest = sum(token != end for token in framed.source)
        else:
            shortest, longest = (
                options.min_len,
                int(options.max_len_a * len(framed.source) + options.max_len_b),
            )
            if self.length_ratio:
                longest = stretch * max(longest, int(self.length_ratio * len(source)) + SPARE_TOKENS)
        room = min(
            model.backend.max_target_length - len(model.layout.frame(source, direction).start) for model in self.models
        )
        special = self.tokenizer.special
        may_open_quote = bool(prefix or not special.quotes or special.speech_openers & {*source[:1]})
        return Limits(lead + prefix, shortest, max(len(lead), min(longest, len(lead) + room)), may_open_quote)
