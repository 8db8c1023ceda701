"""Raw text: `fairseq-ext prepare`, `fairseq-ext translate` and the Python interface."""

import gzip
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import sacremoses
import torch
from commands import best, ext, generate, interactive, run, searcher_of
from subword_nmt import apply_bpe, learn_bpe
from text_forms import FORMS
from tiny_hub import ENGLISH, GERMAN
from toy import ARCHITECTURES, TRAINING

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.text.lines import read_raw_lines

COMMAND = Path(sys.executable).with_name("fairseq-ext")
MEMORISE = f"{ARCHITECTURES['pre-norm']} {TRAINING} --dropout 0 --max-update 80 --disable-validation --save-interval 80"


def write_corpus(folder, english=ENGLISH, german=GERMAN):
    for language, lines in (("en", english), ("de", german)):
        (folder / f"text.{language}").write_text("\n".join(lines) + "\n")
    return f"{folder}/text"


def publish(tmp_path, *files):
    """Trains on the folder bin, and leaves only a copy of the checkpoint with `files`, as a download would."""
    run("train", f"{tmp_path}/bin -s en -t de {MEMORISE} --save-dir {tmp_path}/public")
    for file in files:
        shutil.copy(tmp_path / "bin" / file, tmp_path / "public")
    shutil.rmtree(tmp_path / "bin")
    return tmp_path / "public" / "checkpoint_last.pt"


@pytest.mark.parametrize("task", ["bilingual", "right-padded", "m2m", "source-tag", "replacing", "mbart"])
def test_the_checkpoint_supplies_its_flags(toy, task):
    path = toy.model(task=task)
    expected = best(
        generate(f"{toy.flags(task)} --path {path} --source-contrast 0.2 --max-len-b 9 --beam 2 --no-early-stop")
    )
    translator = Translator(path, "EN", "deu_Latn", source_contrast=0.2, max_len_b=9, beam=2, batch_size=2)
    assert translator.translate(toy.lines("en")) == expected


def test_sentencepiece_from_raw_text_to_raw_text(tmp_path):
    text = write_corpus(tmp_path)
    ext(f"prepare -s en -t de --train {text} --valid {text} --mono {text} --vocab-size 80 -o {tmp_path}/bin")
    ext(f"prepare -s en -t de --test {text} --sentencepiece-model {tmp_path}/bin/spm.model -o {tmp_path}/again")
    for ours, other in (("mono.de-en.de.bin", "test.en-de.de.bin"), ("dict.de.txt", "dict.en.txt")):
        assert (tmp_path / "bin" / ours).read_bytes() == (tmp_path / "again" / other).read_bytes()
    path = publish(tmp_path, "dict.en.txt", "dict.de.txt")
    with pytest.raises(InputError, match="give --sentencepiece-model"):
        Translator(path)
    ext(f"translate --path {path} --sentencepiece-model {tmp_path}/again/spm.model -i {text}.en -o {tmp_path}/out")
    assert (tmp_path / "out").read_text().splitlines() == GERMAN


@pytest.mark.parametrize("counts", [False, True], ids=["subword-nmt", "fastBPE"])
def test_moses_and_bpe(tmp_path, counts):
    english, german = [*ENGLISH, 'A "well-fed" dog\'s day.'], [*GERMAN, 'Ein "guter" Hunde-Tag.']
    tokenized = [
        [
            sacremoses.MosesTokenizer(language).tokenize(line, aggressive_dash_splits=True, return_str=True)
            for line in lines
        ]
        for language, lines in (("en", english), ("de", german))
    ]
    codes = io.StringIO()
    learn_bpe.learn_bpe(io.StringIO("\n".join(tokenized[0] + tokenized[1])), codes, 60, min_frequency=1)
    bpe = apply_bpe.BPE(codes)
    text = write_corpus(tmp_path, *([bpe.process_line(line) for line in lines] for lines in tokenized))
    run("preprocess", f"-s en -t de --trainpref {text} --validpref {text} --joined-dictionary --destdir {tmp_path}/bin")
    merges = codes.getvalue().splitlines()
    (tmp_path / "bin" / "bpecodes").write_text("\n".join([f"{merge} 7" for merge in merges[1:]] if counts else merges))
    path = publish(tmp_path, "dict.en.txt", "dict.de.txt", "bpecodes")
    assert Translator(path, tokenizer="moses").translate(english) == german


