"""Translates and scores lines in one direction, sentence by sentence."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_ext.decoding.batch import Runner
from fairseq_ext.judging.choosing import Weighting
from fairseq_ext.judging.learning import learn_weighting
from fairseq_ext.text.documents import Cell, copy_line, join_line, split_line, with_code_blocks
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import LONGEST_LINE
from fairseq_ext.text.spans import Marked
from fairseq_ext.translation.combining import Combiner
from fairseq_ext.translation.pairs import paired
from fairseq_ext.translation.report import Candidate, Translation
from fairseq_ext.translation.sentences import Choice, SentenceTranslator

BUFFER_CHARACTERS = 4 * LONGEST_LINE


class Line(NamedTuple):
    text: str
    is_code: bool


class DocumentTranslator:
    def __init__(self, sentences: SentenceTranslator | Combiner, languages: Direction, *, splits: bool) -> None:
        self.sentences, self.languages, self.splits = sentences, languages, splits

    def buffers(self, lines: Iterable[str], size: int) -> Iterator[list[Line]]:
        buffer: list[Line] = []
        characters = 0
        # With a buffer of one line, a pipe waits for each answer.
        for line in self._marked(lines, read_ahead=size > 1):
            buffer.append(line)
            characters += len(line.text)
            if len(buffer) >= size or characters >= BUFFER_CHARACTERS:
                yield buffer
                buffer, characters = [], 0
        if buffer:
            yield buffer

    def translate(self, buffer: Sequence[Line], first_runner: Runner | None = None) -> list[Translation]:
        """`first_runner` gets each sentence's first attempt."""
        lines = list(map(self._cells, buffer))
        translated = (
            best.translation for best, *_ in self.sentences.translate(_sentences_in(lines), first_runner=first_runner)
        )
        return [_joined([cells], [next(translated) for _ in _sentences_in([cells])]) for cells in lines]

    def candidates(self, texts: Sequence[str], count: int) -> list[list[Candidate]]:
        """For each text its translation, and then the next best."""
        documents = [list(map(self._cells, self._marked(text.split("\n")))) for text in texts]
        sentences = [sentence for lines in documents for sentence in _sentences_in(lines)]
        choices = map(_distinct, self.sentences.translate(sentences, count))
        found = []
        for lines in documents:
            mixes = _best_mixes([next(choices) for _ in _sentences_in(lines)], count)
            found.append([_joined(lines, parts) for parts in mixes])
        pairs = [(text, each.text) for text, own in zip(texts, found, strict=True) for each in own]
        scores = iter(self.score(pairs))
        results, is_by_score = [], isinstance(self.sentences, SentenceTranslator)
        for own in found:
            best, *others = (Candidate(each.text, next(scores), each.flags, each.risk) for each in own)
            results.append([best, *(sorted(others, key=lambda each: -each.score) if is_by_score else others)])
        return results

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        source_lang, target_lang = self.languages
        groups = [
            list(paired(self._prose(source, source_lang), self._prose(target, target_lang), self.sentences.can_score))
            for source, target in pairs
        ]
        return self.sentences.score(groups)

    def learn_weighting(self, pairs: Sequence[tuple[str, str]]) -> Weighting:
        """From sources and their references. Only those that have as many sentences as each other can serve."""
        assert isinstance(self.sentences, Combiner)
        sentences, references = [], []
        for source, reference in pairs:
            own = [each for each in _sentences_in(map(self._cells, self._marked(source.split("\n")))) if each.has_words]
            wanted = [reference] if len(own) == 1 else self._prose(reference, self.languages.target)
            if len(own) == len(wanted):
                sentences += own
                references += wanted
        pools = self.sentences.pools(sentences, self.sentences.count)
        lines = [[candidate for candidate, _ in pool] for pool in pools]
        return learn_weighting(lines, references, len(self.sentences.groups)).weighting

    def _marked(self, lines: Iterable[str], *, read_ahead: bool = True) -> Iterator[Line]:
        if not self.splits:
            return (Line(line, False) for line in lines)
        return itertools.starmap(Line, with_code_blocks(lines, read_ahead=read_ahead))

    def _cells(self, line: Line) -> list[Cell]:
        if line.is_code:
            return copy_line(line.text)
        return [
            Cell(layout, [part for sentence in sentences for part in self.sentences.split_to_fit(sentence)])
            for layout, sentences in split_line(line.text, self.languages.source, split=self.splits)
        ]

    def _prose(self, text: str, language: str) -> list[str]:
        lines = (line.text for line in self._marked(text.split("\n")) if not line.is_code)
        cells = [split_line(line, language, split=self.splits) for line in lines]
        return [sentence.restored() for sentence in _sentences_in(cells) if sentence.has_words]


def _sentences_in(lines: Iterable[Sequence[Cell]]) -> list[Marked]:
    return [sentence for cells in lines for cell in cells for sentence in cell.sentences]


def _joined(lines: Sequence[Sequence[Cell]], parts: Sequence[Translation]) -> Translation:
    texts = (part.text for part in parts)
    return Translation.of_parts("\n".join(join_line(cells, texts) for cells in lines), parts)


def _distinct(choices: Sequence[Choice]) -> list[Choice]:
    firsts: dict[str, Choice] = {}
    for choice in choices:
        firsts.setdefault(choice.text, choice)
    return list(firsts.values())


def _best_mixes(choices: Sequence[Sequence[Choice]], count: int) -> list[list[Translation]]:
    """One choice for each sentence: first the best of each, then those that give up the least."""
    mixes: list[tuple[float, dict[int, Translation]]] = [(0.0, {})]  # with the sentences in which each differs
    for place, (best, *others) in enumerate(choices):
        changes = [
            (loss + max(best.merit - other.merit, 0), {**differing, place: other.translation})
            for loss, differing in mixes
            for other in others
        ]
        mixes = heapq.nsmallest(count, [*mixes, *changes], key=lambda mix: mix[0])
    return [[differing.get(place, own[0].translation) for place, own in enumerate(choices)] for _, differing in mixes]
