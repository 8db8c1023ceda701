"""Hard inputs, and whole documents, through real models."""

import functools
import json
import random
import re
import unicodedata

import pytest
import sacrebleu
from commands import ext, interactive, searcher_of
from hub_reference import SMOLLM, T5
from places import CASES
from real_data import CAPTIONS, NEWS, paths, read
from spanned_text import lost_spans, with_spans

from fairseq_ext import InputError, Translator

pytestmark = pytest.mark.usefixtures("downloads")


@functools.cache
def t5(**flags):
    return Translator(T5, "en", "de", **flags)


def case(name):
    return (CASES / f"{name}.en").read_text("utf-8").splitlines()


def test_every_sentence_is_translated():
    expected = [["geschlossen", "morgen", "Schlüssel", "Hund"], ["alle", "Boot"], ["Kuchen", "😋", "Schwester"]]
    for output, words in zip(t5().translate(case("sentences")), expected, strict=True):
        assert re.search(".*".join(words), output)


def test_the_patient_search_keeps_the_sentences_of_an_unsplit_line():
    translators = (t5(no_split=True, no_fast=True, early_stop=flag) for flag in (False, True))
    patient, early = (each.translate(case("sentences")[0]) for each in translators)
    assert "Hund" in patient and "Hund" not in early


def test_abbreviations():
    long, short = t5().translate(case("abbreviations"))
    assert "Prof. Miller" in long and "am 14. September" in long and "30 Euro" in long
    assert short == " ".join(t5().translate(["He is 42.", "She is 40.", "I saw Tom.", "Ann left."]))


@pytest.mark.parametrize("flags", [{}, {"contrast_when": "flagged"}])
def test_what_must_not_be_translated(flags):
    expected = [
        *(["https://example.org/about/our-history"], ["https://example.org/help/new-user-guide?page=2&lang=en "]),
        *(["Zug", "Łódź"], ["40 ¥", "x < 5"], ["Glück 🍀"], ["{name}", "{count} neue"], ["<b>Speichern</b>"]),
        *(["%(date)s"], [r"Ordner C:\Users\me "], ["≥ 3,3 V ± 5"]),
    ]
    lines = list(t5(**flags).report(case("verbatim")))
    assert [
        [part for part in parts if part in line.text] for line, parts in zip(lines, expected, strict=True)
    ] == expected
    assert lines[0] == (case("verbatim")[0], (), 0, False)


def test_letters_that_the_vocabulary_lacks(tmp_path):
    assert t5().translate(case("unspellable")) == [
        "Österreich und Ägypten exportieren Öl.",
        "Ärzte wollen Veränderungen.",
    ]
    assert "L'oeuvre" in Translator(T5, "en", "fr").translate("The work of art is on the island.")
    ext(f"import {T5} -o {tmp_path}/t5")
    flags = f"{tmp_path}/t5 --user-dir fairseq_ext --task ext_hub -s en -t de --path {tmp_path}/t5/model.pt"
    assert interactive(flags, case("unspellable"), tmp_path)[1][0].text == "<unk>rzte wollen Veränderungen."


def test_an_unknown_token_that_is_left_is_shown_and_flagged(monkeypatch):
    monkeypatch.setattr("fairseq_ext.translation.spelling.CLEAR_LEAD", 99)
    monkeypatch.setattr("fairseq_ext.translation.spelling.MOST_LOSS", 5)
    left, reworded = t5().report(case("unspellable"))
    assert left.text.startswith("<unk>sterreich") and "unknown" in left.flags
    assert reworded.text == "Mediziner wollen Veränderungen." and reworded.repaired


def test_capitals():
    normal = ["The museum is closed on Mondays.", "I don't like the rain in London.", "Open {name} now."]
    shouted = [*case("capitals"), normal[1].upper(), "OPEN {name} NOW."]
    assert t5().translate(shouted) == [text.upper().replace("{NAME}", "{name}") for text in t5().translate(normal)]