@pytest.mark.parametrize("recorded", [True, False])
def test_moses_flags_are_those_of_training(tmp_path, recorded):
    english, german = ['A well-fed " dog " .', "A cat ."], ['Ein satter " Hund " .', "Eine Katze ."]
    text = write_corpus(tmp_path, english, german)
    run("preprocess", f"-s en -t de --trainpref {text} --validpref {text} --joined-dictionary --destdir {tmp_path}/bin")
    moses = "--tokenizer moses --moses-no-dash-splits --moses-no-escape" * recorded
    run(
        "train", f"{tmp_path}/bin -s en -t de {MEMORISE} {moses} --max-update 1 --save-interval 1 --save-dir {tmp_path}"
    )
    translator = Translator(tmp_path / "checkpoint_last.pt", tokenizer=None if recorded else "moses")
    assert [
        searcher_of(translator).tokenizer.source[token]
        for token in searcher_of(translator).tokenizer.encode('A well-fed "dog".')
    ] == english[0].split()


def test_a_checkpoint_as_m2m_100_was_published(toy, tmp_path):
    """The old format with flat arguments, dead paths, and a dictionary that holds the tags."""
    state = read_checkpoint(toy.model(task="m2m"))
    args = state.pop("cfg")["model"]
    vars(args).update(data="/gone", langs=None, lang_dict="/gone/langs", fixed_dictionary="/gone/model_dict.128k.txt")
    torch.save({**state, "args": args}, tmp_path / "418M.pt", _use_new_zipfile_serialization=False)
    words = (toy.folder / "dict.txt").read_text()
    (tmp_path / "model_dict.128k.txt").write_text(words + "__en__ 1\n__de__ 1\n__fr__ 1\n")
    outputs = (
        Translator(path, "de", "fr").translate(toy.lines("de"))
        for path in (tmp_path / "418M.pt", toy.model(task="m2m"))
    )
    assert next(outputs) == next(outputs)


def test_one_line_out_for_each_line_in(toy, tmp_path):
    long = " ".join(f"w{number % 50}" for number in range(1100))
    lines = ["w1 w2", "", long, "w3", " \u00a0", "-", "w1\u2028w2", "w1\rw2", "w1\x0c w2", "w1 </s>", "w1 zzz"]
    (tmp_path / "in put").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    output = ext(f"translate --path {toy.model()} -i '{tmp_path}/in put' --buffer-size 4").split("\n")
    first, fourth = best(
        interactive(f"{toy.flags()} --path {toy.model()} --no-early-stop", [lines[0], lines[3]], tmp_path)
    )
    assert output[:2] + output[3:9] == [first, "", fourth, "", "-", first, first, first]
    alone = Translator(toy.model()).translate("w1")
    assert output[2] and output[9:] == [f"{alone} </s>", f"{alone} zzz", ""]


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


def test_a_dictionary_that_does_not_fit_is_named(toy, tmp_path, caplog):
    (tmp_path / "dict.txt").write_text("w1 1\n")
    with pytest.raises(InputError, match="trained with a source dictionary of 154 words, and the one given has 5"):
        Translator(toy.model(), data=tmp_path)
    Translator(toy.model(), max_len_b=1).translate([*toy.lines("en"), "a rare word"])
    assert "cannot read" not in caplog.text
    # A stock checkpoint records only its dictionary's size, and its place.
    (tmp_path / "dict.txt").write_text((toy.folder / "dict.txt").read_text().replace("w", "v"))
    with pytest.raises(InputError, match=r"dict\.txt has the size of .*bin/dict\.en\.txt, which belongs to"):
        Translator(toy.model(), data=tmp_path)
    Translator(shutil.copy(toy.model(), tmp_path), max_len_b=1).translate(toy.lines("en"))
    assert caplog.text.count("the model cannot read most of this text") == 1


def test_the_stream_reads_only_a_buffer_ahead(toy):
    lines = iter(["w1"] * 100)
    assert next(Translator(toy.model(), buffer_size=8).stream(lines))
    assert len(list(lines)) == 92


def test_the_report(toy, tmp_path, caplog):
    (tmp_path / "in").write_text("w1 w2\n\nhttps://example.org\nw1 w2 w3 w4 w5\nqq rr ss tt uu\n")
    output = ext(
        f"translate --path {toy.model()} -i {tmp_path}/in --report {tmp_path}/report --max-len-b 3 --min-len 3"
    )
    entries = [json.loads(line) for line in (tmp_path / "report").read_text().splitlines()]
    assert [entry["line"] for entry in entries] == [1, 2, 3, 4, 5] and output.count("\n") == 5
    assert entries[1:3] == [{"line": number, "risk": 0, "flags": [], "repaired": False} for number in (2, 3)]
    assert "cut" in entries[3]["flags"] and 0.9 <= entries[3]["risk"] < 1 and entries[4]["flags"] == ["unreadable"]
    assert "3 of 5 lines are doubtful: 1, 4, 5" in caplog.text
    for path in (tmp_path / "in", tmp_path / "out"):
        with pytest.raises(InputError, match=r"is also an input|a file of its own"):
            ext(f"translate --path {toy.model()} -i {tmp_path}/in -o {tmp_path}/out --report {path}")


