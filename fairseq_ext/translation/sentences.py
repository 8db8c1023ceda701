"""Translates sentences around their spans: with stand-ins if the model copies them, and else without."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_ext.decoding.batch import Runner
from fairseq_ext.errors import InputError
from fairseq_ext.judging.judge import Judge, Verdict
from fairseq_ext.judging.numbers import compare_numbers, has_digits
from fairseq_ext.text.capitals import in_capitals, in_normal_case, is_in_capitals
from fairseq_ext.text.languages import language_name, script_of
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
SECOND_BEAM = 2  # times the width, after a pruned search has failed
MOST_UNREADABLE = 0.7  # of the words of a sentence that is still translated


class Choice(NamedTuple):
    text: str
    verdict: Verdict
    repaired: bool = False
    merit: float = 0.0  # ranks a sentence's choices

    @property
    def translation(self) -> Translation:
        return Translation(self.text, self.verdict.flags, self.verdict.risk, self.repaired)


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
    def __init__(self, searcher: Searcher, judge: Judge) -> None:
        self.searcher, self.languages, self.tokenizer = searcher, searcher.languages, searcher.tokenizer
        self.reader, self.speller = Reader(self.tokenizer), Speller(searcher)
        self.judge = judge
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
        """Each one's choices, best first. Samples may repeat. `first_runner` gets each sentence's first attempt."""
        attempts = list(map(self._prepare, sentences))
        firsts = {row: each.first_disguise() for row, each in enumerate(attempts) if each.has_words}
        found: dict[int, tuple[Disguise, list[Output]]] = {}
        others: list[tuple[int, Disguise]] = []
        beams = self._search([*firsts.values()], count, first_runner)
        for (row, disguise), beam in zip(firsts.items(), beams, strict=True):
            if outputs := self._whole_outputs(disguise, beam):
                found[row] = disguise, outputs[:count]
            else:
                others += [(row, other) for other in attempts[row].other_disguises(disguise, beam)]
        # All at once, since a search of a few sentences takes nearly as long as one of many.
        for (row, disguise), beam in zip(others, self._search([other for _, other in others], count), strict=True):
            if row not in found and (outputs := self._whole_outputs(disguise, beam)):
                found[row] = disguise, outputs[:count]
        drafts = [(attempts[row], disguise, output) for row, (disguise, own) in sorted(found.items()) for output in own]
        choices = iter(self._judged(drafts))
        return [
            [next(choices) for _ in found[row][1]] if row in found else [_copy(each)]
            for row, each in enumerate(attempts)
        ]

    def can_score(self, source: str, translation: str) -> bool:
        if max(len(source), len(translation)) > LONGEST_PART:
            return False
        tokens = len(self.tokenizer.encode(translation, target=True)) + FRAMING_TOKENS
        return len(self.tokenizer.encode(source)) <= self.longest and tokens <= self.longest_target

    def score(self, texts: Sequence[Sequence[Pair]]) -> list[float]:
        """Of each text, given as its pairs of sentences, on the scale that the search ranks by."""
        pairs = list(dict.fromkeys(pair for text in texts for pair in text))
        found = self.searcher.token_scores([source for source, _ in pairs], [target for _, target in pairs])
        scores = dict(zip(pairs, found, strict=True))
        tokens = ([float(score) for pair in text for score in scores[pair]] for text in texts)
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
        """A pruned beam has few alternatives, so an output that needs one is searched for again."""
        prunes = count == 1 and self.searcher.decoder.may_prune
        beams = self._beams(disguises, count, runner, only_best=prunes)
        pairs = enumerate(zip(disguises, beams, strict=True)) if prunes and not runner else ()
        faulty = [row for row, (disguise, beam) in pairs if not self._is_faithful(disguise, beam[0])]
        wide = SECOND_BEAM * self.searcher.options.beam
        for row, beam in zip(faulty, self._beams([disguises[row] for row in faulty], wide), strict=True):
            beams[row] = beam
        return beams

    def _beams(
        self, disguises: Sequence[Disguise], count: int, runner: Runner | None = None, *, only_best: bool = False
    ) -> list[list[Output]]:
        queries = [
            Query(
                " ".join(each.text.split()),
                count > 1 or bool(each.slots or each.needs_brackets or has_digits(each.text)),
            )
            for each in disguises
        ]
        options = self.searcher.options
        widened = options.widened(count) if count > options.beam else None
        beams = self.searcher.search(queries, runner, options=widened, only_best=only_best)
        if self.tokenizer.is_prompted:
            target = self.languages.target  # a template may take any code
            return bare_answers(self.searcher, queries, beams, language_name(target) if script_of(target) else target)
        return self.speller.respell(queries, beams)

    def _whole_outputs(self, disguise: Disguise, beam: Sequence[Output]) -> list[Output]:
        """Those that have the stand-ins and brackets, and first those that have the source's numbers too."""
        whole = [each for each in beam if disguise.has_stand_ins(each.text) and disguise.has_brackets(each.text)]
        if len(whole) < 2 or not has_digits(disguise.text):
            return whole
        return sorted(whole, key=lambda each: self._changes_numbers(disguise, each))

    def _is_faithful(self, disguise: Disguise, output: Output) -> bool:
        is_whole = not output.evidence.cut and bool(self._whole_outputs(disguise, [output]))
        return is_whole and not self._changes_numbers(disguise, output)

    def _changes_numbers(self, disguise: Disguise, output: Output) -> bool:
        return has_digits(disguise.text) and compare_numbers(disguise.text, output.text, *self.languages).is_changed

    def _judged(self, drafts: Sequence[tuple[Attempt, Disguise, Output]]) -> list[Choice]:
        """The workers have judged most already, unless spans were put back or an encoder is to have its say."""
        pairs = [(draft[0].given.restored(), self._restored(*draft)) for draft in drafts]
        verdicts = {
            pair: output.judged[1]
            for pair, (_, disguise, output) in zip(pairs, drafts, strict=True)
            if output.judged and not self.judge.encoder and pair == (disguise.text, output.judged[0])
        }
        if missing := [pair for pair in pairs if pair not in verdicts]:
            verdicts.update(zip(missing, self.judge.assess(*zip(*missing, strict=True)), strict=True))
        method, choices = self.searcher.method, []
        # Scores under contrast are no log-probabilities.
        least = None if method.has_contrast() and method.contrast_when == "always" else method.detached_below
        for (source, text), (_, disguise, output) in zip(pairs, drafts, strict=True):
            signs = {"unknown": output.unknown, "span-guessed": disguise.guesses}
            verdict = output.evidence.applied(verdicts[source, text], least)
            verdict = verdict.with_evidence(flag for flag, holds in signs.items() if holds)
            choices.append(Choice(text or source, verdict, output.repaired, output.evidence.confidence))
        return choices

    def _restored(self, attempt: Attempt, disguise: Disguise, output: Output) -> str:
        text = in_capitals(output.text, self.languages.target) if attempt.in_capitals else output.text
        return text and attempt.before + (disguise.restored(text) if attempt.sentence.spans else text) + attempt.after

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


def _copy(attempt: Attempt) -> Choice:
    return Choice(attempt.given.restored(), Verdict(("unreadable",) if attempt.is_unreadable else ()))
