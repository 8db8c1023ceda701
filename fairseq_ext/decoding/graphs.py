"""`--cuda-graphs`: several steps of beam search with no word from the host.

A graph holds one whole step: the models, the rule and the choice of hypotheses. The host replays it some times, reads
the candidates of all those steps at once, and does the bookkeeping then. Whatever is unusual, such as a forced token
or a sentence with no possible token, is left to the ordinary step.
Shapes: B sentences, W hypotheses.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fairseq_ext.backends import cuda_graph
from fairseq_ext.backends.fused.fixed import FixedSession, Shape, bucket
from fairseq_ext.backends.fused.layers import Stack
from fairseq_ext.backends.fused.stacking import shape_of, stacked
from fairseq_ext.decoding.beams import Beams, survivors
from fairseq_ext.decoding.masks import Masks
from fairseq_ext.decoding.rule import Logits, Rule, WeightedLogits
from fairseq_ext.decoding.scores import Candidates
from fairseq_ext.decoding.views import ModelRows, Views

STEPS = 8  # between two looks at the results
MOST_GRAPHS = 24  # each has its own caches

Group = list[ModelRows]  # models that run stacked


class _Graph:
    def __init__(
        self,
        views: Views,
        groups: Sequence[Group],
        sessions: list[FixedSession],
        rule: Rule,
        masks: Masks,
        size: tuple[int, int],
    ) -> None:
        self.sessions, self.rule, self.masks, device = sessions, rule, masks, views.device
        self.views = [group[0].views for group in groups]
        places = {rows: place for place, rows in enumerate(rows for group in groups for rows in group)}
        self.terms = [[(places[rows], rows.model.weight) for rows in part] for part in views.parts]
        self.tokens, self.parents = torch.zeros(2, *size, dtype=torch.long, device=device)
        self.totals = torch.zeros(size, device=device)
        self.too_short_for = torch.zeros(size[0], dtype=torch.long, device=device)  # steps
        self.ends = torch.tensor(masks.ends, device=device)
        self.candidates = torch.zeros(3, size[0], 2 * size[1], dtype=torch.float64, device=device)
        self.replay: Callable[[], None] | None = None

    def step(self) -> None:
        by_model = []
        for session, views in zip(self.sessions, self.views, strict=True):
            tokens, parents = (x[:, None].expand(-1, views, -1).flatten(0, 1) for x in (self.tokens, self.parents))
            by_model += [logits.unflatten(0, (-1, views)) for logits in session.step_all(tokens, parents)]
        logits = Logits(*([WeightedLogits(by_model[place], weight) for place, weight in part] for part in self.terms))
        scores, width = self.rule.score(logits), self.tokens.size(1)
        self.masks.penalise(scores)
        self.masks.ban(scores, self.ends, self.too_short_for > 0)
        self.too_short_for -= 1
        candidates = scores.top(self.totals, 2 * width)
        self.candidates.copy_(torch.stack([part.double() for part in candidates]))
        chosen = survivors(candidates, self.ends, width, torch)[2]
        for state, new in zip((self.totals, self.tokens, self.parents), chosen, strict=True):
            state.copy_(new)

    def load(self, groups: Sequence[Group], beams: Beams, parents: np.ndarray, too_short_for: Sequence[int]) -> None:
        for session, group in zip(self.sessions, groups, strict=True):
            session.borrow([rows.session for rows in group])
        given = beams.totals, beams.tokens[:, :, -1], parents, np.array(too_short_for)
        for state, new in zip((self.totals, self.tokens, self.parents, self.too_short_for), given, strict=True):
            state.zero_()[: len(new)] = torch.from_numpy(new)


class Graphs:
    """The graphs of one set of models. The least recently used one makes room."""

    def __init__(self) -> None:
        self._graphs: OrderedDict[Any, _Graph] = OrderedDict()
        self._capture = cuda_graph.Capturer()
        self._shapes: dict[int, int] = {}  # a number for each decoder, equal for those that stack
        self._kinds: dict[Any, int] = {}
        self._stacked: dict[tuple[int, ...], Stack] = {}

    def clear(self) -> None:
        self._graphs.clear()
        self._capture = cuda_graph.Capturer()  # the memory of the old one goes with its last graph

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
        """Each step's candidates, on the CPU. None, with nothing changed, if a sentence ran out of tokens."""
        groups, sentences = self._groups(views), len(parents)
        graph = self._graph(views, groups, rule, masks, (bucket(sentences), beams.width))
        if graph.replay is None:
            graph.load(groups, beams, parents, too_short_for)
            graph.replay = self._capture(graph.step)
        graph.load(groups, beams, parents, too_short_for)
        log = []
        for _ in range(steps):
            graph.replay()
            log.append(graph.candidates[:, :sentences].clone())
        found = torch.stack(log).cpu()
        if not found[:, 0, :, 0].isfinite().all():
            return None
        for session, group in zip(graph.sessions, groups, strict=True):
            session.hand_back([rows.session for rows in group], steps)
        views.width = beams.width
        return [Candidates(totals.float(), tokens.long(), parents.long()) for totals, tokens, parents in found]

    def _groups(self, views: Views) -> list[Group]:
        alike: dict[Any, Group] = defaultdict(list)
        for rows in (rows for part in views.parts for rows in part):
            session: Any = rows.session
            if id(session.decoder) not in self._shapes:
                kind = shape_of(session.decoder)
                self._shapes[id(session.decoder)] = self._kinds.setdefault(kind, len(self._kinds))
            alike[self._shapes[id(session.decoder)], rows.views, rows.model.weakening, session.cache.used].append(rows)
        return list(alike.values())

    def _graph(self, views: Views, groups: Sequence[Group], rule: Rule, masks: Masks, size: tuple[int, int]) -> _Graph:
        sessions: list[list[Any]] = [[rows.session for rows in group] for group in groups]
        shapes = [
            Shape.of(own, size[0] * group[0].views, size[1], STEPS) for own, group in zip(sessions, groups, strict=True)
        ]
        models = tuple(
            tuple((id(r.model.backend), r.model.weight, r.model.weakening) for r in part)
            for part in (*views.parts, *groups)
        )
        key = (models, rule, masks, size, *shapes)
        if key not in self._graphs:
            if len(self._graphs) >= MOST_GRAPHS:
                self._graphs.popitem(last=False)
            fixed = [FixedSession(own, self._stack(own), shape) for own, shape in zip(sessions, shapes, strict=True)]
            self._graphs[key] = _Graph(views, groups, fixed, rule, masks, size)
        self._graphs.move_to_end(key)
        return self._graphs[key]

    def _stack(self, sessions: Sequence[Any]) -> Stack:
        key = tuple(id(session.decoder) for session in sessions)
        if key not in self._stacked:
            self._stacked[key] = stacked([session.decoder for session in sessions])
        return self._stacked[key]
