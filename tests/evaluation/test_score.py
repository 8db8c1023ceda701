"""fairseq-ext score, against the sacrebleu command. Sentences written out here are model-written."""

import json
import os
import random
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.error import URLError

import pytest
import real_data
import sentencepiece
from commands import best, ext, parse, run
from sacrebleu.tokenizers import tokenizer_spm
from text_forms import FORMS

from fairseq_ext.cli.score import main
from fairseq_ext.errors import ExtError, InputError
from fairseq_ext.evaluation.corpus import Corpus, Text, read_corpus
from fairseq_ext.evaluation.scoring import ScoreOptions, score

SOURCES = [
    "Der Zug fährt am Morgen in die Stadt.",
    "Die Kinder spielen hinter der Schule.",
    "Meine Schwester liest ein altes Buch.",
    "Wir essen heute Abend bei Freunden.",
    "Das Wetter wird morgen besser sein.",
]
REFERENCES = [
    "Le train part pour la ville le matin.",
    "Les enfants jouent derrière l'école.",
    "Ma sœur lit un vieux livre.",
    "Nous mangeons chez des amis ce soir.",
    "Le temps sera meilleur demain.",
]
BAD = [
    "Le train part vers la ville le matin.",
    "The children are playing behind the school.",
    SOURCES[2],
    "Nous mangeons" + " chez des amis" * 5,
    "",
]
FILES = "--src src --ref ref --hyp bad -s de -t fr"


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def lines_of(name):
    return Path(name).read_text(encoding="utf-8").split("\n")[:-1]


def sacrebleu(flags):
    command = [sys.executable, "-m", "sacrebleu", "-w", "8", "-f", "json", *shlex.split(flags)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"src": SOURCES, "ref": REFERENCES, "bad": BAD}.items():
        write(name, lines)


@pytest.fixture
def printed(capsys):
    def run_score(flags):
        main(shlex.split(flags))
        return capsys.readouterr().out

    return run_score


@pytest.fixture
def scored(printed):
    return lambda flags: json.loads(printed(f"{flags} --json"))


def test_findings_are_line_numbers(scored):
    bad, good = scored(f"{FILES} --hyp ref")
    assert (bad["off_target"], bad["oscillating"], bad["tng"]) == ([2, 3], [4], [4])
    assert bad["off_target_by_kind"] == {"english": [2], "source": [3], "other": []}
    assert bad["chrf_below"]["45.6"] == {"share": 0.6, "lines": [2, 3, 5]}
    assert (good["chrf"], good["off_target"], good["oscillating"], good["tng"]) == (100, [], [], [])


def test_detectors_need_no_reference(scored):
    (result,) = scored("--src src --hyp bad -t fr --html page.html")
    assert result["off_target"] == [2, 3] and "chrf" not in result and "bleu" not in result


def test_each_line_has_a_risk_and_flags(scored, printed):
    bad, good = scored("--src src --hyp bad ref -s de -t fr")
    assert bad["flags"] == [[], ["off-target"], ["copied"], ["oscillating"], ["empty"]] and good["flags"] == [[]] * 5
    assert max(bad["risk"][0], *good["risk"]) < 0.5 <= min(bad["risk"][1:]) and "similarity" not in bad
    assert scored(FILES)[0]["risk"] == bad["risk"]
    assert ["empty", "1", "(20.0%)"] in map(str.split, printed(FILES).splitlines())


def test_an_unknown_language_is_reported_as_unknown(scored, printed):
    (result,) = scored(f"{FILES} -t ast")
    assert (result["target_known"], result["off_target"]) == (False, [])
    assert ["off-target", "unknown"] in map(str.split, printed(f"{FILES} -t ast").splitlines())


@pytest.mark.parametrize(("target", "pair"), [("fr", "de-fr"), ("zho_Hans", "de-zh")])
def test_metrics_equal_sacrebleus_even_for_untidy_text(scored, target, pair):
    write("ref", [*REFERENCES[:4], "明天天气会更好。"])
    untidy = [
        "  Le\ttrain\u2028part\rtôt \r",
        REFERENCES[1].replace(" ", "\u00a0"),
        "",
        BAD[3],
        "明天天气更好。",
    ]
    write("bad", untidy)
    (result,) = scored(f"{FILES} -t {target}")
    for key, expected in zip(("bleu", "chrf"), sacrebleu(f"ref -i bad -l {pair} -m bleu chrf"), strict=True):
        assert result[key] == pytest.approx(expected["score"], abs=1e-7)
        assert result["signatures"][key] == expected["signature"]


