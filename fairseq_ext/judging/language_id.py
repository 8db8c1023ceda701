"""Finds translations in the wrong language, with py3langid, whose model comes in its package."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from typing import TYPE_CHECKING

import regex

from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require
from fairseq_ext.text.languages import nearest_language
from fairseq_ext.text.spans import without_spans

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

KINDS = ("english", "source", "other")
LEAST_TEXT = 12  # bytes of letters, so that scripts with more in a character need fewer characters
# How far a language must lead the target, in log-likelihood over the root of the length in bytes.
# Any of 140 languages may lead by chance, so those that models seldom fall into must lead by more.
LIKELY_LEAD = 0.5
OTHER_LEAD = 1.5
NAMELESS_SHARE = 0.8

# Labels of the identifier for one written language. It does not tell them apart in a sentence.
_VARIETIES = ({"zh", "wuu", "yue"}, {"ar", "ary", "arz"}, {"no", "nn"}, {"bs", "hr", "sr"}, {"id", "ms"})
_ALIASES = {"nb": "no"}
_OTHER_SCRIPTS = {"zh": ["Hant"], "ko": ["Hang"], "sr": ["Latn"], "uz": ["Cyrl"]}
_NOT_A_LANGUAGE = "zxx"
_CAPITALISED = regex.compile(r"\b\p{Lu}[\p{L}\p{M}]*")
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}]+")


class OffTargetDetector:
    """The identifier is loaded at first use, once in a process."""

    def __init__(self, source_lang: str, target_lang: str) -> None:
        self._source_lang, self._target_lang = source_lang, target_lang

    @property
    def knows_target(self) -> bool:
        return bool(self._target)

    def classify(self, hypothesis: str, source: str = "") -> str | None:
        """One of `KINDS`, or None: on target, too little text to tell, or an unknown target.

        Given the source, a hypothesis is not off-target for the sake of the names that it takes from there.
        """
        hypothesis = without_spans(hypothesis)
        kind = self._kind(hypothesis)
        if kind and source:
            nameless = _CAPITALISED.sub(lambda word: "" if word[0] in source else word[0], hypothesis)
            # Mostly small words, as in a copied sentence, need no second look.
            if len(nameless) < NAMELESS_SHARE * len(hypothesis) and (
                len(nameless.split()) < 2 or not self._kind(nameless)
            ):
                return None
        return kind

    def _kind(self, hypothesis: str) -> str | None:
        words = set(_NOT_A_LETTER.split(hypothesis.casefold()))  # "ha ha ha ha ha ha" tells no more than "ha"
        if len("".join(words).encode()) < LEAST_TEXT or not self.knows_target:
            return None
        likeliest, _ = _identifier().classify(hypothesis)
        if likeliest in self._target or likeliest == _NOT_A_LANGUAGE:
            return None
        scores, scale = dict(_identifier().rank(hypothesis)), math.sqrt(len(hypothesis.encode()))

        def lead(labels: set[str]) -> float:
            best = max((scores[label] for label in labels), default=-math.inf)
            return (best - max(scores[label] for label in self._target)) / scale

        leads = {
            "english": lead({"en"}) - LIKELY_LEAD,
            "source": lead(self._source) - LIKELY_LEAD,
            "other": lead({likeliest}) - OTHER_LEAD,
        }
        kind = max(leads, key=leads.__getitem__)
        return kind if leads[kind] > 0 else None

    @cached_property
    def _source(self) -> set[str]:
        return _labels(self._source_lang)

    @cached_property
    def _target(self) -> set[str]:
        return _labels(self._target_lang)


def check_libraries() -> None:
    require("finding off-target output", "langcodes", "py3langid")


@cache
def load_identifier() -> "Future[LanguageIdentifier]":
    """In a thread, so that a caller can load its models meanwhile."""
    check_libraries()
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    loader = ThreadPoolExecutor(1)
    loading = loader.submit(LanguageIdentifier.from_model_file, MODEL_FILE)
    loader.shutdown(wait=False)
    return loading


def _identifier() -> "LanguageIdentifier":
    return load_identifier().result()


def _labels(code: str) -> set[str]:
    """The identifier's labels that count as this language. Empty if it does not know it."""
    import langcodes

    try:
        label = nearest_language(code, [*_identifier().labels, *_ALIASES])
    except InputError:
        return set()
    # It knows most languages in their usual script alone: romanised Hindi would all be off-target.
    script = langcodes.get(code).script if langcodes.tag_is_valid(code) else None
    if script and script not in (langcodes.get(label).maximize().script, *_OTHER_SCRIPTS.get(label, ())):
        return set()
    label = _ALIASES.get(label, label)
    return next((group for group in _VARIETIES if label in group), {label})
