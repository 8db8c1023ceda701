"""How a model wants a bare sentence framed: its special tokens and language tags, and where they go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Protocol

from fairseq_ext.errors import InputError
from fairseq_ext.text.languages import match_language

Tokens = tuple[int, ...]


class Direction(NamedTuple):
    source: str
    target: str

    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)

    def filled_from(self, other: "Direction") -> "Direction":
        """With the other's language on each side that is empty."""
        return Direction(self.source or other.source, self.target or other.target)


def read_directions(text: str) -> list[Direction]:
    pairs = [pair.strip().split("-") for pair in text.split(",")]
    if any(len(set(pair)) != 2 or len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError("a pair is two different languages joined by a dash, such as en-de")
    return [Direction(*pair) for pair in pairs]


class ModelInput(NamedTuple):
    source: Tokens
    start: Tokens  # what the decoder reads before the translation: a start token, then any forced tags


class Layout(Protocol):
    def frame(self, source: Tokens, direction: Direction) -> ModelInput: ...

    def closing(self, direction: Direction) -> Tokens:
        """What follows a translation. Its last token ends the search."""

    def language(self, code: str) -> str:
        """What this model calls a target language. Raises if it cannot be asked for that language."""

    def as_continuation(self, target: Tokens) -> Tokens:
        """A bare translation as the model would write it."""


def leading_tags(layout: Layout, direction: Direction) -> Tokens:
    """The forced tags that a translation begins with."""
    return layout.frame((), direction).start[1:]


def framing_tokens(layout: Layout, direction: Direction) -> set[int]:
    """The tags and special tokens in a translation that are no part of its text."""
    return {*leading_tags(layout, direction), *layout.closing(direction)}


class Tag(Enum):
    SOURCE = "source"
    TARGET = "target"


Template = tuple[int | Tag, ...]


@dataclass(frozen=True)
class TagLayout:
    """Fixed tokens and language tags around the source and the translation."""

    before_source: Template
    after_source: Template
    start: Template
    after_target: Template
    encoder_tags: Mapping[str, int] = field(default_factory=dict)
    decoder_tags: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def bilingual(cls, eos: int) -> "TagLayout":
        return cls((), (eos,), (eos,), (eos,))

    def frame(self, source: Tokens, direction: Direction) -> ModelInput:
        before, after = self._around_source(direction)
        return ModelInput(before + source + after, _fill(self.start, self.decoder_tags, direction))

    def closing(self, direction: Direction) -> Tokens:
        return _fill(self.after_target, self.decoder_tags, direction)

    def language(self, code: str) -> str:
        if Tag.TARGET not in self.before_source + self.after_source + self.start:
            raise InputError(
                "language contrast needs a multilingual model with a tag for the target language, "
                "and this one is bilingual or has no such tag"
            )
        return match_language(code, self.decoder_tags, written=True)

    def as_continuation(self, target: Tokens) -> Tokens:
        return target

    def bare_source(self, tokens: Tokens, direction: Direction) -> Tokens:
        return strip(tokens, *self._around_source(direction))

    def direction_of(self, framed: ModelInput) -> Direction:
        """The direction that a framed sentence's tags state. A language without a tag is empty."""
        after = framed.source[len(framed.source) - len(self.after_source) :]
        found = {
            **_read(self.before_source, framed.source, self.encoder_tags),
            **_read(self.after_source, after, self.encoder_tags),
            **_read(self.start, framed.start, self.decoder_tags),
        }
        return Direction(found.get(Tag.SOURCE, ""), found.get(Tag.TARGET, ""))

    def _around_source(self, direction: Direction) -> tuple[Tokens, Tokens]:
        tags = self.encoder_tags
        return _fill(self.before_source, tags, direction), _fill(self.after_source, tags, direction)


def strip(tokens: Tokens, before: Tokens = (), after: Tokens = ()) -> Tokens:
    """`tokens` without `before` and `after`, where they are present."""
    if tokens[: len(before)] == before:
        tokens = tokens[len(before) :]
    return tokens[: -len(after)] if after and tokens[-len(after) :] == after else tokens


def _fill(template: Template, tags: Mapping[str, int], direction: Direction) -> Tokens:
    return tuple(
        slot if isinstance(slot, int) else tags[_tagged(getattr(direction, slot.value), slot, tags)]
        for slot in template
    )


def _tagged(code: str, tag: Tag, known: Collection[str]) -> str:
    if not code:
        raise InputError(f"the model needs a {tag.value} language: give --{tag.value}-lang")
    return match_language(code, known, written=tag is Tag.TARGET)


def _read(template: Template, tokens: Sequence[int], tags: Mapping[str, int]) -> dict[Tag, str]:
    return {
        slot: language
        for slot, token in zip(template, tokens, strict=False)
        if isinstance(slot, Tag)
        for language, tag in tags.items()
        if tag == token
    }
