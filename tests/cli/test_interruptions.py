"""Signals, full disks and closed pipes: earlier output stays, nothing partial looks whole, and the status tells."""

import logging
import multiprocessing
import os
import pkgutil
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
from commands import assert_same, ext, generate
from places import FORMATS
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import InputError
from fairseq_ext.cli.main import main
from fairseq_ext.soft_targets import Store

COMMAND = Path(sys.executable).with_name("fairseq-ext")
STORE = FORMATS / "store-1"
SCORE = "score --src text.en --hyp text.en --ref text.de -t de"
# Each command, and a function that it calls when its outputs are begun.
COMMANDS = {
    "prepare": ("prepare -s en -t de --train text -o folder", "fairseq_ext.pipelines.preparation.binarise"),
    "translate": ("translate --path {model} -i text.en -o file", "fairseq_ext.translator.Translator.finish"),
    "score": (f"{SCORE} --html file --hard-subset folder", "fairseq_ext.cli.score.format_page"),
    "tune": ("tune --path {model} --src text.en --ref text.de --budget 0.01", "fairseq_ext.pipelines.tuning.score_of"),
    "show": (f"show {STORE}", "fairseq_ext.data.soft_targets.Store.verify"),
    "filter": ("filter {store} --path {model} -o folder", "fairseq_ext.data.soft_targets.writer.StoreWriter.add"),
    "import": ("import {hub} -o folder", "torch.save"),
    "export": ("export {imported} -o folder", "pathlib.Path.replace"),
}


@pytest.fixture(scope="module")
def imported(hub, tmp_path_factory):
    return ext(f"import {hub('t5')[0]} -o {tmp_path_factory.mktemp('imported')}").strip()


@pytest.fixture(scope="module")
def store(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    generate(f"{toy.flags()} --path {toy.model()} --score-reference --save-soft-targets {folder}")
    return folder


@pytest.fixture
def command(toy, hub, imported, store):
    return lambda name: COMMANDS[name][0].format(model=toy.model(), hub=hub("t5")[0], imported=imported, store=store)


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"text.en": ENGLISH, "text.de": GERMAN, "file": ["earlier"]}.items():
        Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return files()


def files(pattern="*"):
    return {path.name: path.is_file() and path.read_bytes() for path in Path().glob(pattern)}


def forked(flags, fault, run=lambda flags: main(shlex.split(flags))):
    """The exit status and standard error of a process that calls `fault` first. A fork spares it the imports."""
    read, write = os.pipe()

    def child():
        torch.set_num_threads(1)
        logging.disable()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored where the tests run in the background
        sys.stdout, sys.stderr = open(os.devnull, "w"), open(write, "w")  # noqa: SIM115
        fault()
        run(flags)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    os.close(write)
    with open(read) as errors:
        printed = errors.read()
    process.join()
    return process.exitcode, printed


def signal_in(function, number, call=1):
    original, calls = pkgutil.resolve_name(function), []

    def signalling(*args, **kwargs):
        calls.append(args)
        if len(calls) == call:
            signal.raise_signal(number)
        return original(*args, **kwargs)

    return mock.patch(function, signalling).start


