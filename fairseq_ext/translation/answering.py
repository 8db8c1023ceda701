"""Gets a bare translation out of a language model that says more, or less."""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.text.answers import translation_in
from fairseq_ext.translation.searcher import Output, Query, Searcher


def bare_answers(
    searcher: Searcher, queries: Sequence[Query], beams: list[list[Output]], language: str
) -> list[list[Output]]:
    """A model that has written only a preamble is asked again, with its answer begun for it."""

    def bare(query: Query, beam: list[Output], begun: str = "") -> list[Output]:
        return [
            each._replace(text=translation_in(each.text.removeprefix(begun).lstrip(), query.text, language))
            for each in beam
        ]

    beams = list(map(bare, queries, beams))
    if rows := [row for row, beam in enumerate(beams) if not beam[0].text]:
        label = f"{language}:"
        prefix = searcher.tokenizer.encode(label, target=True)
        least = len(prefix) + 1
        options = replace(searcher.options, min_len=least, max_len_b=searcher.options.max_len_b + least)
        again = searcher.search([queries[row] for row in rows], prefixes=[prefix] * len(rows), options=options)
        for row, beam in zip(rows, again, strict=True):
            beams[row] = bare(queries[row], beam, label)
    return beams
