"""What `tune` tries, the most promising first."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fairseq_ext.flags import as_flags
from fairseq_ext.text.languages import base_language
from fairseq_ext.translation.options import TextMethod
from fairseq_ext.translation.report import Translation
from fairseq_ext.translator import Translator

COMMON = 0.05  # of the lines; a fault that more of them have gets its remedies tried early
CONSENSUS_CANDIDATES = 5

Pairs = Sequence[tuple[str, str]]


class Change(NamedTuple):
    name: str
    apply: Callable[[TextMethod, Pairs], TextMethod]  # to the best method so far, with the validation pairs
    learns: bool = False  # it translates the pairs itself


def changes_to_try(translator: Translator, plain: Sequence[Translation]) -> list[Change]:
    """What is wrong with the plain translations decides the order."""
    flags = Counter(flag for line in plain for flag in line.flags)
    is_off_target = flags["off-target"] + flags["copied"] > COMMON * len(plain)
    hallucinates = flags["detached"] + flags["oscillating"] + flags["too-short"] > COMMON * len(plain)
    languages, contrasts = [*_languages(translator)], [*_contrasts(translator.method.amateur)]
    return [
        *_combination(translator),
        _setting(contrast_when="flagged"),
        *(languages if is_off_target else ()),
        *(contrasts if hallucinates else ()),
        _setting(candidates=CONSENSUS_CANDIDATES),
        *_ensembles(translator),
        *(() if hallucinates else contrasts),
        *(() if is_off_target else languages),
    ]


def _setting(**values: Any) -> Change:
    return Change(" ".join(as_flags(**values)).replace("=", " "), lambda method, _: replace(method, **values))


def _combination(translator: Translator) -> Iterator[Change]:
    def learn(method: TextMethod, pairs: Pairs) -> TextMethod:
        sources, references = zip(*pairs, strict=True)
        return replace(method, **translator.with_method(method).learn_weights(sources, references))

    if len(translator.groups()) > 1:
        yield Change("learnt weights for the vocabularies", learn, learns=True)


def _ensembles(translator: Translator) -> Iterator[Change]:
    ensembles = [places for places in translator.groups() if len(places) > 1]
    members = len(translator.options.paths)

    def weighted(places: Sequence[int], member: int, own: float, others: float) -> Change:
        def apply(method: TextMethod, _: Pairs) -> TextMethod:
            weights, shares = method.member_weights(members), dict.fromkeys(places, others) | {member: own}
            scale = max(weights[place] for place in places) / max(shares.values())  # the group's say stays
            weights = [shares[place] * scale if place in shares else weight for place, weight in enumerate(weights)]
            return replace(method, ensemble_weights=",".join(f"{weight / max(weights):.2g}" for weight in weights))

        return Change(f"member {member + 1} at {own:g} to {others:g}", apply)

    if ensembles:
        yield _setting(ensemble_mode="logprob" if translator.method.ensemble_mode == "prob" else "prob")
    for own, others in ((0, 1), (3, 1), (1, 0)):  # a member left out, favoured, and alone
        yield from (weighted(places, member, own, others) for places in ensembles for member in places)


def _languages(translator: Translator) -> Iterator[Change]:
    source, target = map(base_language, translator.languages)
    wrong = [
        name for name, code in (("en", "en"), ("src", source)) if code != target and (name, source) != ("en", "en")
    ]
    for weight, source_weight in ((1.0, 0.0), (0.5, 0.5)):
        for name in wrong:
            yield _setting(language_contrast=weight, contrast_langs=name, source_contrast=source_weight)


def _contrasts(amateur: str | None) -> Iterator[Change]:
    if amateur:
        yield _setting(contrast_when="flagged", source_contrast=0.9, amateur=amateur)
    yield _setting(contrast_when="flagged", source_contrast=0.9)
    for weight in (0.3, 0.7):
        yield _setting(contrast_when="always", source_contrast=weight)
    for each in filter(None, dict.fromkeys([amateur, "decoder-only", "attention-scale:0.25", "early-exit:1"])):
        yield _setting(amateur=each)