def test_the_paired_test_equals_sacrebleus(scored):
    draw = random.Random(0)
    write("src", SOURCES * 8)
    write("ref", REFERENCES * 8)
    for name in ("bad", "other"):
        write(name, [" ".join(word for word in line.split() if draw.random() < 0.8) for line in REFERENCES * 8])
    baseline, other, same = scored(f"{FILES} --hyp other bad --resamples 200")
    # Its JSON writer fails on the float32 of some NumPy versions, so its text is read.
    flags = "-m sacrebleu ref -i bad other -m bleu chrf --paired-bs --paired-bs-n 200 -f text -w 3"
    table = subprocess.run([sys.executable, *flags.split()], capture_output=True, check=True).stdout.decode()
    for key in ("bleu", "chrf"):
        assert f"{other[key]:.3f} (" in table and f"± {other['intervals'][key]:.3f})" in table
        assert f"(p = {other['p_values'][key]:.4f})" in table
    assert (baseline["p_values"], same["p_values"]) == ({}, {"chrf": 1, "bleu": 1})


def test_the_table_shows_scores_and_signatures(scored, printed):
    (result,), table = scored(FILES), printed(FILES)
    rows = list(map(str.split, table.splitlines()))
    assert ["chrF2", f"{result['chrf']:.2f}"] in rows and ["off-target", "2", "(40.0%)"] in rows
    assert ["BLEU:", result["signatures"]["bleu"]] in rows


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{FILES} --hyp short", "short has 3 lines but src has 5"),
        (f"{FILES} --ref short", "short has 3 lines but src has 5"),
        (f"{FILES} --hyp missing", "cannot read missing"),
        (f"{FILES} --hyp latin1", "latin1, line 1: the text is not UTF-8"),
        ("--src empty --hyp empty -t fr", "empty is empty"),
        ("--hyp bad -t fr", "--src is needed"),
        ("--src src --hyp bad -t fr --spbleu", "need --ref"),
        (f"{FILES} --chrf-thresholds nan", "from 0 to 100"),
        (f"{FILES} --resamples -1", "0 or more"),
        (f"{FILES} --html ref", "also an input"),
        (f"{FILES} --html nowhere/page.html", "cannot write"),
        (f"{FILES} --html page.html --hard-subset .", "not an empty folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(printed, flags, message):
    write("short", BAD[:3])
    write("empty", [])
    Path("latin1").write_bytes("é\n".encode("latin-1"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        printed(flags)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_have_them_score_the_same(scored, form):
    flags = "--src src --ref ref --hyp 'my text' -s de -t fr"
    write("my text", [*BAD[:4], REFERENCES[4]])
    expected = scored(flags)
    for name in ("my text", "src", "ref"):
        Path(name).write_bytes(FORMS[form](Path(name).read_text(encoding="utf-8")).encode())
        assert scored(flags) == expected


def test_spare_blank_lines_at_the_end_are_dropped(scored):
    expected = scored(FILES)
    write("ref", [*REFERENCES, "", " "])
    write("bad", [*BAD, ""])  # its fifth line is blank too, and counts
    assert scored(FILES) == expected
    write("ref", ["", *REFERENCES])
    with pytest.raises(InputError, match="has 6 lines but src has 5"):
        scored(FILES)


@pytest.mark.parametrize("code", ["fra", "fr_FR", "fra_Latn", "FR"])
def test_every_spelling_of_a_language_scores_the_same(scored, code):
    assert scored(f"{FILES} -s deu_Latn -t {code}") == scored(FILES)


def log_lines(order):
    lines = ["2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s)"]
    for number in order:
        lines += [f"S-{number}\t__de__ {SOURCES[number]}", f"T-{number}\t{REFERENCES[number]}"]
        for text in (BAD[number], "second best"):
            lines += [f"H-{number}\t-1e-05\ttoken ised", f"D-{number}\t-1e-05\t{text}", f"P-{number}\t-0.1 -0.2"]
    return [*lines, "Generate test with beam=5: BLEU4 = 1.00"]


def test_a_log_in_any_order_scores_as_its_text(scored):
    (expected,), draw = scored(FILES), random.Random(0)
    for _ in range(5):
        write("log", log_lines(draw.sample(range(5), 5)))
        assert scored("--hyp log -s de -t fr") == [{**expected, "hyp": "log"}]
    assert read_corpus(["log"]).source.lines == SOURCES
    assert scored("--src log --ref log --hyp bad -s de -t fr") == [expected]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (log_lines([4, 0, 1, 3]), "lacks 1 of its 5 D- lines, first D-2"),
        ([line for line in log_lines(range(5)) if not line.startswith("D-4")], "first D-4"),
        (log_lines(range(4)), "log has 4 lines but src has 5"),
        (log_lines([0, 1, 2, 3, 4, 0]), "S-0 twice"),
        (["D-999999999999\t-1\ttext"], "first D-0"),
    ],
)
def test_an_incomplete_log_is_refused(lines, message):
    write("log", lines)
    with pytest.raises(InputError, match=message):
        read_corpus(["log"], "src")


def test_a_real_log(fixtures, tmp_path):
    first = slice(12)
    flags = real_data.prepare(fixtures, tmp_path / "bin", real_data.CAPTIONS, "en-de", first)
    model = real_data.paths(fixtures, "amateur")
    output = run("generate", f"{flags} --task {real_data.TASK} --path {model} --nbest 2 --num-workers 0")
    write("log", [output])
    corpus = read_corpus(["log"])
    assert corpus.systems[0].lines == best(parse(output))
    assert corpus.source.lines == real_data.read(fixtures, real_data.CAPTIONS, "en", first)
    assert corpus.reference.lines == real_data.read(fixtures, real_data.CAPTIONS, "de", first)


def test_the_hard_subset_follows_the_baseline(printed):
    printed(f"{FILES} --hyp ref --hard-subset hard")
    for name, lines in {"src": SOURCES, "ref": REFERENCES, "hyp1": BAD, "hyp2": REFERENCES}.items():
        assert lines_of(f"hard/{name}.txt") == lines[1:]
    assert lines_of("hard/lines.tsv")[2:] == ["4\toscillating, TNG", "5\tempty, chrF2 < 10"]
    printed(f"{FILES} --hard-subset by-bleu --bleu-thresholds 90")
    assert lines_of("by-bleu/lines.tsv")[0] == "1\tBLEU < 90"
    printed("--src src --hyp ref bad -t fr --hard-subset none")
    assert lines_of("none/src.txt") == []


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.directions = set(), {}, {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(attrs)

    def handle_data(self, data):
        self.directions[data] = self.attributes.get("dir")


def test_the_page_stands_alone_and_keeps_markup_as_text(printed):
    markup, urdu = "</p><script>alert(1)</script><img src=x> &amp;", "BBC ٹرین صبح شہر کے لیے روانہ ہوتی ہے۔"
    write("a&lt;b", [markup, urdu, *BAD[2:]])
    printed(f"{FILES} --hyp 'a&lt;b' --html page.html")
    page = Page(Path("page.html").read_text(encoding="utf-8"))
    assert (page.directions[markup], page.directions[urdu]) == ("ltr", "rtl")
    assert "a&lt;b" in page.directions and "svg" in page.tags
    assert not page.tags & {"script", "img", "link"} and not page.attributes.keys() & {"src", "href"}


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    def refuse(*_):
        raise URLError("no network")

    monkeypatch.setenv("SACREBLEU", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "download_file", refuse)
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def test_spbleu_alone_needs_its_model(scored, offline_cache):
    assert "spbleu" not in scored(FILES)[0]
    with pytest.raises(InputError, match="could not download or load the flores101 model"):
        scored(f"{FILES} --spbleu")


def test_spbleu_equals_sacrebleus_with_a_stand_in_model(scored, offline_cache):
    prefix = offline_cache / "sacrebleu_tokenizer_spm"
    sentencepiece.SentencePieceTrainer.train(input="ref", model_prefix=prefix, vocab_size=40, minloglevel=2)
    result, _ = scored(f"{FILES} --hyp ref --spbleu")
    assert result["spbleu"] == pytest.approx(sacrebleu("ref -i bad -tok flores101")["score"], abs=1e-7)
    assert result["spbleu"] != result["bleu"] and "tok:flores101" in result["signatures"]["spbleu"]


# Its score is the share of lines that equal the reference.
FAKE_COMET = """
import argparse, sys
parser = argparse.ArgumentParser()
parser.add_argument("-s", required=True)
parser.add_argument("-r", required=True)
parser.add_argument("-t", nargs="+")
parser.add_argument("--status", type=int)
flags = parser.parse_args()
if flags.status is not None:
    sys.exit(flags.status)
for name in flags.t:
    same = [a == b for a, b in zip(open(name, encoding="utf-8"), open(flags.r, encoding="utf-8"), strict=True)]
    print(f"{name}\\tSegment 0\\tscore: 0.1234")
    print(f"{name}\\tscore: {sum(same) / len(same):.4f}")
"""


def test_comet_runs_as_a_command(scored, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install unbabel-comet"):
        scored(f"{FILES} --comet")
    write("comet-score", [f"#!{sys.executable}", FAKE_COMET])
    os.chmod("comet-score", 0o755)
    write("near", ["Le\rtrain", *REFERENCES[1:]])
    assert [result["comet"] for result in scored(f"{FILES} --hyp near --comet")] == [0, 0.8]
    for status, message in {3: "failed with status 3", 0: "printed no score"}.items():
        with pytest.raises(ExtError, match=message):
            scored(f"{FILES} --comet='--status {status}'")


def test_the_command_reads_a_pipe_and_loads_neither_torch_nor_fairseq():
    code = "import sys, fairseq_ext.cli.main as cli; cli.main(); assert not {'torch', 'fairseq'} & set(sys.modules)"
    command = [sys.executable, "-c", code, "score", "--hyp", "/dev/stdin", "-t", "fr", "--json"]
    done = subprocess.run(command, input="\n".join(log_lines(range(5))).encode(), capture_output=True, check=True)
    assert json.loads(done.stdout)[0]["oscillating"] == [4]


def test_scoring_in_parts_and_on_all_cores_gives_the_same(fixtures, monkeypatch):
    source, reference, other = (
        Text(code, real_data.read(fixtures, real_data.CAPTIONS, code, slice(300))) for code in ("en", "de", "fr")
    )
    systems = [
        Text("short", [line[:30] for line in reference.lines]),
        Text("mixed", [*other.lines[:9], *reference.lines[9:]]),
    ]
    corpus, options = (
        Corpus(source, systems, reference),
        ScoreOptions(target_lang="de", bleu_thresholds=[20], resamples=50),
    )
    whole = score(corpus, options)
    monkeypatch.setattr("fairseq_ext.evaluation.scoring.PART_LINES", 7)
    monkeypatch.setattr("fairseq_ext.evaluation.significance.DRAWS_AT_ONCE", 1000)
    monkeypatch.setattr("fairseq_ext.evaluation.significance.ROWS_AT_ONCE", 64)
    assert score(corpus, options) == whole and list(whole[1].off_target) == list(range(1, 10))


def test_an_empty_line_for_an_empty_reference_is_no_bad_translation():
    texts = [
        Text("", lines) for lines in (["A dog.", "", "A cat."], ["Ein Hund.", "", ""], ["Ein Hund.", "", "Katze."])
    ]
    (result,) = score(Corpus(texts[0], [texts[1]], texts[2]), ScoreOptions(target_lang="de", bleu_thresholds=[10]))
    assert list(result.flagged()) == [3]


def test_a_table_is_no_source(tmp_path):
    (tmp_path / "pairs").write_text("A dog.\tEin Hund.\nA cat.\tEine Katze.\n")
    (tmp_path / "out").write_text("Ein Hund.\nEine Katze.\n")
    with pytest.raises(InputError, match="pairs is a table of 2 columns"):
        ext(f"score --src {tmp_path}/pairs --hyp {tmp_path}/out -t de")
