"""Translates sentences around their spans: with stand-ins if the model copies them, and else without."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ext.judging.faults import flags_of, keeps_numbers, numbers_in, risk_of
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.text.capitals import in_capitals, in_normal_case, is_in_capitals
from fairseq_ext.text.languages import language_name, script_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.sentences import split_to_fit
from fairseq_ext.text.spans import ANY_KIND, LETTER, Marked
from fairseq_ext.text.stand_ins import BRACKETS, CODES, NAMES, NUMBERS, Brackets, Disguise, without_edges
from fairseq_ext.text.unreadable import UNIT, Reader
from fairseq_ext.translation.answering import bare_answers
from fairseq_ext.translation.report import Translation
from fairseq_ext.translation.searcher import Output, Query, Run, Searcher
from fairseq_ext.translation.spelling import Speller

UNREADABLE_WORDS = 4  # fewer, with nothing else, are a name
MOST_UNREADABLE = 0.7  # of the words of a sentence that is still translated


@dataclass
class Attempt:
    """A sentence on its way, with the kinds of stand-ins and brackets that may be tried."""

    given: Marked
    before: str
    sentence: Marked
    after: str
    in_capitals: bool = False
    is_unreadable: bool = False
    stand_ins: Sequence[Sequence[str]] = ()
    brackets: Sequence[Brackets] = ()

    @property
    def has_words(self) -> bool:
        """Other than those that cling to a span."""
        return bool(LETTER.search(Disguise(self.sentence).text))

    def first_disguise(self) -> Disguise:
        return Disguise(self.sentence, next(iter(self.stand_ins), ()), next(iter(self.brackets), None))

    def other_disguises(self, first: Disguise, beam: Sequence[Output]) -> list[Disguise]:
        """With something else for what the model did not copy, best first. The last leaves it nothing to copy."""
        copying = [output for output in beam if first.has_stand_ins(output.text)]
        kept_brackets = any(first.has_brackets(output.text) for output in copying or beam)
        stand_ins = self.stand_ins[:1] if copying else self.stand_ins[1:]
        brackets = self.brackets[:1] if kept_brackets else self.brackets[1:]
        disguises = [Disguise(self.sentence, *each) for each in itertools.product([*stand_ins, ()], [*brackets, None])]
        return list({(each.text, len(each.absent)): each for each in disguises}.values())


class SentenceTranslator:
    def __init__(self, searcher: Searcher, languages: Direction, *, longest: int, is_prompted: bool) -> None:
        """`longest` is the most tokens of a source."""
        self.searcher, self.languages, self.longest, self.is_prompted = searcher, languages, longest, is_prompted
        self.codec = searcher.codec
        self.reader, self.speller, self.detector = Reader(self.codec), Speller(searcher), OffTargetDetector(*languages)

    def with_searcher(self, searcher: Searcher) -> "SentenceTranslator":
        return SentenceTranslator(searcher, self.languages, longest=self.longest, is_prompted=self.is_prompted)

    def split_to_fit(self, sentence: Marked) -> list[Marked]:
        return list(split_to_fit(sentence, self._fits)) if sentence.has_words else [sentence]

    def translate(self, sentences: Sequence[Marked], first_run: Run | None = None) -> list[Translation]:
        """`first_run` gets each sentence's first attempt, in place of the searcher's own run."""
        attempts = list(map(self._prepare, sentences))
        done = {row: self._copy(each) for row, each in enumerate(attempts) if not each.has_words}
        firsts = {row: each.first_disguise() for row, each in enumerate(attempts) if row not in done}
        others: list[tuple[int, Disguise]] = []
        for (row, disguise), beam in zip(firsts.items(), self._search([*firsts.values()], first_run), strict=True):
            if output := _best_whole(disguise, beam):
                done[row] = self._finish(attempts[row], disguise, output)
            else:
                others += [(row, other) for other in attempts[row].other_disguises(disguise, beam)]
        # All at once, since a search of a few sentences takes nearly as long as one of many.
        for (row, disguise), beam in zip(others, self._search([other for _, other in others]), strict=True):
            if row not in done and (output := _best_whole(disguise, beam)):
                done[row] = self._finish(attempts[row], disguise, output)
        return [done[row] for row in range(len(attempts))]

    def _fits(self, text: str) -> bool:
        """A byte is at most a token, with any marker of a word's start, and most sentences need no closer look."""
        text = ANY_KIND.sub(f" {CODES[0]} ", text)
        return 2 * len(text.encode(errors="replace")) <= self.longest or len(self.codec.encode(text)) <= self.longest

    def _prepare(self, given: Marked) -> Attempt:
        shouts, text = is_in_capitals(given.text), given.text
        if shouts:
            text = in_normal_case(text, self.languages.source, self.codec)
        marked = self.reader.mark_unreadable(Marked(text, given.spans))
        if len(marked.spans) - len(given.spans) >= UNREADABLE_WORDS:
            words, readable = (sum(bool(LETTER.match(unit)) for unit in UNIT.findall(x)) for x in (text, marked.text))
            if words - readable >= max(UNREADABLE_WORDS, MOST_UNREADABLE * words):
                return Attempt(given, "", Marked(""), "", is_unreadable=True)
        attempt = Attempt(given, *without_edges(marked), shouts)
        if attempt.sentence.spans:
            disguises = (Disguise(attempt.sentence, kind, BRACKETS[0]) for kind in self._stand_ins)
            # A kind may have too few stand-ins, or make the sentence too long.
            usable = [each.slots and self._fits(each.text) for each in disguises]
            attempt.stand_ins = list(itertools.compress(self._stand_ins, usable))
            attempt.brackets = self._brackets
        return attempt

    def _search(self, disguises: Sequence[Disguise], first_run: Run | None = None) -> list[list[Output]]:
        queries = [
            Query(" ".join(each.text.split()), bool(each.slots or each.needs_brackets or numbers_in(each.text)))
            for each in disguises
        ]
        beams = self.searcher.search(queries, first_run)
        if self.is_prompted:
            target = self.languages.target  # a template may take any code
            return bare_answers(self.searcher, queries, beams, language_name(target) if script_of(target) else target)
        return self.speller.respell(queries, beams)

    def _finish(self, attempt: Attempt, disguise: Disguise, output: Output) -> Translation:
        flags = flags_of(disguise.text, output.text, self.detector)
        method = self.searcher.method
        is_plain = not output.repaired if method.contrast_when == "flagged" else not method.has_contrast()
        signs = {
            "cut": output.cut,
            "unknown": output.unknown,
            "detached": is_plain and output.confidence < method.detached_below,
            "span-guessed": disguise.guesses,
        }
        flags += [flag for flag, is_there in signs.items() if is_there]
        text = in_capitals(output.text, self.languages.target) if attempt.in_capitals else output.text
        if text:
            text = attempt.before + (disguise.restored(text) if attempt.sentence.spans else text) + attempt.after
        return Translation(
            text or attempt.given.restored(), tuple(flags), risk_of(flags, output.confidence), output.repaired
        )

    def _copy(self, attempt: Attempt) -> Translation:
        flags = ("unreadable",) if attempt.is_unreadable else ()
        return Translation(attempt.given.restored(), flags, risk_of(flags, 0))

    @functools.cached_property
    def _stand_ins(self) -> list[list[str]]:
        # Into another script, a name would be transliterated.
        is_latin = all(script_of(code) in ("Latn", None) for code in self.languages)
        kinds = (NAMES, NUMBERS, CODES) if is_latin else (CODES, NUMBERS)
        return [known for kind in kinds if (known := list(filter(self._can_copy, kind)))]

    @functools.cached_property
    def _brackets(self) -> list[Brackets]:
        return [each for each in BRACKETS if self.codec.can_read(f"{each.opening} {each.closing}")]

    def _can_copy(self, text: str) -> bool:
        return self.codec.can_read(text) and self.codec.can_write(text)


def _best_whole(disguise: Disguise, beam: Sequence[Output]) -> Output | None:
    """The best output that has the stand-ins and brackets, and if possible the source's numbers."""
    whole = [output for output in beam if disguise.has_stand_ins(output.text) and disguise.has_brackets(output.text)]
    return next((output for output in whole if keeps_numbers(disguise.text, output.text)), whole[0] if whole else None)
