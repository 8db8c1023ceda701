"""Translates sentences around their spans: with stand-ins if the model copies them, and else without."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_ext.decoding.batch import Runner
from fairseq_ext.errors import InputError
from fairseq_ext.judging.faults import flags_of, keeps_numbers, numbers_in, risk_of
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.text.capitals import in_capitals, in_normal_case, is_in_capitals
from fairseq_ext.text.languages import language_name, script_of
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.sentences import LONGEST_PART, split_to_fit
from fairseq_ext.text.spans import ANY_KIND, LETTER, Marked
from fairseq_ext.text.stand_ins import BRACKETS, CODES, NAMES, NUMBERS, Brackets, Disguise, without_edges
from fairseq_ext.text.unreadable import UNIT, Reader
from fairseq_ext.translation.answering import bare_answers
from fairseq_ext.translation.pairs import Pair
from fairseq_ext.translation.report import Translation
from fairseq_ext.translation.searcher import Output, Query, Searcher
from fairseq_ext.translation.spelling import Speller

UNREADABLE_WORDS = 4  # fewer, with nothing else, are a name
FRAMING_TOKENS = 4  # at most, around a translation
MOST_UNREADABLE = 0.7  # of the words of a sentence that is still translated


class Choice(NamedTuple):
    translation: Translation
    merit: float = 0.0  # ranks a sentence's choices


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

    @functools.cached_property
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
    def __init__(self, searcher: Searcher, languages: Direction) -> None:
        self.searcher, self.languages, self.tokenizer = searcher, languages, searcher.tokenizer
        self.reader, self.speller = Reader(self.tokenizer), Speller(searcher)
        self.detector = OffTargetDetector(*languages)
        decoder = searcher.decoder
        self.longest_target = min(member.backend.max_target_length for member in decoder.models.members)
        room = int(self.longest_target / self.tokenizer.length_ratio)
        self.longest = min(decoder.source_room(searcher.direction), room)  # the most tokens of a source
        if self.longest < 1:
            raise InputError("the prompt leaves no room for a source: use fewer examples")

    def split_to_fit(self, sentence: Marked) -> list[Marked]:
        return list(split_to_fit(sentence, self._fits)) if sentence.has_words else [sentence]

    def translate(
        self, sentences: Sequence[Marked], count: int = 1, first_runner: Runner | None = None
    ) -> list[list[Choice]]:
        """Up to `count` for each, best first. `first_runner` gets each sentence's first attempt."""
        attempts = list(map(self._prepare, sentences))
        done = {row: [Choice(self._copy(each))] for row, each in enumerate(attempts) if not each.has_words}
        firsts = {row: each.first_disguise() for row, each in enumerate(attempts) if row not in done}
        others: list[tuple[int, Disguise]] = []
        beams = self._search([*firsts.values()], count, first_runner)
        for (row, disguise), beam in zip(firsts.items(), beams, strict=True):
            if outputs := _whole_outputs(disguise, beam):
                done[row] = self._choices(attempts[row], disguise, outputs, count)
            else:
                others += [(row, other) for other in attempts[row].other_disguises(disguise, beam)]
        # All at once, since a search of a few sentences takes nearly as long as one of many.
        for (row, disguise), beam in zip(others, self._search([other for _, other in others], count), strict=True):
            if row not in done and (outputs := _whole_outputs(disguise, beam)):
                done[row] = self._choices(attempts[row], disguise, outputs, count)
        return [done[row] for row in range(len(attempts))]

    def can_score(self, source: str, translation: str) -> bool:
        if max(len(source), len(translation)) > LONGEST_PART:
            return False
        tokens = len(self.tokenizer.encode(translation, target=True)) + FRAMING_TOKENS
        return len(self.tokenizer.encode(source)) <= self.longest and tokens <= self.longest_target

    def score(self, groups: Sequence[Sequence[Pair]]) -> list[float]:
        """Of each group of pairs as one text, on the scale that the search ranks by."""
        pairs = list(dict.fromkeys(pair for group in groups for pair in group))
        found = self.searcher.token_scores([source for source, _ in pairs], [target for _, target in pairs])
        scores = dict(zip(pairs, found, strict=True))
        tokens = ([float(score) for pair in group for score in scores[pair]] for group in groups)
        return [self.searcher.options.normalised(sum(each), len(each)) if each else 0.0 for each in tokens]

    def _fits(self, text: str) -> bool:
        """A byte is at most a token, with any marker of a word's start, and most sentences need no closer look."""
        text = ANY_KIND.sub(f" {CODES[0]} ", text)
        return (
            2 * len(text.encode(errors="replace")) <= self.longest or len(self.tokenizer.encode(text)) <= self.longest
        )

    def _prepare(self, given: Marked) -> Attempt:
        shouts, text = is_in_capitals(given.text), given.text
        if shouts:
            text = in_normal_case(text, self.languages.source, self.tokenizer)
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

    def _search(self, disguises: Sequence[Disguise], count: int, runner: Runner | None = None) -> list[list[Output]]:
        queries = [
            Query(
                " ".join(each.text.split()),
                count > 1 or bool(each.slots or each.needs_brackets or numbers_in(each.text)),
            )
            for each in disguises
        ]
        options = self.searcher.options
        beams = self.searcher.search(queries, runner, options=options.widened(count) if count > options.beam else None)
        if self.tokenizer.is_prompted:
            target = self.languages.target  # a template may take any code
            return bare_answers(self.searcher, queries, beams, language_name(target) if script_of(target) else target)
        return self.speller.respell(queries, beams)

    def _choices(self, attempt: Attempt, disguise: Disguise, outputs: Sequence[Output], count: int) -> list[Choice]:
        choices: dict[str, Choice] = {}
        for output in outputs:
            translation = self._finish(attempt, disguise, output)
            choices.setdefault(translation.text, Choice(translation, output.confidence))
            if len(choices) == count:
                break
        return list(choices.values())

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
        return [each for each in BRACKETS if self.tokenizer.can_read(f"{each.opening} {each.closing}")]

    def _can_copy(self, text: str) -> bool:
        return self.tokenizer.can_read(text) and self.tokenizer.can_write(text)


def _whole_outputs(disguise: Disguise, beam: Sequence[Output]) -> list[Output]:
    """Those that have the stand-ins and brackets, and first those that have the source's numbers too."""
    whole = [output for output in beam if disguise.has_stand_ins(output.text) and disguise.has_brackets(output.text)]
    return sorted(whole, key=lambda output: not keeps_numbers(disguise.text, output.text)) if whole[1:] else whole
