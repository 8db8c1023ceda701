"""Replaces a generated <unk> by something that the model can spell.

Mostly it stands for one letter that the vocabulary lacks, as T5's lacks Ä and Ö. The model then chooses among the
letters that it has: it prefers "österreich" to "ásterreich". Only where that is unclear does it search again without
<unk>, since that changes the wording.
"""

import functools
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.translation.searcher import Output, Query, Searcher

CLEAR_LEAD = 1.5  # nats, of the best letter over the next
TOKEN_COST = 1.5  # nats; a vocabulary spells a real word in fewer tokens
MOST_LOSS = 10.0  # nats for each <unk>; a translation that loses more by avoiding them says something else
MOST_UNKNOWN = 8  # in one sentence; more are no lone letters
INSIDE_WORD = ("a", "e", "i", "o", "u", "oe")  # for ë, ï, œ and the like
ALPHABETS = range(0x41, 0x590)  # Latin, Greek, Cyrillic and Armenian


class Speller:
    def __init__(self, searcher: Searcher) -> None:
        self.searcher, self.unk = searcher, searcher.tokenizer.symbols["target"][searcher.tokenizer.unwritable]

    def respell(self, queries: Sequence[Query], beams: list[list[Output]]) -> list[list[Output]]:
        """In each beam, only a first output that could not be respelt still has an <unk>."""
        texts = [query.text for query in queries]
        filled = self._fill_letters(texts, {row: beam[0].text for row, beam in enumerate(beams) if beam[0].unknown})
        for row, text in filled.items():
            beams[row][0] = beams[row][0]._replace(text=text, unknown=False, repaired=True)
        rows = [row for row, beam in enumerate(beams) if beam[0].unknown]
        options = replace(self.searcher.options, unkpen=math.inf)
        searched = self.searcher.search([queries[row] for row in rows], options=options)
        for row, beam in zip(rows, searched, strict=True):
            first = beams[row][0]
            if first.total - beam[0].total <= MOST_LOSS * first.text.count(self.unk):
                beams[row] = [output._replace(repaired=True) for output in beam]
        return [[first, *(other for other in others if not other.unknown)] for first, *others in beams]

    def _fill_letters(self, texts: Sequence[str], outputs: dict[int, str]) -> dict[int, str]:
        """The outputs in which each <unk> is clearly one letter. They are filled from the left."""
        parts = {row: text.split(self.unk) for row, text in outputs.items() if text.count(self.unk) <= MOST_UNKNOWN}
        scored = {row: own.pop(0) for row, own in parts.items()}  # as the model can spell it
        shown, filled = dict(scored), {}
        while parts:
            trials = [(row, letter) for row, own in parts.items() for letter in self._letters(scored[row], own[0])]
            following = {row: " ".join(own[0].split(" ")[:2]) for row, own in parts.items()}  # two words decide
            beginnings = [scored[row] + letter.lower() + following[row] for row, letter in trials]
            ranked: dict[int, list[tuple[float, str]]] = {row: [] for row in parts}
            scores = self.searcher.score_beginnings([texts[row] for row, _ in trials], beginnings)
            for (row, letter), beginning, score in zip(trials, beginnings, scores, strict=True):
                tokens = len(self.searcher.tokenizer.encode(beginning, target=True))
                ranked[row].append((score - TOKEN_COST * tokens, letter))
            for row, letters in ranked.items():
                letters.sort(reverse=True)
                if len(letters) < 2 or letters[0][0] - letters[1][0] < CLEAR_LEAD:
                    del parts[row]
                    continue
                letter, rest = letters[0][1], parts[row].pop(0)
                scored[row] += letter.lower() + rest
                shown[row] += letter + rest
                if not parts[row]:
                    filled[row] = shown[row]
                    del parts[row]
        return filled

    def _letters(self, before: str, after: str) -> Sequence[str]:
        if not after[:1].islower():
            return ()
        if before[-1:].isalpha():
            return INSIDE_WORD
        return [letter for letter in self._missing_capitals if _alphabet(letter) == _alphabet(after[0])]

    @functools.cached_property
    def _missing_capitals(self) -> list[str]:
        can_write = self.searcher.tokenizer.can_write
        capitals = (letter for letter in map(chr, ALPHABETS) if letter.lower() != letter == letter.lower().upper())
        return [letter for letter in capitals if can_write(letter.lower()) and not can_write(letter)]


def _alphabet(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
