"""Real hub models on real text. They are downloaded once."""

import subprocess
from pathlib import Path

import pytest
import sacrebleu
from hub_reference import FLAN, SMOLLM, T5, ChatReference, T5Reference
from real_data import CAPTIONS, NEWS, read

from fairseq_ext import InputError, Translator
from fairseq_ext.hub.origin import Origin

FIRST = slice(200)


@pytest.fixture(scope="module", autouse=True)
def downloads():
    try:
        for name in (T5, FLAN, SMOLLM):
            Origin.pin(name).weights()
    except InputError as error:
        pytest.skip(str(error))


def test_greedy_t5_equals_transformers(fixtures):
    lines = read(fixtures, NEWS, "en", FIRST)
    ours = Translator(T5, "en", "de", beam=1).translate(lines)
    assert sum(map(str.__eq__, ours, T5Reference().translate(lines, beam=1, batch_size=50))) >= 198


def test_beam_search_with_t5_is_as_good_as_transformers(fixtures):
    lines, references = (read(fixtures, NEWS, language, slice(48)) for language in ("en", "de"))
    outputs = Translator(T5, "en", "de").translate(lines), T5Reference().translate(lines, beam=5)
    ours, theirs = (sacrebleu.corpus_chrf(output, [references]).score for output in outputs)
    assert ours == pytest.approx(theirs, abs=0.3)


def test_greedy_smollm_equals_transformers(fixtures):
    lines = read(fixtures, CAPTIONS, "fr", FIRST)
    ours = Translator(SMOLLM, "fr", "en", beam=1, max_len_b=30).translate(lines)
    assert sum(map(str.__eq__, ours, ChatReference().translate(lines, 30, batch_size=50))) >= 198


def test_models_with_other_tokenizers_are_refused():
    with pytest.raises(InputError, match=r"tokenizers of .* differ"):
        Translator([T5, SMOLLM], "en", "de")


def test_demo():
    """It runs the two T5 models as an ensemble, and as expert and amateur."""
    root = Path(__file__).parents[1]
    output = subprocess.run(["make", "demo"], cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout
    table = [line.split() for line in output.partition("sentences/s\n")[2].partition("\n\n")[0].splitlines()]
    assert [name for name, _, _ in table] == ["plain", "ensemble", "contrast", "amateur"]
    assert all(float(chrf) > 55 for _, chrf, _ in table)
