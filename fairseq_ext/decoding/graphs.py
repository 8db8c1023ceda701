"""CUDA graphs: several steps of beam search with no word from the host.

A graph holds one whole step: the models, the rule and the choice of hypotheses. The host replays it some times, reads
the candidates of all those steps at once, and does the bookkeeping then. Whatever is unusual, such as a forced token
or a sentence with no possible token, is left to the ordinary step.
Shapes: B sentences, W hypotheses.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends import cuda_graph
from fairseq_ext.backends.fused.fixed import FixedSession, Scratch, Shape, bucket
from fairseq_ext.backends.fused.stacking import StackedSession
from fairseq_ext.decoding.beams import Beams, survivors
from fairseq_ext.decoding.masks import Masks
from fairseq_ext.decoding.rule import Logits, Rule, WeightedLogits
from fairseq_ext.decoding.scores import Candidates
from fairseq_ext.decoding.views import Views, logits_of_views

logger = logging.getLogger(__name__)

STEPS = 8  # between two looks at the results
MOST_GRAPHS = 64
MEMORY_SHARE = 1 / 16  # of the GPU's, for one graph's KV caches. All graphs together take under four times that.
# Parameters times hypotheses. Beyond it a step's arithmetic outlasts its launches, and a graph only adds padding.
MOST_WORK = 2e11
TOLERANCES = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.5}  # in nats, between two kinds of step


class _Graph:
    def __init__(self, views: Views, sessions: list[FixedSession], rule: Rule, masks: Masks, size: Sequence[int]):
        self.sessions, self.rule, self.masks, device = sessions, rule, masks, views.device
        self.views = [group.views for group in views.groups]
        places = {rows: place for place, rows in enumerate(rows for group in views.groups for rows in group.members)}
        self.terms = [[(places[rows], rows.model.weight) for rows in part] for part in views.parts]
        self.tokens, self.parents = torch.zeros(2, *size, dtype=torch.long, device=device)
        self.totals = torch.zeros(size, device=device)
        self.too_short_for = torch.zeros(size[0], dtype=torch.long, device=device)  # steps
        self.ends = torch.tensor(masks.ends, device=device)
        # Each step writes its candidates to the next place of the log, so that a replay needs no other launch.
        self.log = torch.zeros(STEPS, 3, size[0], 2 * size[1], device=device)
        self.place = torch.zeros(1, dtype=torch.long, device=device)
        self.replay: Callable[[], None] | None = None
        self.is_checked = False

    def step(self) -> None:
        by_model = []
        for session, views in zip(self.sessions, self.views, strict=True):
            by_model += logits_of_views(session, views, self.tokens, self.parents)
        logits = Logits(*([WeightedLogits(by_model[place], weight) for place, weight in part] for part in self.terms))
        scores, width = self.rule.score(logits), self.tokens.size(1)
        self.masks.penalise(scores)
        self.masks.ban(scores, self.ends, self.too_short_for > 0)
        self.too_short_for -= 1
        candidates = scores.top(self.totals, 2 * width)
        self.log.index_copy_(0, self.place, candidates.packed()[None])
        self.place += 1
        chosen = survivors(candidates, self.ends, width, torch)[2]
        for state, new in zip((self.totals, self.tokens, self.parents), chosen, strict=True):
            state.copy_(new)

    def load(self, views: Views, beams: Beams, parents: np.ndarray, too_short_for: Sequence[int]) -> None:
        for session, lender in zip(self.sessions, _lenders(views), strict=True):
            session.borrow(lender)
        given = beams.totals, beams.tokens[:, :, -1], parents, np.array(too_short_for)
        for state, new in zip((self.totals, self.tokens, self.parents, self.too_short_for), given, strict=True):
            state.copy_(torch.from_numpy(np.concatenate([new, np.zeros((len(state) - len(new), *new.shape[1:]))])))
        self.place.zero_()


class _Trial(NamedTuple):
    """A new graph's first step, which the ordinary step is about to take again."""

    graph: _Graph
    best_totals: Tensor
    tolerance: float


