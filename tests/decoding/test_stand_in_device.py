"""The commands on a device that is as strict as CUDA. It shows where tensors are, and nothing of CUDA's kernels."""

import json
import shlex
import subprocess
import sys

import pytest
import torch
from commands import assert_same, ext, generate, parse, run, weights
from places import ROOT
from tiny_hub import ENGLISH, GERMAN
from toy import ARCHITECTURES, TRAINING

pytestmark = pytest.mark.slow


def on_device(folder, *commands):
    """What each launched and read."""
    script = [sys.executable, ROOT / "tests/on_stand_in.py", folder / "counts.json", *commands]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0 and "without CUDA graphs" not in done.stdout + done.stderr, done.stderr[-3000:]
    return json.loads((folder / "counts.json").read_text())


def test_an_ensemble_decodes_as_on_the_cpu_and_in_graphs_by_default(toy, tmp_path):
    paths = ":".join(toy.model(task="m2m", seed=seed) for seed in (1, 2))
    common = f"{toy.flags('m2m')} --path {paths} --batch-size 6 --num-workers 0 --min-len 14 --max-len-b 24"
    variants = ["", "--no-cuda-graphs", "--source-contrast 0.4 --amateur early-exit:1", "--no-repeat-ngram-size 2"]
    commands = [f"fairseq-generate {common} {flags} --results-path {tmp_path}/{n}" for n, flags in enumerate(variants)]
    graphs, ordinary, *_ = on_device(tmp_path, *commands)
    for number, flags in enumerate(variants):
        assert_same(parse((tmp_path / f"{number}/generate-test.txt").read_text()), generate(f"{common} {flags}"))
    assert graphs["launches"]["graph launch"] and "graph launch" not in ordinary["launches"]
    assert ordinary["launches"]["baddbmm"]  # the members are stacked
    searching = {place: count for place, count in ordinary["reads"].items() if place.startswith("decoding/")}
    assert max(searching.values()) <= 2 * 25 and sum(searching.values()) < 2 * 25 * 1.5  # once in a batch's step


def test_hub_models_translate_as_on_the_cpu(hub, tmp_path):
    (tmp_path / "in").write_text("\n".join(ENGLISH))
    half = tmp_path / "half"
    _, model, tokenizer = hub("qwen2")
    for part in (type(model).from_pretrained(hub("qwen2")[0], dtype=torch.bfloat16), tokenizer):
        part.save_pretrained(half)
    common = f"translate -s en -t de -i {tmp_path}/in --quiet --max-len-b 12 --beam 2"
    variants = [
        f"--path {hub('t5')[0]}",
        f"--path {hub('gpt2')[0]}",
        f"--path {hub('gemma')[0]}",
        f"--path {hub('gemma3')[0]}",
        f"--path {half} --fp32",
        f"--path {half}",
    ]
    commands = [f"fairseq-ext {common} {flags} -o {tmp_path}/{n}" for n, flags in enumerate(variants)]
    *_, exact, by_default = on_device(tmp_path, *commands)
    for number, flags in enumerate(variants[:-1]):
        assert (tmp_path / str(number)).read_text() == ext(f"{common} {flags} --no-fast")
    assert (exact["attention"], by_default["attention"]) == (["torch.float32"], ["torch.bfloat16"])


def test_students_train_as_on_the_cpu(toy, hub, tmp_path):
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    splits = f"--train {tmp_path}/text --valid {tmp_path}/text"
    ext(f"prepare -s en -t de {splits} --hub-model {hub('llama')[0]} -o {tmp_path}/bin")
    teacher = ext(f"import {hub('llama', 1)[0]} -o {tmp_path}/teacher").strip()
    common = f"{TRAINING} --optimizer sgd --max-update 2 --disable-validation --criterion topk_distillation"
    students = [
        f"{toy.flags()} {ARCHITECTURES['small']} --dropout 0 --teacher {toy.model()}",
        f"{tmp_path}/bin --user-dir fairseq_ext --task ext_hub --arch ext_hub -s en -t de --lora-rank 2 "
        f"--teacher {shlex.quote(teacher)}",
    ]
    on_device(tmp_path, *(f"fairseq-train {x} {common} --save-dir {tmp_path}/{n}" for n, x in enumerate(students)))
    for number, flags in enumerate(students):
        run("train", f"{flags} {common} --save-dir {tmp_path}/cpu-{number}")
        found, expected = (weights(tmp_path / f"{name}/checkpoint_last.pt") for name in (number, f"cpu-{number}"))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
