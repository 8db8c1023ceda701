"""Raw lines through `Translator`: their order, layout and limits."""

import random

import pytest
from commands import ext, judge_loops_as
from text_forms import FORMS
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import Translator
from fairseq_ext.text.lines import read_raw_lines


@pytest.mark.parametrize("seed", range(5))
def test_each_line_gets_its_own_translation_whatever_its_neighbours(toy, seed):
    rng = random.Random(seed)
    kinds = [*toy.lines("en"), "", " ", "-", "7.", "w1\x85w2", "w3\rw1\u2029", " ".join(["w2 w1"] * 300)]
    lines = rng.choices(kinds, k=25)
    translator = Translator(
        toy.model(), beam=2, max_len_b=4, buffer_size=rng.randint(1, 30), batch_size=rng.randint(1, 8)
    )
    output = list(translator.stream(lines))
    assert output == [translator.translate(line) for line in lines]
    assert len("".join(f"{line}\n" for line in output).splitlines()) == len(lines)


def test_files_as_people_have_them_give_the_same(hub, tmp_path):
    def results(folder, form=str):
        folder.mkdir()
        for language, lines in (("en", ENGLISH), ("de", GERMAN)):
            (folder / f"text.{language}").write_bytes(form("\n\n".join(lines) + "\n").encode())
        ext(f"prepare -s en -t de --train '{folder}/text' -o '{folder}/bin'")
        data = {file.name: file.read_bytes() for file in (folder / "bin").iterdir()}
        return data, translator.translate(read_raw_lines(folder / "text.de"))

    translator = Translator(hub("llama")[0], "de", "en", beam=1, max_len_b=3)  # it reads every byte
    expected = results(tmp_path / "clean")
    for name, form in FORMS.items():
        data, output = results(tmp_path / name, form)
        assert data == expected[0], name
        # A tab ends a table's cell, and stays.
        assert [line.removesuffix("\t") for line in output] == expected[1] or name == "tabs", name


def test_the_stream_reads_only_a_buffer_ahead(toy):
    lines = iter(["w1"] * 100)
    assert next(Translator(toy.model(), buffer_size=8).stream(lines))
    assert len(list(lines)) == 92


@pytest.mark.parametrize("loops", [False, True])
def test_output_that_reaches_the_limit_gets_room_unless_it_loops(toy, loops, monkeypatch):
    judge_loops_as(loops, monkeypatch)
    (line,) = Translator(toy.model(), fit_max_len=True, max_len_b=15, min_len=15, beam=1).report(["w1"])
    (roomy,) = Translator(toy.model(), max_len_b=60, min_len=15, beam=1).report(["w1"])
    assert ("cut" in line.flags) == loops and "cut" not in roomy.flags
    assert line.text == roomy.text or loops


def test_a_document_keeps_its_layout_and_code(toy):
    translator = Translator(toy.model())
    one, two = translator.translate(["w1", "w2 w3"])
    form = "# {0}\n\n\t- {1}\t{0}\n```\nw1  w2 \n```\n<p>{1} {{name}}</p>"
    assert translator.translate(form.format("w1", "w2 w3")) == form.format(one, two)


def test_a_text_keeps_its_line_breaks(toy):
    translator = Translator(toy.model())
    assert translator.translate("w1\n\nw2") == "\n".join(translator.translate(["w1", "", "w2"]))
