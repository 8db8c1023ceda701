"""`fairseq-ext translate`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import best, ext, interactive

from fairseq_ext import InputError, Translator

COMMAND = Path(sys.executable).with_name("fairseq-ext")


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


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file(toy, number, tmp_path):
    command = [COMMAND, "translate", "--path", toy.model(), "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"fused backend" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_pipes_and_a_missing_transformers(toy, tmp_path):
    """Standard output holds the translations alone, and fairseq checkpoints need no hub library."""
    for name in ("transformers", "peft", "huggingface_hub"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    command = [COMMAND, "translate", "--path", toy.model()]
    result = subprocess.run(command, input="w1\n\n", capture_output=True, text=True, env=environment, check=True)
    assert result.stdout == Translator(toy.model()).translate("w1") + "\n\n"
