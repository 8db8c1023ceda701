"""The detectors of oscillation and of the wrong language. Sentences written out here are model-written."""

import csv
import gzip
import random

import pytest
from real_data import CAPTIONS, NEWS, read

from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.oscillation import oscillating, tng

SOURCE = "Der Zug fährt am Morgen in die Stadt."
ENGLISH = "The train leaves for the city in the morning."
FRENCH = "Le train part pour la ville le matin."
CLEAN = [(NEWS, code) for code in ("en", "de", "fr", "cs", "ro", "hi", "bn", "ml", "ur")]
CLEAN += [(CAPTIONS, code) for code in ("en", "de", "fr", "cs")]


@pytest.mark.parametrize(
    "hypothesis",
    [
        "The train goes to the city to the city to the city.",
        "The train leaves early for the far-far-far-far-away city, as it does on most days.",
        "Der Zug fährt zum Hauptbahnhofhofhofhofhof, wie an jedem anderen Morgen.",
        "火车早上开往城市开往城市开往城市开往城市。",
        "รถไฟออกเดินทางไปยังเมืองไปยังเมืองไปยังเมืองไปยังเมือง",
        "The train leaves for the station and the station in the morning.",
        "Is the whole carriage taken from each carriage of carriage?",
        ENGLISH + "." * 30,
    ],
)
def test_oscillations_are_found_unless_the_source_has_them(hypothesis):
    assert oscillating(SOURCE, hypothesis)
    assert not oscillating(hypothesis, hypothesis)


@pytest.mark.parametrize(
    "hypothesis",
    [
        "",
        "...",
        ENGLISH,
        "More and more trains leave for the city in the morning.",
        "The train leaves for the city again and again.",
        "It cost the city 1000000000000000 in fares over that whole year.",
        "The train" + " " * 30 + "leaves.",
        "ट्रेन धीरे-धीरे सुबह शहर की ओर जाती है।",
        "火车早上开往城市。",
    ],
)
def test_ordinary_repetition_is_not_oscillation(hypothesis):
    assert not oscillating(SOURCE, hypothesis)


def test_tng_agrees_with_counting_by_hand():
    def top(words):
        grams = [words[start : start + 4] for start in range(len(words) - 3)]
        return max((grams.count(gram) for gram in grams), default=0)

    draw, seen = random.Random(0), set()
    for _ in range(300):
        source, hypothesis = (draw.choices("ab", k=draw.randrange(25)) for _ in range(2))
        expected = top(hypothesis) - top(source) >= 2
        assert tng(" ".join(source), " ".join(hypothesis)) == expected
        seen.add(expected)
    assert seen == {True, False}


def test_any_loop_added_to_a_sentence_is_found_and_a_copy_never_is():
    draw = random.Random(1)
    for _ in range(200):
        unit = "".join(draw.choices("abcxyzéß城市ไป-", k=draw.randint(3, 15)))
        cut = draw.randrange(len(ENGLISH))
        hypothesis = ENGLISH[:cut] + unit * draw.randint(4, 30) + ENGLISH[cut:]
        assert oscillating(SOURCE, hypothesis), hypothesis
        assert not oscillating(hypothesis, hypothesis)


def test_labelled_oscillations_are_found(fixtures):
    with gzip.open(fixtures / "data" / "hallucinations.de-en.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    labelled = sum(row["repetitions"] == "1" for row in rows)
    ours, standard = (
        [row["repetitions"] == "1" for row in rows if detector(row["src"], row["mt"])]
        for detector in (oscillating, tng)
    )
    assert sum(ours) >= 0.7 * labelled and sum(ours) >= 0.7 * len(ours)
    assert standard == [True] * 11


@pytest.mark.parametrize(("corpus", "language"), CLEAN)
def test_references_are_seldom_flagged_and_wrong_languages_nearly_always(fixtures, corpus, language):
    source_lang, wanted = "de" if language == "en" else "en", "cs" if language == "fr" else "fr"
    sources, references = read(fixtures, corpus, source_lang), read(fixtures, corpus, language)
    assert sum(map(oscillating, sources, references)) <= 3
    assert sum(map(bool, map(OffTargetDetector(source_lang, language).classify, references))) <= 3
    kinds = list(map(OffTargetDetector(language, wanted).classify, references))
    assert kinds.count("english" if language == "en" else "source") >= 0.98 * len(references)


@pytest.mark.parametrize(
    ("source", "target"), [("de", "fr"), ("deu", "fra"), ("de_DE", "fr_XX"), ("deu_Latn", "fra_Latn"), ("DE", "FR")]
)
def test_kinds_of_off_target_output(source, target):
    lines = [FRENCH, ENGLISH, SOURCE, "Поезд отправляется в город утром.", "", "Okay.", "12 345 678 901 234"]
    expected = [None, "english", "source", "other", None, None, None]
    assert list(map(OffTargetDetector(source, target).classify, lines)) == expected


def test_one_word_has_no_language_however_often_it_comes():
    assert OffTargetDetector("en", "de").classify("Ha ha ha ha ha ha ha ha ha ha!") is None


def test_english_is_named_before_the_source_and_the_source_may_be_unknown():
    assert OffTargetDetector("en", "fr").classify(ENGLISH) == "english"
    assert OffTargetDetector("", "fr").classify(SOURCE) == "other"
    assert OffTargetDetector("de", "en").classify(ENGLISH) is None


# Cut to two letters, the first three would be Assamese, Bengali and Finnish.
@pytest.mark.parametrize("target", ["ast", "bns", "fij_Latn", "hin_Latn", "tgt", "", "not a code"])
def test_an_unknown_language_is_never_off_target(target):
    detector = OffTargetDetector("de", target)
    assert not detector.knows_target
    assert detector.classify(ENGLISH) is None


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("zho_Hant", "火車早上開往城市，晚上才回來。"),
        ("cmn_Hans", "火车早上开往城市，晚上才回来。"),
        ("nob_Latn", "Toget går til byen om morgenen."),
        ("arb_Arab", "يغادر القطار إلى المدينة في الصباح."),
        ("sr_Latn", "Voz ujutru polazi za grad."),
        ("kor_Hang", "기차는 아침에 도시로 떠납니다."),
    ],
)
def test_varieties_and_scripts_of_a_known_language(target, line):
    detector = OffTargetDetector("de", target)
    assert (detector.classify(line), detector.classify(ENGLISH)) == (None, "english")