@pytest.mark.parametrize("loops", [False, True])
def test_output_that_reaches_the_limit_gets_room_unless_it_loops(toy, loops, monkeypatch):
    monkeypatch.setattr("fairseq_ext.decoding.screening.repeats_itself", lambda source, output: loops)
    (line,) = Translator(toy.model(), fit_max_len=True, max_len_b=15, min_len=15, beam=1).report(["w1"])
    (roomy,) = Translator(toy.model(), max_len_b=60, min_len=15, beam=1).report(["w1"])
    assert ("cut" in line.flags) == loops and "cut" not in roomy.flags
    assert line.text == roomy.text or loops


def test_a_document_keeps_its_layout_and_code(toy):
    translator = Translator(toy.model())
    one, two = translator.translate(["w1", "w2 w3"])
    form = "# {0}\n\n\t- {1}\t{0}\n```\nw1  w2 \n```\n<p>{1} {{name}}</p>"
    assert translator.translate(form.format("w1", "w2 w3")) == form.format(one, two)


def test_interactive_with_blank_and_long_lines(toy, tmp_path):
    flags, long = f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --print-alignment", "w1 " * 2000
    first, blank, last = best(interactive(flags, ["w1", " ", "w1"], tmp_path))
    assert first == last and first and not blank
    with pytest.raises(InputError, match=r"line 3 has 2,00\d tokens, more than the model takes"):
        interactive(f"{flags} --buffer-size 2", ["w1", "w1", long], tmp_path)
    assert list(interactive(f"{flags} --skip-invalid-size-inputs-valid-test", [long, "w1"], tmp_path)) == [1]


def test_a_text_keeps_its_line_breaks(toy):
    translator = Translator(toy.model())
    assert translator.translate("w1\n\nw2") == "\n".join(translator.translate(["w1", "", "w2"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-t de -i {good}", "the model is multilingual: give --source-lang"),
        ("-s en -t de -i {bad}", "bad, line 2: the text is not UTF-8"),
        ("-s en -t de -i {long}", "long, line 1: the line is longer than the limit"),
        ("-s en -t de -i {out}", "is also an input"),
        ("-s en -t de -i {good} --nbest 2", "--nbest has no place"),
        ("-s en -t de -i {good} -o {good}/out", "cannot write"),
    ],
)
def test_a_failure_leaves_the_earlier_output(toy, flags, message, tmp_path):
    files = {"good": b"w1", "bad": b"w1\n\xff", "long": b"w1 " * 400_000, "out": b"earlier"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    flags = flags.format(**{name: tmp_path / name for name in files})
    with pytest.raises(InputError, match=message):
        ext(f"translate --path {toy.model(task='m2m')} -o {tmp_path}/out {flags}")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == files


def test_a_bilingual_model_refuses_other_languages(toy):
    with pytest.raises(InputError, match="does not translate de to en, only en to de"):
        Translator(toy.model(), "de", "en")


@pytest.mark.parametrize(
    ("german", "message"),
    [
        (GERMAN[:3], r"text\.en has 4 lines, and .*text\.de has 3"),
        ([*GERMAN, "", "Mehr"], r"text\.en has 4 lines, and .*text\.de has 6"),
        (list(map("\t".join, zip(ENGLISH, GERMAN, strict=True))), r"text\.de is a table of 2 columns"),
    ],
)
def test_prepare_refuses_files_that_do_not_match(german, message, tmp_path):
    text = write_corpus(tmp_path, german=german)
    with pytest.raises(InputError, match=message):
        ext(f"prepare -s en -t de --train {text} -o {tmp_path}/bin")
    with pytest.raises(InputError, match=r"text\.de is one file, and each language needs its own"):
        ext(f"prepare -s en -t de --train {text}.de -o {tmp_path}/bin")
    assert not (tmp_path / "bin").exists()


def test_prepare_takes_compressed_files_and_spare_blank_lines(tmp_path):
    text = write_corpus(tmp_path)
    ext(f"prepare -s en -t de --train {text} -o {tmp_path}/clean")
    german = tmp_path / "text.de"
    (tmp_path / "text.de.gz").write_bytes(gzip.compress(german.read_bytes() + b"\n \n"))
    german.unlink()
    ext(f"prepare -s en -t de --train {text} -o {tmp_path}/bin")
    clean, ours = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ("clean", "bin"))
    assert ours == clean


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file(toy, number, tmp_path):
    command = [COMMAND, "translate", "--path", toy.model(), "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"fused backend" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not list(tmp_path.iterdir())


def test_pipes_and_a_missing_transformers(toy, tmp_path):
    """Standard output holds the translations alone, and fairseq checkpoints need no hub library."""
    for name in ("transformers", "peft", "huggingface_hub"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    command = [COMMAND, "translate", "--path", toy.model()]
    result = subprocess.run(command, input="w1\n\n", capture_output=True, text=True, env=environment, check=True)
    assert result.stdout == Translator(toy.model()).translate("w1") + "\n\n"
