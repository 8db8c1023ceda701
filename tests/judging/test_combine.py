"""fairseq-ext combine. Sentences written out here are model-written."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ext
from real_data import read
from sacrebleu.metrics import BLEU, CHRF
from text_forms import FORMS

from fairseq_ext.errors import InputError

SOURCES = ["The ferry leaves at noon.", "", "The children play behind the school.", "My sister has 45 old books."]
GOOD = [
    "Die Fähre legt mittags ab.",
    "",
    "Die Kinder spielen hinter der Schule.",
    "Meine Schwester hat 45 alte Bücher.",
]
SYSTEMS = {
    "a": [GOOD[0], "", SOURCES[2], "Meine Schwester hat 54 alte Bücher."],
    "b": ["Die Fähre" + " legt ab und" * 6, "", GOOD[2], "Meine Schwester hat 54 alte Bücher."],
    "c": ["", "", "", GOOD[3]],
}
FILES = "--src src --hyp a --hyp b c -s en -t de"
VALID = "--valid-src src --valid-ref ref --valid-hyp a b c"


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def write(name, lines):
    Path(name).write_bytes(text_of(lines).encode())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"src": SOURCES, "ref": GOOD, **SYSTEMS}.items():
        write(name, lines)


def test_each_line_comes_from_the_system_that_got_it_right():
    assert ext(f"combine {FILES} -o out.gz --report report") == ""
    assert gzip.decompress(Path("out.gz").read_bytes()).decode() == text_of(GOOD)
    report = list(map(json.loads, Path("report").read_text().splitlines()))
    chosen = [(each["line"], each["system"], each["hyp"], each["flags"]) for each in report]
    assert chosen == [(1, 1, "a", []), (2, 1, "a", []), (3, 2, "b", []), (4, 3, "c", [])]
    assert all(each["risk"] < 0.5 and not each["repaired"] for each in report)


def test_a_line_is_written_as_its_system_wrote_it():
    untidy = ["  Die Fa\u0308hre\u00a0legt\u2028mittags  ab. ", " ", *GOOD[2:]]
    write("b", untidy)
    ext(f"combine {FILES} --weights 0,1,0 -o out")
    assert Path("out").read_bytes() == text_of(untidy).encode()


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_have_them_choose_the_same(form):
    def chosen():
        ext(f"combine {FILES} -o out --report report")
        return Path("report").read_text()

    expected = chosen()
    for name in ("src", *SYSTEMS):
        Path(name).write_bytes(FORMS[form](Path(name).read_text(encoding="utf-8")).encode())
    assert chosen() == expected
    assert not any(mark in Path("out").read_bytes().decode() for mark in ("\r\n", "\ufeff"))


def test_a_log_gives_the_sources_too():
    write("log", [f"S-{at}\t{SOURCES[at]}\nD-{at}\t-0.5\t{SYSTEMS['a'][at]}" for at in (2, 0, 3, 1)])
    assert ext("combine --hyp log b c -s en -t de") == text_of(GOOD)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--src src --hyp a -t de", "two --hyp or more"),
        ("--hyp a b -t de", "--src is needed"),
        (f"{FILES} --hyp short", "short has 3 lines but src has 4"),
        (f"{FILES} --hyp missing", "cannot read missing"),
        (f"{FILES} --weights 1,2", "each of the 3 --hyp, and has 2"),
        (f"{FILES} --weights 1,-1,1", "from 0 up"),
        (f"{FILES} --weights 1,nan,1", "from 0 up"),
        (f"{FILES} --weights 0,0,0", "above 0"),
        (f"{FILES} --risk-weight inf", "from 0 up"),
        (f"{FILES} --valid-src src", "needs --valid-ref and --valid-hyp"),
        (f"{FILES} {VALID} a", "3 --hyp and 4 --valid-hyp"),
        (f"{FILES} {VALID} --valid-ref short", "short has 3 lines"),
        (f"{FILES} {VALID} --weights 1,1,1", "not both"),
        (f"{FILES} -o ./b", "also an input"),
        (f"{FILES} {VALID} --report ref", "also an input"),
        (f"{FILES} --report out", "a file of its own"),
        (f"{FILES} --report nowhere/report", "cannot write"),
        (f"{FILES} --similarity-model src", "a name on the hub or a folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(flags, message):
    write("short", GOOD[:3])
    write("out", ["from before"])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        ext(f"combine -o out {flags}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("copies", "expected"), [(1, SYSTEMS["b"]), (10, GOOD)])
def test_what_was_learnt_is_printed_and_can_be_given_again(copies, expected, monkeypatch):
    monkeypatch.setattr("fairseq_ext.pipelines.combination.PART_LINES", 7)
    for name, lines in {"src": SOURCES, "ref": GOOD, **SYSTEMS}.items():
        write(name, lines * copies)
    printed = ext(f"combine {FILES} {VALID} -o out")
    assert ("every line is taken from system 2" in printed) == (copies == 1)
    again = ext(f"combine {FILES} {printed.partition('To reuse: ')[2]}")
    assert Path("out").read_text(encoding="utf-8") == again == text_of(expected * copies)


def test_the_command_loads_neither_torch_nor_fairseq():
    code = "import sys, fairseq_ext.cli.main as cli; cli.main(); assert not {'torch', 'fairseq'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "combine", *FILES.split()], capture_output=True, check=True)
    assert done.stdout.decode() == text_of(GOOD)


def test_three_real_systems_beat_the_best_of_them(fixtures):
    places, references = read(fixtures, "wmt24/sentences", "paragraph"), read(fixtures, "wmt24/paragraphs", "de")

    def scores(lines):
        paragraphs = {place: [] for place in places}
        for place, line in zip(places, lines, strict=True):
            paragraphs[place].append(line)
        return [x.corpus_score(list(map(" ".join, paragraphs.values())), [references]).score for x in (CHRF(), BLEU())]

    folder = fixtures / "data" / "wmt24"
    systems = " ".join(f"{folder}/{name}.de.gz" for name in ("nllb-3.3b", "marian", "tower-7b"))
    combined = ext(f"combine --src {folder}/sentences.en.gz --hyp {systems} -s en -t de").split("\n")[:-1]
    best = scores(read(fixtures, "wmt24/tower-7b", "de"))
    assert all(ours >= theirs + 1 for ours, theirs in zip(scores(combined), best, strict=True))