@pytest.mark.parametrize("flags", ["", "--contrast-when flagged"])
def test_a_document(flags, tmp_path):
    given = case("document")
    output = ext(f"translate --path {T5} -s en -t de -i {CASES}/document.en --report {tmp_path}/report {flags}")
    lines = output.splitlines()
    report = [json.loads(line) for line in (tmp_path / "report").read_text().splitlines()]
    assert [entry["line"] for entry in report] == list(range(1, len(given) + 1)) and not any(e["flags"] for e in report)
    for source, line in zip(given, lines, strict=True):
        layout = [re.match(r"[\s#-]*(\d\. )?", text)[0] for text in (source, line)]
        assert layout[0] == layout[1] and source.count("\t") == line.count("\t")
        assert len(source) * 0.6 <= len(line) or len(source) < 5
    kept = r"https://\S+|\S+@\S+uk|\$?\{+\w+\}+|%\S*[sd]|</?\w[^>]*>|`.*`|C:\S+|Łukasz Żółć|Søren Ødegård|北京|Москва"
    for source, line in zip(given, lines, strict=True):
        assert all(
            span in line
            for span in re.findall(f"{kept}|{'™' if flags else 'Acme™'}|[🎉👍≥±¥©]|❤️|555-0132|37|2021", source)
        ), line
    assert "<unk>" not in output and "Ihre Änderungen" in output and lines[2].isupper()


def test_a_language_that_t5_was_not_taught():
    for pair in ("en", "es"), ("de", "en"):
        with pytest.raises(InputError, match="only en to de, en to fr, en to ro"):
            Translator(T5, *pair)


def test_output_in_another_language_gets_a_warning(caplog):
    Translator(T5, "en", "es", any_direction=True).translate(case("sentences"))
    assert caplog.text.count("most of the output is in another language than es") == 1


def test_a_variety_that_t5_lacks_is_named(caplog):
    assert Translator(T5, "en_US", "de_AT").translate(case("sentences")) == t5().translate(case("sentences"))
    assert "has no de_AT of its own, so it is given de" in caplog.text


@pytest.mark.parametrize("template", [None, "Translate this German text into English:\\n{source}"])
def test_a_language_model_gives_no_preamble(template):
    lines = (CASES.parents[1] / "data-bin/sample/sample.de").read_text("utf-8").splitlines()
    for line in Translator(SMOLLM, "de", "en", beam=2, max_len_b=30, prompt_template=template).report(lines):
        assert "empty" not in line.flags and not re.search(r'^"|:$|(?i:translat).*:', line.text)


def test_limits_suit_the_script(fixtures):
    for language in ("hi", "ml"):
        translator = Translator(SMOLLM, "en", language, max_len_a=2, max_len_b=10, fit_max_len=True)
        decoder, encode = searcher_of(translator).decoder, searcher_of(translator).tokenizer.encode
        pairs = zip(read(fixtures, NEWS, "en", slice(500)), read(fixtures, NEWS, language, slice(500)), strict=True)
        fitting = [
            len(encode(b)) <= decoder._limits(encode(a), (), searcher_of(translator).direction, 1).longest
            for a, b in pairs
        ]
        assert sum(fitting) >= 490


def test_text_that_the_model_cannot_read(fixtures, caplog):
    given = read(fixtures, NEWS, "hi", slice(3))
    lines = list(Translator(paths(fixtures, "amateur"), "en", "de").report(given))
    assert [line.flags for line in lines] == [("unreadable",)] * 3 and lines[1].text == unicodedata.normalize(
        "NFC", given[1]
    )
    assert caplog.text.count("the model cannot read most of this text") == 1


def test_captions_in_threes_score_as_they_do_alone(fixtures):
    def in_threes(lines):
        return [" ".join(lines[start : start + 3]) for start in range(0, len(lines), 3)]

    sources, references = (read(fixtures, CAPTIONS, code, slice(None)) for code in ("en", "de"))
    translator = Translator(paths(fixtures, "member-a"), "en", "de")
    outputs = translator.translate(in_threes(sources)), in_threes(translator.translate(sources))
    joined, alone = (sacrebleu.corpus_chrf(lines, [in_threes(references)]).score for lines in outputs)
    assert joined > alone - 0.7 > 55


@pytest.mark.parametrize("method", [{}, {"source_contrast": 0.5}, {"contrast_when": "flagged"}], ids=str)
@pytest.mark.parametrize(("model", "count"), [("member-a", 100), (T5, 16), (SMOLLM, 4)])
def test_every_span_survives(fixtures, model, count, method):
    rng, pair = random.Random(f"{model} {method}"), ("fr", "en") if model == SMOLLM else ("en", "de")
    made = [with_spans(rng, line) for line in rng.sample(read(fixtures, "multi30k/val", pair[0]), count)]
    path = paths(fixtures, model) if model == "member-a" else model
    translator = Translator(path, *pair, **method, **({"beam": 2, "max_len_b": 30} if model == SMOLLM else {}))
    for output, (line, movable, in_order) in zip(translator.translate([x[0] for x in made]), made, strict=True):
        readable = ("北京", "Łódź", "≥") if model == SMOLLM else ()  # and so the model's to translate
        assert not lost_spans(output, [span for span in movable if span not in readable], in_order), (line, output)
