"""Translates and scores batches of bare token sequences with a cast of models."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.forced import score_targets
from fairseq_ext.decoding.graphs import Graphs
from fairseq_ext.decoding.options import AMATEUR_PLAUSIBILITY, DEFAULT_BETA, MethodOptions, SearchOptions
from fairseq_ext.decoding.rule import Rule
from fairseq_ext.decoding.search import Limits, Search, SpecialTokens
from fairseq_ext.decoding.sources import SourcePool
from fairseq_ext.decoding.strategies import BeamStrategy, choose_strategy
from fairseq_ext.decoding.views import Encodings, ModelSet, Request, Views
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction, Layout, Tokens, leading_tags

logger = logging.getLogger(__name__)

SCORED_POSITIONS = 256  # given translations are scored in pieces of about this many positions
COLUMNS = ("sources", "targets", "prefixes", "ids")
SPARE_TOKENS = 10  # in a fitted limit, for very short sources
MORE_ROOM = 4  # times the limit, for output that reached it


class Screen(Protocol):
    """Reads the text behind a source's and an output's tokens."""

    def __call__(self, source: Tokens, output: Tokens, direction: Direction) -> tuple[str, ...]:
        """The faults."""

    def loops(self, source: Tokens, output: Tokens) -> bool: ...


class Batch(NamedTuple):
    """Bare sentences of one direction. All else that is given has one entry for each of them."""

    direction: Direction
    sources: Sequence[Tokens]
    targets: Sequence[Tokens] | None = None  # to score, in place of a search
    prefixes: Sequence[Tokens] | None = None  # forced after any leading tags
    constraints: Tensor | None = None  # as fairseq packs them
    ids: Sequence[int] | None = None  # the sentences' numbers in their input
    top_k: int = 0  # give the best hypothesis its distributions, over this many words
    method: MethodOptions | None = None  # in place of the decoder's own
    options: SearchOptions | None = None  # likewise
    screen: int = 0  # look for faults in this many hypotheses, and put the first with the fewest first

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """The sentences of batches that are alike in all else."""
        first = batches[0]
        names = [name for name in COLUMNS if getattr(first, name) is not None]
        columns: dict[str, Any] = {name: [x for batch in batches for x in getattr(batch, name)] for name in names}
        if first.constraints is not None:
            rows = [row for batch in batches for row in cast(Tensor, batch.constraints)]
            columns["constraints"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return first._replace(**columns)

    def select(self, rows: Sequence[int]) -> "Batch":
        columns = {name: getattr(self, name) for name in COLUMNS}
        chosen: dict[str, Any] = {name: [x[row] for row in rows] for name, x in columns.items() if x is not None}
        return self._replace(**chosen, constraints=None if self.constraints is None else self.constraints[list(rows)])

    def split(self, most: int) -> list["Batch"]:
        """Even pieces of at most `most` sentences."""
        count = len(self.sources)
        return [self.select(rows.tolist()) for rows in np.array_split(np.arange(count), -(-count // most))]


def active_models(loaded: ModelSet, method: MethodOptions) -> ModelSet:
    """The models that a method uses, with its weights, out of those that are loaded."""
    weights = method.member_weights(len(loaded.members))
    members = [replace(member, weight=w) for member, w in zip(loaded.members, weights, strict=True) if w]
    amateurs = loaded.amateurs if method.amateur else []
    if weakening := method.weakening():
        for member in members:
            member.backend.check_weakening(weakening)
        amateurs = [replace(member, weakening=weakening) for member in members]
    return ModelSet(members, amateurs, loaded.language_models)


def wrong_languages(method: MethodOptions, layout: Layout, direction: Direction) -> list[str]:
    """The languages to contrast with. Raises if they are unknown, or weigh too much together."""
    if not method.language_contrast:
        return []
    target = layout.language(direction.target)
    codes = [code.strip() for code in method.contrast_langs.split(",")]
    if "src" in codes and not direction.source:
        raise InputError("--contrast-langs has src, but the source language is not known")
    codes = [direction.source if code == "src" else code for code in codes]
    distinct = {layout.language(code): code for code in codes}
    languages = [code for language, code in distinct.items() if language != target]
    total = method.source_contrast + method.language_contrast * len(languages)
    if total > 1 + 1e-9:
        raise InputError(
            f"the contrast weights add up to {total:g}, and the limit is 1: --source-contrast "
            f"{method.source_contrast:g}, and --language-contrast {method.language_contrast:g} for each of "
            f"{', '.join(languages)}"
        )
    return languages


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
    special: SpecialTokens
    vocabulary_size: int
    pool: SourcePool = field(default_factory=SourcePool)
    stock_strategy: Any = None  # fairseq's strategy for sampling, diverse beams or constraints
    screen: Screen | None = None
    graphs: Graphs | None = None
    nbest: int | None = None  # how many hypotheses of a sentence to return, if not all
    sampling_seed: int | None = None  # with it, a sentence's samples depend on its id alone, and not on its batch

    def __post_init__(self) -> None:
        self.cast = active_models(self.loaded, self.method)
        self.layout = self.cast.members[0].layout
        self._wrong_languages: dict[Direction, list[str]] = {}

    def prepare(self, direction: Direction) -> list[str]:
        """Check that every model can be asked for this direction. Returns the languages to contrast with."""
        if direction not in self._wrong_languages:
            for model in (*self.cast.members, *self.cast.amateurs):
                model.layout.frame((), direction)
            languages = self.wrong_languages(self.method, direction)
            if self.method.language_contrast and not languages:
                logger.warning("--language-contrast has no effect: --contrast-langs names only the target")
            self._wrong_languages[direction] = languages
        return self._wrong_languages[direction]

    def wrong_languages(self, method: MethodOptions, direction: Direction) -> list[str]:
        """Raises unless every member can be asked for them."""
        languages, *_ = [wrong_languages(method, member.layout, direction) for member in self.cast.members]
        return languages

    @torch.inference_mode()
    def run(self, batch: Batch) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first; or, if the batch has targets, their scores."""
        if batch.method or batch.options:
            other = replace(self, method=batch.method or self.method, options=batch.options or self.options)
            return other.run(batch._replace(method=None, options=None))
        encodings: Encodings = {}
        if batch.targets is not None:
            closing = self.layout.closing(batch.direction)
            return [
                [scored] for scored in self._score(batch, [target + closing for target in batch.targets], encodings)
            ]
        results = self._translate(batch, encodings)
        if batch.screen:
            for source, found in zip(batch.sources, results, strict=True):
                self._put_sound_first(source, found, batch)
        if batch.top_k:
            # A second pass over the best hypothesis costs less than keeping the top k of every beam.
            lead = len(leading_tags(self.layout, batch.direction))
            written = [tuple(found[0].tokens[lead:].tolist()) for found in results]
            for found, scored in zip(results, self._score(batch, written, encodings), strict=True):
                found[0] = found[0]._replace(top=scored.top)
        return [found[: self.nbest] for found in results]

    def _put_sound_first(self, source: Tokens, found: list[Hypothesis], batch: Batch) -> None:
        assert self.screen
        faults = []
        for hypothesis in found[: batch.screen]:
            faults.append(self.screen(source, tuple(hypothesis.tokens.tolist()), batch.direction))
            if not faults[-1]:
                break
        fewest = min(faults, key=len)
        found.insert(0, found.pop(faults.index(fewest))._replace(faults=fewest))

    def _translate(self, batch: Batch, encodings: Encodings) -> list[list[Hypothesis]]:
        results = self._search(batch, encodings)
        if self.options.length_ratio and self.screen:
            rows = [row for row, found in enumerate(results) if self._needs_room(batch.sources[row], found)]
            roomy = self._search(batch.select(rows), encodings, MORE_ROOM) if rows else []
            for row, found in zip(rows, roomy, strict=True):
                results[row] = found
        return results

    def _needs_room(self, source: Tokens, found: list[Hypothesis]) -> bool:
        """Also if the cut hypothesis is not the best: its forced end may have put a shorter one ahead."""
        cut = next((hypothesis for hypothesis in found if hypothesis.cut), None)
        return bool(cut and self.screen and not self.screen.loops(source, tuple(cut.tokens.tolist())))

    def _search(self, batch: Batch, encodings: Encodings, stretch: int = 1) -> list[list[Hypothesis]]:
        sources, direction = batch.sources, batch.direction
        rule = self._rule(direction)
        end = self.layout.closing(direction)[-1]
        views = Views(self.cast, self._requests(sources, direction), encodings)
        strategy = choose_strategy(
            self.stock_strategy,
            ids=torch.tensor(batch.ids or range(len(sources)), device=views.device),
            constraints=batch.constraints,
            beam_size=self.options.beam_size,
            end=end,
            seed=self.sampling_seed,
            contrastive=rule.is_contrastive(views.logits()),
        )
        pairs = zip(sources, batch.prefixes or [()] * len(sources), strict=True)
        limits = [self._limits(source, prefix, direction, stretch) for source, prefix in pairs]
        is_plain_search = type(strategy) is BeamStrategy and not self.options.no_repeat_ngram_size
        graphs = self.graphs if is_plain_search else None
        results = Search(views, rule, strategy, self.options, limits, self.special, end, graphs).run()
        return [
            [each._replace(cut=True) if len(each.tokens) > own.longest else each for each in found]
            for found, own in zip(results, limits, strict=True)
        ]

    def _score(self, batch: Batch, targets: Sequence[Tokens], encodings: Encodings) -> list[Hypothesis]:
        """`targets` have their end, but no leading tags."""
        rule, requests = self._rule(batch.direction), self._requests(batch.sources, batch.direction)
        most = SCORED_POSITIONS if self.cast.members[0].backend.device.type == "cpu" else 16 * SCORED_POSITIONS
        scored: dict[int, Hypothesis] = {}
        for rows in _even_pieces([len(requests[0]) * len(target) for target in targets], most):
            views = Views(self.cast, [requests[row] for row in rows], encodings, [targets[row][:-1] for row in rows])
            scored.update(
                zip(rows, score_targets(views, rule, [targets[row] for row in rows], batch.top_k), strict=True)
            )
        return [scored[row] for row in range(len(targets))]

    def _rule(self, direction: Direction) -> Rule:
        method = self.method
        sources = method.contrast_sources if method.source_contrast else 0
        default_plausibility = AMATEUR_PLAUSIBILITY if self.cast.amateurs else 0.0
        return Rule(
            average_probabilities=method.ensemble_mode == "prob",
            temperature=self.options.temperature,
            contrast_weights=(method.source_contrast / method.contrast_sources,) * sources
            + (method.language_contrast,) * len(self.prepare(direction)),
            amateur_weight=method.amateur_weight,
            amateur_beta=DEFAULT_BETA if method.amateur_beta is None else method.amateur_beta,
            plausibility=default_plausibility if method.plausibility is None else method.plausibility,
        )

    def _requests(self, sources: Sequence[Tokens], direction: Direction) -> list[list[Request]]:
        """For each sentence the true input, then the contrastive ones in the order of the rule's weights."""
        count = self.method.contrast_sources if self.method.source_contrast else 0
        wrong = [direction._replace(target=language) for language in self.prepare(direction)]
        room = self.source_room(direction)
        return [
            [
                (source, direction),
                *((other[:room], direction) for other in (self.pool.choose(source, count) if count else ())),
                *((source, other) for other in wrong),
            ]
            for source in sources
        ]

    def source_room(self, direction: Direction) -> int:
        """How many tokens a bare source may have."""
        return min(
            model.backend.max_source_length - len(model.layout.frame((), direction).source)
            for model in (*self.cast.members, *self.cast.amateurs)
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
            if options.length_ratio:
                longest = stretch * max(longest, int(options.length_ratio * len(source)) + SPARE_TOKENS)
        room = min(
            model.backend.max_target_length - len(model.layout.frame(source, direction).start)
            for model in (*self.cast.members, *self.cast.amateurs, *self.cast.language_models)
        )
        may_open_quote = bool(prefix or not self.special.quotes or self.special.speech_openers & {*source[:1]})
        return Limits(lead + prefix, shortest, max(len(lead), min(longest, len(lead) + room)), may_open_quote)
