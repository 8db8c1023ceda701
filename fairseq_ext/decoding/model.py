"""A loaded model, whatever it was loaded from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fairseq_ext.backends.base import FULL_STRENGTH, Backend, Weakening
from fairseq_ext.text.layouts import Layout
from fairseq_ext.text.tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    backend: Backend
    layout: Layout
    tokenizer: Tokenizer
    fingerprint: Callable[..., str]  # of its file, with the keywords of `file_digest`; slow, so taken on demand
    parameters: int
    weight: float = 1.0
    weakening: Weakening = FULL_STRENGTH


@dataclass(frozen=True)
class ModelSet:
    """Models with one vocabulary, by their part in the rule."""

    members: Sequence[Model]
    amateurs: Sequence[Model] = ()
    language_models: Sequence[Model] = ()

    def __iter__(self) -> Iterator[Model]:
        return iter((*self.members, *self.amateurs, *self.language_models))