class Graphs:
    """The graphs of one set of models. After a failure there are none."""

    def __init__(self, *, only_where_they_pay: bool) -> None:
        self.only_where_they_pay, self.has_failed = only_where_they_pay, False
        self.clear()

    def clear(self) -> None:
        self._graphs: OrderedDict[Any, _Graph] = OrderedDict()
        self._capture: cuda_graph.Capturer | None = None  # the memory of the old one goes with its last graph
        self._scratch = Scratch()
        self.trial: _Trial | None = None

    def run(
        self,
        views: Views,
        rule: Rule,
        masks: Masks,
        beams: Beams,
        parents: np.ndarray,
        too_short_for: Sequence[int],
        steps: int,
    ) -> list[Candidates] | None:
        """Each step's candidates, on the CPU. None, with nothing changed, if the ordinary step is to go on."""
        graph = None if self.has_failed else self._graph(views, rule, masks, (bucket(len(parents)), beams.width))
        if graph is None:
            return None
        load = partial(graph.load, views, beams, parents, too_short_for)
        if not (replay := graph.replay or self._record(graph, load)):
            return None
        load()
        steps = steps if graph.is_checked else 1
        for _ in range(steps):
            replay()
        found = graph.log.cpu()[:steps, :, : len(parents)].clone()
        if not graph.is_checked:
            self.trial = _Trial(graph, found[0, 0, :, 0], TOLERANCES[graph.sessions[0].cache.keys_values.dtype])
            return None
        if not found[:, 0, :, 0].isfinite().all():  # a sentence ran out of tokens
            return None
        for session, lender in zip(graph.sessions, _lenders(views), strict=True):
            session.hand_back(lender, steps)
        views.width = beams.width
        return list(map(Candidates.unpacked, found))

    def check_trial(self, ordinary: Candidates) -> None:
        """A graph is used only once its first step has agreed with the ordinary one."""
        trial, self.trial = self.trial, None
        if trial is None:
            return
        goes_on = trial.best_totals != -torch.inf  # the ordinary step finds a token where the rule leaves none
        if torch.allclose(trial.best_totals[goes_on], ordinary.totals[goes_on, 0], 0, trial.tolerance):
            trial.graph.is_checked = bool(goes_on.any())
        else:
            self._give_up("its scores differ from the ordinary step's")

    def _record(self, graph: _Graph, load: Callable[[], None]) -> Callable[[], None] | None:
        load()
        try:
            self._capture = self._capture or cuda_graph.Capturer()
            graph.replay = self._capture(graph.step)
            graph.log.zero_()  # or a replay that does nothing would pass its trial on the warm-up's result
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._give_up(f"it cannot be captured: {str(error).splitlines()[0]}")
        return graph.replay

    def _give_up(self, reason: str) -> None:
        logger.warning("decoding goes on without CUDA graphs, and so more slowly. One failed, since %s", reason)
        self.has_failed = True
        self.clear()

    def _graph(self, views: Views, rule: Rule, masks: Masks, size: tuple[int, int]) -> _Graph | None:
        """The least recently used one makes room."""
        lenders, groups = _lenders(views), views.groups
        if any(lender.cache.outgrows_window(STEPS) for lender in lenders):  # a graph's attention sees every token
            return None
        shapes = [Shape.of(x, size[0] * group.views, size[1], STEPS) for x, group in zip(lenders, groups, strict=True)]
        models = tuple(
            tuple((id(rows.model.backend), rows.model.weight, rows.model.weakening) for rows in part)
            for part in (*views.parts, *(group.members for group in groups))
        )
        key = (models, rule, masks, size, *shapes)
        if key not in self._graphs:
            if not self._is_worthwhile(views, shapes):
                return None
            if len(self._graphs) >= MOST_GRAPHS:
                self._graphs.popitem(last=False)
            fixed = [
                FixedSession(lender, shape, partial(self._scratch.take, place))
                for place, (lender, shape) in enumerate(zip(lenders, shapes, strict=True))
            ]
            self._graphs[key] = _Graph(views, fixed, rule, masks, size)
        self._graphs.move_to_end(key)
        return self._graphs[key]

    def _is_worthwhile(self, views: Views, shapes: Sequence[Shape]) -> bool:
        cache_bytes = sum(shape.cache_bytes(lender) for shape, lender in zip(shapes, _lenders(views), strict=True))
        work = sum(
            shape.rows * shape.width * rows.model.parameters
            for shape, group in zip(shapes, views.groups, strict=True)
            for rows in group.members
        )
        fits = cache_bytes <= MEMORY_SHARE * cuda_graph.total_memory(views.device)
        return fits and not (self.only_where_they_pay and work > MOST_WORK)


def _lenders(views: Views) -> list[StackedSession]:
    return [cast(StackedSession, group.session) for group in views.groups]
