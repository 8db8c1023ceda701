"""A store's sentences as a student learns them: as they are, backwards, or as text to denoise."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from fairseq_ext.data.soft_targets import Store
from fairseq_ext.data.soft_targets.layout import Sentence
from fairseq_ext.errors import InputError
from fairseq_ext.text.languages import nearest_language
from fairseq_ext.text.layouts import Direction, Tokens, strip
from fairseq_ext.training.pair_dataset import Pair
from fairseq_ext.training.student import Student

# The noise of Lample et al. (2018).
DROPPED_SHARE = 0.1
FURTHEST_MOVE = 3


class Reading(Enum):
    """Which of a store's sides are the student's source and target."""

    FORWARDS = ("source", "target")
    BACKWARDS = ("target", "source")
    DENOISING = ("source", "source")


class StoredPairs:
    def __init__(self, student: Student, folder: str, reading: Reading) -> None:
        self.store, self.reading, self.seed = Store(folder), reading, student.seed
        manifest = self.store.manifest
        sides = zip(reading.value, student.tokenizer.symbols.values(), strict=True)
        self.foreign = np.array([token for side in sides for token in self.store.foreign_tokens(*side)])
        self.unk = student.tokenizer.unwritable
        self.direction = Direction(*(getattr(manifest, f"{side}_lang") for side in reading.value))
        if student.directions:
            self.direction = self._as_one_of(student.directions, any_language=student.is_told_directions)
        self.layout, self.continuation = student.layout, student.as_continuation
        framed, self.closing = self.layout.frame((), self.direction), self.layout.closing(self.direction)
        self.store.verify()
        self.numbers = self.store.numbers[self.store.target_lengths > 0]
        if not len(self.numbers):
            raise InputError(f"the store {folder} has no translations")
        lengths = {"source": self.store.source_lengths, "target": self.store.target_lengths - len(manifest.closing)}
        sources, targets = (lengths[side][self.numbers] for side in reading.value)
        self.sizes = np.stack([sources + len(framed.source), targets + len(framed.start) - 1 + len(self.closing)], 1)

    def pair(self, index: int, epoch: int) -> Pair:
        stored = self._for_student(self.store[int(self.numbers[index])])
        given, written = tuple(stored.source.tolist()), tuple(stored.target.tolist())
        # One position ends the translation. What a layout has after that, such as mBART's tag, is its own.
        length = max(len(written) - len(self.store.manifest.closing) + 1, 1)
        if self.reading is Reading.FORWARDS:
            source, target = given, written[:length] + self.closing[1:]
            top = stored.top_tokens[:length], stored.top_log_probs[:length]
        else:
            if self.reading is Reading.BACKWARDS:
                source = strip(written[: length - 1], self.layout.frame((), self.direction).source[:1])
            else:
                source = noised(given, np.random.default_rng([self.seed, epoch, index]))
            target, top = self.continuation(given) + self.closing, None
        framed = self.layout.frame(source, self.direction)
        lead = framed.start[1:]
        return Pair(framed.source, framed.start + target[:-1], lead + target, len(lead), top, self.direction)

    def _for_student(self, stored: Sentence) -> Sentence:
        """A tag that the student lacks or numbers otherwise is no word to learn."""
        if not len(self.foreign):
            return stored
        source, target, top = (np.where(np.isin(ids, self.foreign), self.unk, ids) for ids in stored[:3])
        log_probs = np.where(top == stored.top_tokens, stored.top_log_probs, np.float16(-np.inf))
        return stored._replace(source=source, target=target, top_tokens=top, top_log_probs=log_probs)

    def _as_one_of(self, known: Sequence[Direction], *, any_language: bool) -> Direction:
        """The store's direction as the student spells it."""
        copying = any_language and self.reading is Reading.DENOISING
        for own in [Direction(code, code) for pair in known for code in pair] if copying else known:
            try:
                return Direction(*(nearest_language(a, [b]) for a, b in zip(self.direction, own, strict=True)))
            except InputError:
                continue
        how = {Reading.FORWARDS: "", Reading.BACKWARDS: " when read backwards", Reading.DENOISING: " for denoising"}
        raise InputError(
            f"the store {self.store.folder} gives {'-'.join(self.direction)}{how[self.reading]}, "
            f"and the student learns {', '.join(map('-'.join, known))}"
        )


def noised(tokens: Tokens, random: np.random.Generator) -> Tokens:
    order = np.argsort(np.arange(len(tokens)) + random.uniform(0, FURTHEST_MOVE + 1, len(tokens)))
    return tuple(tokens[place] for place in order if random.random() >= DROPPED_SHARE) or tokens
