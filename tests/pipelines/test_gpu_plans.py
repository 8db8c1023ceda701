"""What a loop plans to run on a machine with GPUs."""

import pytest
import torch
from commands import ext
from tiny_hub import ENGLISH, GERMAN


@pytest.mark.parametrize(
    ("saved", "setting", "in_bf16"),
    [(torch.bfloat16, "", True), (torch.bfloat16, "bf16=false", False), (torch.float32, "", False)],
)
def test_labelling_uses_every_gpu_and_the_saved_precision(hub, tmp_path, monkeypatch, saved, setting, in_bf16):
    folder, model, tokenizer = hub("llama")
    for part in (type(model).from_pretrained(folder, dtype=saved), tokenizer):
        part.save_pretrained(tmp_path / "model")
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    flags = f"folder={tmp_path}/run source_lang=en target_lang=de mono={tmp_path}/text valid={tmp_path}/text rounds=1"
    script = ext(f"cycle {flags} model={tmp_path}/model {setting} --dry-run").splitlines()
    labelling, training = ([x for x in script if x.startswith(f"fairseq-{name} ")] for name in ("generate", "train"))
    assert [f"--num-shards=3 --shard-id={shard}" in line for shard, line in enumerate(labelling)] == [True] * 3
    assert {"--bf16" in line for line in (*labelling, *training)} == {in_bf16}
    assert any("--fp32" in line for line in script) == bool(setting)
