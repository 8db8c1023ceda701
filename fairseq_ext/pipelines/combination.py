"""Combines systems' finished outputs, line by line."""

from collections.abc import Iterator

from fairseq_ext.evaluation.corpus import Corpus
from fairseq_ext.judging.choosing import Candidate, Weighting
from fairseq_ext.judging.judge import Judge
from fairseq_ext.judging.learning import Learnt, learn_weighting
from fairseq_ext.text.lines import plain_line

PART_LINES = 500  # judged at once


def combine(corpus: Corpus, judge: Judge, weighting: Weighting) -> Iterator[Candidate]:
    """The chosen translation of each line, as its system wrote it."""
    for number, candidates in enumerate(_candidates(corpus, judge)):
        chosen = candidates[weighting.choose(candidates)]
        yield chosen._replace(text=corpus.systems[chosen.system].lines[number])


def learn(corpus: Corpus, judge: Judge) -> Learnt:
    """From a corpus with references."""
    assert corpus.reference
    references = list(map(plain_line, corpus.reference.lines))
    return learn_weighting(list(_candidates(corpus, judge)), references, len(corpus.systems))


def _candidates(corpus: Corpus, judge: Judge) -> Iterator[list[Candidate]]:
    """Of each line. Text that differs only in how its accents and spaces are encoded is the same."""
    for start in range(0, len(corpus.source.lines), PART_LINES):
        sources, *systems = (
            list(map(plain_line, text.lines[start : start + PART_LINES])) for text in (corpus.source, *corpus.systems)
        )
        verdicts = judge.assess_systems(sources, systems)
        for row in range(len(sources)):
            yield [Candidate(lines[row], system, verdicts[system][row]) for system, lines in enumerate(systems)]
