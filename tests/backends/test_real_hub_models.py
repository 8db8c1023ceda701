"""Real hub models on real text. They are downloaded once."""

import pytest
from commands import searched
from hub_reference import FLAN, SMOLLM, T5, ChatReference, T5Reference
from real_data import CAPTIONS, NEWS, read

from fairseq_ext import InputError, Translator

FIRST = slice(100)
pytestmark = pytest.mark.usefixtures("downloads")


def agreeing(ours, theirs):
    """transformers leaves <unk> out."""
    return sum(a.replace("<unk>", "").split() == b.split() for a, b in zip(ours, theirs, strict=True))


def test_greedy_t5_equals_transformers(fixtures):
    lines = read(fixtures, NEWS, "en", FIRST)
    ours = searched(Translator(T5, "en", "de", beam=1, no_fast=True), lines)
    assert agreeing(ours, T5Reference().translate(lines, beam=1, batch_size=50)) >= 99


def test_beam_search_with_t5_equals_transformers(fixtures):
    lines = read(fixtures, NEWS, "en", slice(48))
    assert (
        agreeing(searched(Translator(T5, "en", "de", no_fast=True), lines), T5Reference().translate(lines, beam=5))
        >= 47
    )


def test_greedy_smollm_equals_transformers(fixtures):
    lines = read(fixtures, CAPTIONS, "fr", FIRST)
    ours = searched(Translator(SMOLLM, "fr", "en", beam=1, max_len_b=30, no_fast=True), lines)
    assert agreeing(ours, ChatReference().translate(lines, 30, batch_size=50)) >= 99


def test_an_amateur_with_another_tokenizer_is_refused():
    with pytest.raises(InputError, match=r"tokenizers of .* differ"):
        Translator(T5, "en", "de", amateur=SMOLLM)


def test_flan_t5_does_not_overflow_in_float16(fixtures):
    """Its residuals pass 65,504."""
    lines = read(fixtures, CAPTIONS, "en", slice(8))
    exact, half = (
        Translator(FLAN, "en", "de", beam=1, max_len_b=12, fp16=fp16, no_fast=True) for fp16 in (False, True)
    )
    translations = searched(exact, lines)
    assert half.score(lines, translations) == pytest.approx(exact.score(lines, translations), abs=0.03)
    assert agreeing(searched(half, lines), translations) >= 6
