"""Checkpoints that are damaged, hold code, or have another dictionary."""

import os
import shutil

import pytest
import torch
from commands import ext, generate, run
from payload import Payload
from toy import ARCHITECTURES, TRAINING

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint


def test_members_whose_dictionaries_differ(toy, tmp_path):
    with pytest.raises(InputError, match=r"dictionaries differ: .* has 154 words, .* has 157 words"):
        generate(f"{toy.flags()} --path {toy.model()}:{toy.model(task='m2m')}")

    data = shutil.copytree(toy.data, tmp_path / "bin")
    for file in data.glob("dict*"):
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    for stock in (True, False):  # one records its data folder, the other its dictionaries too
        flags = toy.flags(stock=stock).replace(str(toy.data), str(data))
        run("train", f"{flags} {ARCHITECTURES['small']} {TRAINING} --max-update 1 --save-dir {tmp_path}/{stock}")
        members = f"{toy.model()}:" * stock + f"{tmp_path}/{stock}/checkpoint_last.pt"
        with pytest.raises(InputError, match="source dictionaries differ"):
            generate(f"{toy.flags()} --path {members}")


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_cut_off_checkpoint(toy, legacy, share, tmp_path):
    file = tmp_path / "cut.pt"
    torch.save(read_checkpoint(toy.model()), file, _use_new_zipfile_serialization=not legacy)
    os.truncate(file, int(file.stat().st_size * share))
    with pytest.raises(InputError, match=r"cut\.pt is cut off"):
        generate(f"{toy.flags()} --path {toy.model()}:{file}")


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("generate", "--path code.pt"),
        ("generate", "--path {good} --amateur code.pt"),
        ("generate", "--path {good} --lm-path code.pt --lm-weight 0.1"),
        ("train", "--finetune-from-model code.pt"),
        ("train", "--restore-file code.pt"),
        ("train", "--criterion topk_distillation --teacher code.pt"),
        ("ext", "translate --path code.pt -i /dev/null"),
        ("ext", "export code.pt -o out"),
    ],
)
@pytest.mark.parametrize("legacy", [False, True])
def test_checkpoint_that_holds_code_is_not_run(toy, command, flags, legacy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = {**read_checkpoint(toy.model()), "extra": Payload()}
    torch.save(state, "code.pt", _use_new_zipfile_serialization=not legacy)
    training = f"{ARCHITECTURES['pre-norm']} {TRAINING} --max-update 1" if command == "train" else ""
    with pytest.raises(InputError, match=r"code\.pt is refused: loading it would run .*mkdir"):
        ext(flags) if command == "ext" else run(command, f"{toy.flags()} {training} {flags.format(good=toy.model())}")
    assert not os.path.exists("ran")


def test_hub_weights_that_hold_code_are_not_run(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(hub("t5")[0], "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({**hub("t5")[1].state_dict(), "extra": Payload()}, "model/pytorch_model.bin")
    with pytest.raises(InputError, match=r"cannot load .*model: Weights only load failed"):
        Translator("model", "en", "de")
    assert not os.path.exists("ran")


def test_a_torch_that_would_run_such_code_is_refused(toy, monkeypatch):
    path = toy.model()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(InputError, match=r"torch 2\.5\.1 cannot read a checkpoint safely"):
        read_checkpoint(path)


def test_the_dictionary_beside_a_checkpoint_tells_another_from_it(toy, tmp_path):
    state = read_checkpoint(toy.model())
    state["cfg"]["task"]["data"] = "/gone"
    torch.save(state, tmp_path / "model.pt")
    words = (toy.folder / "dict.txt").read_text().splitlines(keepends=True)
    (tmp_path / "dict.txt").write_text("".join(reversed(words)))
    with pytest.raises(InputError, match=f"has the size of {tmp_path}/dict.txt, which belongs to"):
        Translator(tmp_path / "model.pt", data=toy.data)