def room_for(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def close_the_pipe():
    read, write = os.pipe()
    os.close(read)
    sys.stdout = open(write, "w")  # noqa: SIM115


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_signal(command, earlier, name, number):
    status, errors = forked(command(name), signal_in(COMMANDS[name][1], number))
    assert status == (-number if number == signal.SIGKILL else 128 + number) and "Traceback" not in errors
    # Only a kill leaves a draft, under a hidden name.
    assert files("[!.]*" if number == signal.SIGKILL else "*") == earlier


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_does_not_wait_for_sentencepiece(command, earlier, number):
    def endless(**_):
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        time.sleep(0.5)  # until the parent has finished starting this process
        os.kill(multiprocessing.parent_process().pid, number)
        time.sleep(120)

    fault = mock.patch("sentencepiece.SentencePieceTrainer.train", endless).start
    assert forked(command("prepare"), fault) == (128 + number, "")
    assert files() == earlier


def test_sentencepiece_fails_or_is_killed(command, earlier):
    with pytest.raises(InputError, match="SentencePiece cannot be trained: Vocabulary size is smaller"):
        ext(f"{command('prepare')} --vocab-size 5")
    status, errors = forked(command("prepare"), signal_in("sentencepiece.SentencePieceTrainer.train", signal.SIGKILL))
    assert status == 1 and "SentencePiece was killed" in errors
    assert files() == earlier


@pytest.mark.parametrize(
    ("name", "room"),
    [("prepare", 9), ("translate", 1), ("score", 9), ("score", 999), ("import", 9), ("import", 999), ("export", 9999)],
)
def test_a_full_disk(command, earlier, name, room):
    status, errors = forked(command(name), room_for(room))
    assert status == 1 and "Traceback" not in errors
    assert errors.endswith(tuple(f"error: cannot write {path}: File too large\n" for path in ("file", "folder")))
    assert files() == earlier


@pytest.mark.parametrize("name", ["translate", "score", "tune", "show", "import"])
def test_a_closed_pipe(command, name):
    status, errors = forked(command(name).replace("-o file", "--quiet"), close_the_pipe)
    assert (status, errors) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        result = subprocess.run([COMMAND, "show", STORE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "fairseq-ext: error: [Errno 28] No space left on device\n")


ADD = "fairseq_ext.data.soft_targets.writer.StoreWriter.add"


@pytest.mark.parametrize(
    ("fault", "status", "stored"),
    [
        (lambda: signal_in("pathlib.Path.replace", signal.SIGKILL, 2), -9, None),  # before the manifest
        (lambda: signal_in("os.fsync", signal.SIGKILL, 5), -9, 4),  # between the second data and their index
        (lambda: signal_in(ADD, signal.SIGINT, 2), 130, 4),
        (lambda: room_for(9), 1, None),
        (lambda: room_for(2000), 1, 4),
        (lambda: close_the_pipe, 141, 4),
    ],
    ids=["early kill", "kill", "ctrl-c", "no room", "full disk", "closed pipe"],
)
def test_a_store_survives(toy, fault, status, stored):
    flags = f"translate --path {toy.model()} -i {toy.folder}/test.en --buffer-size 4 --min-len 3 --max-len-b 3"
    assert forked(f"{flags} --save-soft-targets store", fault())[0] == status
    with pytest.raises(InputError, match="is unfinished" if stored else "is not a store"):
        Store("store")
    assert not stored or len(Store("store", allow_unfinished=True)) == stored
    assert ext(f"{flags} --save-soft-targets store") == ext(flags)
    Store("store").verify()


def test_fairseq_generate_finishes_a_store_after_a_full_disk(toy):
    plain = f"{toy.flags()} --path {toy.model()} --min-len 3 --max-len-b 3"
    status, errors = forked(f"{plain} --save-soft-targets store", room_for(2000), generate)
    assert status == 1 and "cannot write to the store store: File too large" in errors
    with pytest.raises(InputError, match="is unfinished"):
        Store("store")
    assert_same(generate(f"{plain} --save-soft-targets store"), generate(plain))
    assert len(Store("store")) == 12


@pytest.mark.parametrize(
    "flags",
    [
        "translate --path lr=1/model.pt -i text.en -o link",
        "translate --path lr=1/model.pt -i text.en -o lr=1/model.pt",
        "translate --path=lr=1/model.pt -i text.en -o lr=1/dict.txt",
        "translate --path lr=1/model.pt -i text.en --source-contrast 0.1 --contrast-source-file file -o file",
        "translate --path lr=1/model.pt -i text.en --save-soft-targets lr=1",
        f"{SCORE} --html link",
        f"{SCORE} --hard-subset .",
        "prepare -s en -t de --train text -o text.en",
        "import lr=1 -o lr=1",
        "export {imported} -o {imported}",
    ],
)
def test_an_output_that_is_an_input(toy, imported, flags):
    os.mkdir("lr=1")
    os.symlink("text.en", "link")
    shutil.copy(toy.model(), "lr=1/model.pt")
    shutil.copy(toy.folder / "dict.txt", "lr=1")
    before = files("**/*")
    with pytest.raises(InputError, match=r"is also an input|exists and is not"):
        ext(flags.format(imported=imported))
    assert files("**/*") == before


def test_appending_to_the_input(earlier):
    with open("text.en", "a") as text:
        command = [COMMAND, "translate", "--path", "model.pt", "-i", "text.en"]
        result = subprocess.run(command, stdout=text, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "fairseq-ext: error: the output /dev/stdout is also an input\n")
    assert files() == earlier
