"""`fairseq-ext prepare`."""

import gzip

import pytest
from commands import ext
from corpus_files import write_corpus
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import InputError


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
