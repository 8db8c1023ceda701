import pytest

from fairseq_ext import InputError
from fairseq_ext.text.languages import match_language
from fairseq_ext.text.lines import read_lines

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
