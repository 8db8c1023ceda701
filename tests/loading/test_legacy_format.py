"""Files in torch's format from before 1.6, as most public translation models are."""

import os
import shutil

import pytest
import torch
from commands import assert_same, generate, run, weights
from payload import Payload
from tiny_hub import ENGLISH
from toy import ARCHITECTURES, TRAINING

from fairseq_ext import InputError, Translator
from fairseq_ext.compat import legacy_format
from fairseq_ext.loading.checkpoints import read_checkpoint


def save(content, file):
    torch.save(content, file, _use_new_zipfile_serialization=False)
    return file


def test_tensors_keep_their_values_types_and_sharing(tmp_path):
    x = torch.randn(7, 5, generator=torch.Generator().manual_seed(0))
    kinds = (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool)
    content = {"x": x, "part": x[2:, 1::2].T, "none": x.new_empty(0, 3), "kinds": [(9 * x).to(kind) for kind in kinds]}
    found = legacy_format.load(save(content, tmp_path / "old.pt"))
    torch.testing.assert_close(found, content, atol=0, rtol=0)
    assert found["x"].zero_().sum() == found["part"].abs().sum() == 0


class Overreaching:
    def __reduce__(self):
        storage = torch.ones(2)._typed_storage()
        return torch._utils._rebuild_tensor, (storage, 0, (1000,), (1,))


def test_a_tensor_cannot_reach_beyond_its_data(tmp_path):
    with pytest.raises(RuntimeError, match=r"resiz|out of bounds"):
        legacy_format.load(save(Overreaching(), tmp_path / "old.pt"))


def test_stock_fairseq_decodes_with_it_and_training_goes_on_from_it(toy, tmp_path):
    old, stock = save(read_checkpoint(toy.model()), tmp_path / "old.pt"), toy.flags(stock=True)
    assert_same(generate(f"{toy.flags()} --path {old}"), generate(f"{toy.flags()} --path {toy.model()}"))
    for name, start in (("old", old), ("new", toy.model())):
        flags = f"--finetune-from-model {start} --max-update 1 --save-dir {tmp_path}/{name}"
        run("train", f"{stock} {ARCHITECTURES['pre-norm']} {TRAINING} {flags}")
    torch.testing.assert_close(*(weights(tmp_path / name / "checkpoint_last.pt") for name in ("old", "new")))


def test_hub_weights_load_and_their_code_does_not(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, network, _ = hub("marian")
    for name, extra in (("old", {}), ("code", {"extra": Payload()})):
        shutil.copytree(folder, name, ignore=shutil.ignore_patterns("*.safetensors"))
        save({**network.state_dict(), **extra}, f"{name}/pytorch_model.bin")
    found, expected = (Translator(path, "en", "de", max_len_b=9).translate(ENGLISH) for path in ("old", folder))
    assert found == expected
    with pytest.raises(InputError, match=r"cannot load .*code: .*mkdir"):
        Translator("code", "en", "de")
    assert not os.path.exists("ran")
