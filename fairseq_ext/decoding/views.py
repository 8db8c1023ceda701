"""Runs every view of a batch. A view is a model, an input and a forced start.

The views of one model are rows of one batch, sentence by sentence, and equal sources are encoded once.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.backends.base import Backend, Session, flat_rows, pad_rows
from fairseq_ext.backends.fused.stacking import StackedSession, Stacker
from fairseq_ext.decoding.contrast.base import Request
from fairseq_ext.decoding.model import Model, ModelSet
from fairseq_ext.decoding.rule import Logits, WeightedLogits
from fairseq_ext.errors import InputError, ModelError
from fairseq_ext.text.layouts import ModelInput, Tokens

Encodings = dict[int, tuple[dict[Tokens, int], Any]]  # by backend: each source's number, and the encoding


def encoding_of(backend: Backend, inputs: Sequence[ModelInput], encodings: Encodings) -> tuple[dict[Tokens, int], Any]:
    """A weakened member reads the member's own encoding, and a second pass reads the first one's."""
    if id(backend) not in encodings or any(each.source not in encodings[id(backend)][0] for each in inputs):
        distinct = {source: index for index, source in enumerate(dict.fromkeys(each.source for each in inputs))}
        encodings[id(backend)] = distinct, backend.encode(list(distinct))
    return encodings[id(backend)]


class ModelRows:
    """One model's views of a batch."""

    def __init__(
        self,
        model: Model,
        requests: Sequence[Sequence[Request]],
        targets: Sequence[Tokens] | None,
        encodings: Encodings,
    ) -> None:
        self.model, self.views = model, len(requests[0])
        backend = model.backend
        inputs = [model.layout.frame(*request) for sentence in requests for request in sentence]
        self.start = inputs[0].start
        rows = [framed.start + (targets[row // self.views] if targets else ()) for row, framed in enumerate(inputs)]
        self._check_lengths(inputs, rows)
        distinct, encoded = encoding_of(backend, inputs, encodings)
        sources = torch.tensor([distinct[framed.source] for framed in inputs], device=backend.device)
        # What pads a row comes after all that is read from it, so any token will do.
        tokens = pad_rows(rows, 0, backend.device)
        self.session, logits = backend.start(encoded, sources, tokens, model.weakening)
        logits = logits.unflatten(0, (-1, self.views))
        self.lead_logits, self.logits = logits.tensor_split([len(self.start) - 1], dim=2)

    def _check_lengths(self, inputs: Sequence[ModelInput], rows: Sequence[Tokens]) -> None:
        backend = self.model.backend
        for side, length, limit in (
            ("source", max(len(framed.source) for framed in inputs), backend.max_source_length),
            ("target", max(map(len, rows)), backend.max_target_length),
        ):
            if length > limit:
                raise InputError(f"a {side} has {length} tokens, and {self.model.name} takes at most {limit}")


class Group:
    """Models that take a step together: one, or on a GPU all that have one shape."""

    def __init__(self, members: Sequence[ModelRows], session: Session) -> None:
        self.members, self.views, self.session = members, members[0].views, session
        for rows in members:
            del rows.session

    def step(self, tokens: Tensor, parents: Tensor) -> None:
        for rows in self.members:
            del rows.logits  # so that the new ones take their place in memory, which the cache still holds
        for rows, logits in zip(self.members, logits_of_views(self.session, self.views, tokens, parents), strict=True):
            rows.logits = logits


def logits_of_views(session: Session, views: int, tokens: Tensor, parents: Tensor) -> list[Tensor]:
    """One step. (B, W) -> (B, views, W, V) for each of the session's models."""
    if views > 1:
        tokens, parents = (x[:, None].expand(-1, views, -1).flatten(0, 1) for x in (tokens, parents))
    found = (
        session.step_all(tokens, parents) if isinstance(session, StackedSession) else [session.step(tokens, parents)]
    )
    return [logits.view(-1, views, *logits.shape[1:]) for logits in found]


class Views:
    """The next-token logits of all models for a batch of sentences.

    `requests` has, for each sentence, the true input and then the contrastive ones. With `targets`,
    the first logits are those of every position of these bare translations, and of the one after.
    """

    def __init__(
        self,
        models: ModelSet,
        requests: Sequence[Sequence[Request]],
        encodings: Encodings,
        targets: Sequence[Tokens] | None = None,
    ) -> None:
        true_only = [sentence[:1] for sentence in requests]
        self.parts = [
            [ModelRows(model, requests, targets, encodings) for model in models.members],
            [ModelRows(model, true_only, targets, encodings) for model in models.amateurs],
            [ModelRows(model, true_only, targets, encodings) for model in models.language_models],
        ]
        self._all = [rows for part in self.parts for rows in part]
        self.width = 1  # the hypotheses that the models have of each sentence
        self.device = models.members[0].backend.device
        # The first member's tags lead the output, and count towards its length and score as in fairseq.
        self.start = self._all[0].start
        self.lead = self.start[1:]

    def group(self, stacker: Stacker) -> None:
        """Call it before the first step."""
        alike = defaultdict(list)
        self.groups: list[Group] = []
        for rows in self._all:
            if kind := stacker.kind(rows.session):
                alike[kind, rows.views, rows.model.weakening].append(rows)
            else:
                self.groups.append(Group([rows], rows.session))
        self.groups += [Group(members, stacker.join([x.session for x in members])) for members in alike.values()]

    def logits(self) -> Logits:
        return Logits(*([WeightedLogits(rows.logits, rows.model.weight) for rows in part] for part in self.parts))

    def lead_logits(self) -> Logits:
        """The logits at the positions of the leading tags, from the models that have those tags."""
        members, _, language_models = (
            [WeightedLogits(rows.lead_logits, rows.model.weight) for rows in part if rows.start[1:] == self.lead]
            for part in self.parts
        )
        return Logits(members, (), language_models)

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        """Extend hypotheses `parents` by `tokens`, both (B, W)."""
        if self.width == 1:
            parents = parents * 0  # whatever the search calls it, there is only one
        self.width = tokens.shape[1]
        tensors = torch.from_numpy(np.array([tokens, parents])).to(self.device).unbind()
        for group in self.groups:
            group.step(*tensors)

    def keep(self, sentences: Tensor) -> None:
        for group in self.groups:
            group.session.keep(flat_rows(sentences, group.views))

    def nan_error(self) -> ModelError:
        names = [
            rows.model.name
            for rows in self._all
            if any(logits.float().softmax(-1).isnan().any() for logits in (rows.lead_logits, rows.logits))
        ]
        return ModelError(
            f"{' and '.join(dict.fromkeys(names)) or 'a model'} gave NaN or infinite scores: "
            "its weights are damaged, or it overflows in half precision"
        )
