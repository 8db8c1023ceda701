"""`--print-alignment`: the members' attention over finished translations.

It is a pass of its own, one unpadded sentence at a time, so that the search need not keep attention.
"""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq import utils

from fairseq_ext.backends.general import GeneralBackend
from fairseq_ext.decoding.model import Model
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import Direction, Tokens


class AttentionAligner:
    def __init__(self, members: Sequence[Model], *, soft: bool, pad: int) -> None:
        """`members` run on the general backend."""
        self.members, self.pad = members, pad
        self.extract = utils.extract_soft_alignment if soft else utils.extract_hard_alignment
        if any(member.layout != members[0].layout for member in members):
            raise InputError("--print-alignment needs members that place their language tags alike")

    @torch.no_grad()
    def __call__(self, source: Tokens, direction: Direction, hypotheses: Sequence[dict[str, Any]]) -> None:
        layout = self.members[0].layout
        framed, end = layout.frame(source, direction), layout.closing(direction)[-1]
        inputs = [(framed.start[0], *hypothesis["tokens"][:-1].tolist()) for hypothesis in hypotheses]
        found = [
            (attention.float().cpu(), member.weight)
            for member in self.members
            if isinstance(member.backend, GeneralBackend)
            and (attention := member.backend.attention(framed.source, inputs)) is not None
        ]
        if not found:
            raise InputError("--print-alignment needs a model with attention")
        mean = torch.stack([a * weight for a, weight in found]).sum(0) / sum(weight for _, weight in found)
        for hypothesis, attention in zip(hypotheses, mean, strict=True):
            attention = attention[: len(hypothesis["tokens"])]
            hypothesis["attention"] = attention.T
            hypothesis["alignment"] = self.extract(
                attention, torch.tensor(framed.source), hypothesis["tokens"], self.pad, end
            )
