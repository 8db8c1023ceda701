import bz2
import gzip
import io
import lzma
import random

import pytest
from text_forms import FORMS

from fairseq_ext import InputError
from fairseq_ext.text.languages import match_language
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import LONGEST_LINE, decode_lines, file_of, plain_line, read_lines
from fairseq_ext.text.outputs import atomic_text
from fairseq_ext.text.packed_lines import PackedLines
from fairseq_ext.text.prompts import read_examples, read_template

EN_DE = Direction("en", "de")
NLLB = ["eng_Latn", "deu_Latn", "zho_Hans", "zho_Hant", "arb_Arab", "ary_Arab", "fra_Latn", "fry_Latn"]


@pytest.mark.parametrize("code", ["de", "deu", "de_DE", "deu_Latn", "DE", "de-AT"])
@pytest.mark.parametrize("known", [["en", "de"], ["en_XX", "de_DE"], ["eng_Latn", "deu_Latn"]])
def test_every_spelling_of_a_language(code, known):
    assert match_language(code, known) == known[1]


@pytest.mark.parametrize(
    ("code", "expected"), [("zh", "zho_Hans"), ("zh_TW", "zho_Hant"), ("ar", "arb_Arab"), ("fy", "fry_Latn")]
)
def test_scripts_and_macrolanguages(code, expected):
    assert match_language(code, NLLB) == expected


@pytest.mark.parametrize(
    ("code", "known", "message"),
    [("fry", ["fr"], "unknown"), ("", ["fr"], "unknown"), ("pt", ["pt_BR", "pt_PT"], "ambiguous")],
)
def test_languages_that_do_not_match(code, known, message):
    with pytest.raises(InputError, match=message):
        match_language(code, known)


def test_only_a_line_feed_ends_a_line(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa\u2028b\r\n\r\ne\u0301\rc\x0cd".encode())
    assert list(read_lines(tmp_path / "text")) == ["a\u2028b", "", "é\rc\x0cd"]


def test_text_that_is_not_utf8_names_its_line(tmp_path):
    (tmp_path / "text").write_bytes("a\nä\n".encode("latin-1"))
    with pytest.raises(InputError, match="text, line 2: the text is not UTF-8"):
        list(read_lines(tmp_path / "text"))


@pytest.mark.parametrize(
    "content", [b"a\rb\r", b"a\rb", b"a\rb\r\n", b"a b c\r" * LONGEST_LINE], ids=["ended", "unended", "last LF", "long"]
)
def test_carriage_returns_alone_are_named(content):
    with pytest.raises(InputError, match=r"text has carriage returns \(CR\) and no line feed"):
        list(decode_lines(io.BytesIO(content), "text"))


def test_an_endless_line_is_refused_after_one_limit():
    file = io.BytesIO(b"a\n" + b"b" * 3 * LONGEST_LINE)
    with pytest.raises(InputError, match="text, line 2: the line is longer than the limit"):
        list(decode_lines(file, "text"))
    assert file.tell() < 2 * LONGEST_LINE


@pytest.mark.parametrize("seed", range(20))
def test_no_character_shifts_a_line(seed):
    rng = random.Random(seed)
    spaces = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029\u00a0\t "
    lines = [[f"w{number}"] * rng.randint(0, 3) for number in range(rng.randint(2, 30))]
    text = "".join("".join(word + rng.choice(spaces) for word in line) + rng.choice(["\n", "\r\n"]) for line in lines)
    assert list(map(plain_line, decode_lines(io.BytesIO(text.encode()), "text"))) == list(map(" ".join, lines))


def test_examples_from_a_spreadsheet(tmp_path):
    (tmp_path / "examples").write_text('"Say\u00a0""no""."\t"Nein."\n', "utf-8")
    assert read_examples(tmp_path / "examples", None, EN_DE) == (('Say "no".', '"Nein."'),)
    (tmp_path / "examples").write_text("\n")
    with pytest.raises(InputError, match="has no examples"):
        read_examples(tmp_path / "examples", None, EN_DE)


@pytest.mark.parametrize("header", ["source\ttarget", "EN\tDE", "English\tGerman", "Source text\tTranslation (de)"])
def test_a_header_is_no_example(header, tmp_path):
    (tmp_path / "examples").write_text(f"{header}\nA text\tEin Text\n")
    assert read_examples(tmp_path / "examples", 1, EN_DE) == (("A text", "Ein Text"),)
    (tmp_path / "examples").write_text("\t".join(header.split("\t")[::-1]) + "\nEin Text\tA text\n")
    with pytest.raises(InputError, match="has the translations first"):
        read_examples(tmp_path / "examples", 1, EN_DE)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_utf16_is_named(encoding):
    with pytest.raises(InputError, match="text is UTF-16 or UTF-32"):
        list(decode_lines(io.BytesIO("A dog.\nA cat.\n".encode(encoding)), "text"))


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(suffix, library, tmp_path):
    file, content = tmp_path / f"text.de{suffix}", library.compress("\ufeffTür\r\nHaus\n".encode())
    file.write_bytes(content)
    assert list(read_lines(file_of(f"{tmp_path}/text", "de"))) == ["Tür", "Haus"]
    for damaged in (content[:-9], b"plain text\n"):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=f"cannot read {file}"):
            list(read_lines(file))
    with atomic_text(file) as output:
        output.write("Tür\n")
    assert library.decompress(file.read_bytes()).decode() == "Tür\n"


@pytest.mark.parametrize("form", ["crlf", "bom", "no last newline", "trailing spaces", "decomposed accents"])
def test_prompt_files_as_people_have_them(form, tmp_path):
    (tmp_path / "my examples").write_bytes(FORMS[form]("A door\tEine Tür\n\nGreen\tGrün\n").encode())
    assert read_examples(tmp_path / "my examples", None, EN_DE) == (("A door", "Eine Tür"), ("Green", "Grün"))


@pytest.mark.parametrize("form", ["crlf", "bom", "decomposed accents"])
@pytest.mark.parametrize("text", ["Übersetze:\n  {source}", "Übersetze: {source}\n", "{source}\\nDeutsch: \n\n"])
def test_a_template_file_means_what_its_text_does(form, text, tmp_path):
    (tmp_path / "my template").write_bytes(FORMS[form](text).encode())
    assert read_template(str(tmp_path / "my template")) == read_template(text) == text.replace("\\n", "\n")


@pytest.mark.parametrize("count", [0, 1, 1000, 2345])
def test_packed_lines_read_as_a_list_does(count):
    rng = random.Random(count)
    lines = [rng.choice(["", f"Tür {number}", "a\u2028b\r"]) for number in range(count)]
    packed, cuts = PackedLines(lines), [slice(rng.randint(0, count), rng.randint(0, count + 5)) for _ in range(9)]
    assert list(packed) == lines and [packed[cut] for cut in cuts] == [lines[cut] for cut in cuts]
    assert [packed[place] for place in range(-count, count, 97)] == [lines[place] for place in range(-count, count, 97)]
