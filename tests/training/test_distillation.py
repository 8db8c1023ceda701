"""`--criterion topk_distillation` under fairseq-train."""

import json
import logging
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import ext, generate, run, weights
from marks import slow
from places import FORMATS
from tiny_hub import ENGLISH, GERMAN
from toy import ARCHITECTURES

from fairseq_ext import InputError
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.soft_targets import Store
from fairseq_ext.training import projection

COMMON = "--optimizer adam --lr 0.01 --adam-eps 0.01 --num-workers 0 --log-format json --log-interval 1"
DISTIL = "--criterion topk_distillation --label-smoothing 0.1 --distill-tail bucket"
WHOLE_SET = "--batch-size 600 --required-batch-size-multiple 1"


@pytest.fixture
def train(tmp_path, caplog):
    def train(flags, name="student"):
        """Each update's log, and the weights."""
        caplog.clear()
        with caplog.at_level(logging.INFO):
            run("train", f"{COMMON} --no-epoch-checkpoints --save-dir {tmp_path / name} {flags}")
        logs = [json.loads(record.message) for record in caplog.records if record.name == "train_inner"]
        trained = weights(tmp_path / name / "checkpoint_last.pt")
        return [{key: float(value) for key, value in log.items() if value is not None} for log in logs], trained

    return train


def student(toy, task="bilingual", architecture="pre-norm"):
    multilingual = task in ("m2m", "source-tag", "replacing")
    flags = toy.flags(task, None if multilingual else "en-de") + " --lang-pairs en-de" * multilingual
    return f"{flags} {ARCHITECTURES[architecture]} --dropout 0"


def store(toy, folder, task="bilingual", flags="--score-reference", pair="en-de", path=None):
    path = path or toy.model(task=task)
    generate(f"{toy.flags(task, pair)} --path {path} --gen-subset train --save-soft-targets {folder} {flags}")
    return folder


@pytest.mark.parametrize(
    ("task", "architecture"),
    [
        ("m2m", "pre-norm"),
        ("bilingual", "post-norm"),
        *(slow(task, "pre-norm") for task in ("replacing", "mbart")),
        slow("bilingual", "lstm"),
    ],
)
def test_alpha_0_on_stored_references_is_stock_training(toy, train, task, architecture, tmp_path):
    flags = f"{student(toy, task, architecture)} {WHOLE_SET} --max-update 3 --report-accuracy"
    logs, ours = train(f"{flags} {DISTIL} --distill-alpha 0 --soft-targets {store(toy, tmp_path / 'store', task)}")
    expected, stock = train(f"{flags} --criterion label_smoothed_cross_entropy --label-smoothing 0.1", "stock")
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=0)
    for name in ("loss", "nll_loss", "accuracy"):
        assert [log[name] for log in logs] == pytest.approx(
            [log[name] for log in expected], abs=0.04 if name == "accuracy" else 2e-3
        )


@pytest.mark.parametrize("tail", ["bucket", slow("renormalize")])
def test_stored_and_live_teachers_agree(toy, train, tail, tmp_path):
    """The teachers place their tags in two ways, and the student in a third."""
    teachers = f"{toy.model(task='m2m')}:{toy.model(task='source-tag')}"
    method = "--ensemble-weights 2,1 --language-contrast 0.2 --contrast-langs fr --soft-targets-k 8"
    folder = store(toy, tmp_path / "store", "m2m", f"--score-reference {method}", path=teachers)
    flags = (
        f"{student(toy, 'replacing')} {DISTIL} {WHOLE_SET} --max-update 2 --distill-tail {tail} --distill-temperature 2"
    )
    stored, _ = train(f"{flags} --soft-targets {folder}")
    live, trained = train(f"{flags} --teacher {teachers} {method}", "live")
    for name in ("loss", "kl", "teacher_mass", "top1_agreement", "cross_entropy"):
        assert [log[name] for log in stored] == pytest.approx([log[name] for log in live], abs=5e-3)
    assert stored[0]["kl"] > 0.1
    saved = read_checkpoint(f"{tmp_path}/live/checkpoint_last.pt")
    assert saved["criterion"] is None and trained.keys() == weights(toy.model(task="m2m")).keys()


@pytest.mark.parametrize("task", ["bilingual", "m2m", "mbart"])
def test_a_student_that_is_its_teacher_has_no_divergence(toy, train, task, tmp_path):
    folder = store(toy, tmp_path / "store", task, "--beam 2 --max-len-b 12")
    flags = f"{student(toy, task)} {DISTIL} {WHOLE_SET} --max-update 1 --finetune-from-model {toy.model(task=task)}"
    (log,), _ = train(f"{flags} --soft-targets {folder}")
    assert abs(log["kl"]) < 1e-3 and log["top1_agreement"] > 0.999


@pytest.mark.parametrize("teacher", ["stored", "live"])
@pytest.mark.parametrize("family", ["llama", "t5", *map(slow, ["gemma", "gpt2", "mbart50"])])
def test_a_hub_student_that_is_its_teacher_has_no_divergence(hub, train, family, teacher, tmp_path, monkeypatch):
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    (tmp_path / "examples").write_text("Good.\tGut.\n")
    prompt = f"-s en -t de --prompt-examples {tmp_path}/examples" if family in ("llama", "gemma", "gpt2") else ""
    path = ext(f"import {hub(family)[0]} -o {tmp_path}/model {prompt}").strip()
    ext(f"prepare -s en -t de --train {tmp_path}/text --valid {tmp_path}/text --hub-model {path} -o {tmp_path}/bin")
    saving = f"--no-fast --max-len-b 9 --save-soft-targets {tmp_path}/store"
    ext(f"translate --path {path} -s en -t de -i {tmp_path}/text.en {saving}")
    checks, gives = [], projection._gives
    monkeypatch.setattr(projection, "_gives", lambda *found: checks.append(gives(*found)) or checks[-1])
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *args, **kwargs: x)
    monkeypatch.setattr(
        torch.nn.Module,
        "train",
        lambda self, mode=True, train=torch.nn.Module.train: train(self, mode and not hasattr(self, "config")),
    )
    labels = f"--soft-targets {tmp_path}/store" if teacher == "stored" else f"--teacher {path}"
    task = f"{tmp_path}/bin --user-dir fairseq_ext --task ext_hub --arch ext_hub -s en -t de --lora-rank 2"
    logs, _ = train(f"{task} {DISTIL} {labels} --finetune-from-model {path} --batch-size 4 --max-update 3 --lr 0.1")
    assert abs(logs[0]["kl"]) < 4e-4 < logs[2]["kl"] and checks == [True]


def test_mixing_and_back_translation(toy, train, tmp_path):
    """German-English references, read backwards, are the English-German training set."""
    backwards = store(toy, tmp_path / "back", "m2m", pair="de-en")
    flags = f"{student(toy, 'm2m')} --batch-size 2400 --max-update 2"
    logs, ours = train(f"{flags} {DISTIL} --reversed-soft-targets {backwards} --parallel-copies 2")
    _, stock = train(f"{flags} --criterion label_smoothed_cross_entropy --label-smoothing 0.1", "stock")
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=0)
    assert logs[0]["bsz"] == 1800 and "kl" not in logs[0]
    forwards = store(toy, tmp_path / "forth", "m2m", "--score-reference --soft-targets-k 3")
    (log, _), _ = train(f"{flags} {DISTIL} --soft-targets {forwards}:{backwards} --parallel-copies 1", "all")
    assert log["bsz"] == 1800 and log["kl"] > 0


@pytest.mark.parametrize("precision", [slow("--fp16"), "--bf16"])
def test_half_precision_follows_full_precision(toy, train, precision, tmp_path):
    flags = f"{student(toy)} {DISTIL} --batch-size 64 --max-update 4 --fp16-init-scale 4 --fp16-no-flatten-grads"
    for labels in (f"--soft-targets {store(toy, tmp_path / 'store')}", f"--teacher {toy.model()}"):
        name = labels[2:6]
        exact, rough = (train(f"{flags} {labels} {extra}", name + extra)[0] for extra in ("", precision))
        assert [log["loss"] for log in rough] == pytest.approx([log["loss"] for log in exact], rel=0.03)


@pytest.mark.slow
def test_resuming_tensorboard_and_stock_fairseq(toy, train, tmp_path):
    flags = f"{student(toy, 'm2m')} {DISTIL} --soft-targets {store(toy, tmp_path / 'store', 'm2m')} --batch-size 256"
    train(f"{flags} --max-update 2 --parallel-copies 1 --tensorboard-logdir {tmp_path}/board")
    torch.testing.assert_close(
        *(train(f"{flags} --max-update 7 --parallel-copies 1", name)[1] for name in ("student", "b"))
    )
    events = b"".join(file.read_bytes() for file in tmp_path.glob("board/train_inner/events.*"))
    assert all(name in events for name in (b"kl", b"cross_entropy", b"teacher_mass", b"top1_agreement"))
    train(f"{student(toy)} {DISTIL} --teacher {toy.model()} --batch-size 8 --max-update 1", "bilingual")
    code = f"""
import sys
from fairseq import checkpoint_utils
for name in ("student", "bilingual"):
    checkpoint_utils.load_model_ensemble_and_task([f"{tmp_path}/{{name}}/checkpoint_last.pt"])
assert "fairseq_ext" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


WORKER = """
import fairseq_ext.tasks
from fairseq_cli.train import cli_main
from fairseq_ext.criterions import topk_distillation

loss = topk_distillation.distillation_loss
def checked(features, weight, *rest):
    assert weight is not None and features.size(-1) == 32, "all logits were computed"
    return loss(features, weight, *rest)
topk_distillation.distillation_loss = checked
cli_main()
"""


@pytest.mark.slow
def test_two_workers_equal_one_that_accumulates(toy, train, tmp_path, caplog):
    flags = f"{student(toy, architecture='post-norm')} {DISTIL} --soft-targets {store(toy, tmp_path / 'store')}"
    flags = flags + " --batch-size 64 --max-update 3 --batch-size-valid 4"
    flags += """ --required-batch-size-multiple 1 --eval-bleu --eval-bleu-args '{"max_len_b": 6}'"""
    _, alone = train(f"{flags} --update-freq 2")
    expected = json.loads(next(record.message for record in caplog.records if record.name == "valid"))
    (tmp_path / "worker.py").write_text(WORKER)
    launch = "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29571 worker.py"
    workers = f"--cpu --distributed-backend gloo --ddp-backend legacy_ddp --save-dir {tmp_path}/two"
    command = [Path(sys.executable).with_name("torchrun"), *shlex.split(f"{launch} {COMMON} {flags} {workers}")]
    log = subprocess.run(
        command, check=True, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    torch.testing.assert_close(weights(f"{tmp_path}/two/checkpoint_last.pt"), alone, atol=1e-5, rtol=0)
    found = json.loads(log.partition(" | valid | ")[2].partition("\n")[0])
    assert found["valid_chrf"] == expected["valid_chrf"] and float(found["valid_chrf"]) > 0


def test_a_store_serves_a_student_with_other_language_tags(toy, train, tmp_path):
    tagged = store(toy, tmp_path / "tagged", "m2m")
    logs, _ = train(f"{student(toy)} {DISTIL} --soft-targets {tagged} {WHOLE_SET} --max-update 1")
    sentences = list(Store(tagged))
    kept = sum(np.exp(each.top_log_probs.astype(float))[each.top_tokens < 154].sum() for each in sentences)
    assert logs[0]["teacher_mass"] == pytest.approx(kept / sum(len(each.target) for each in sentences), abs=1e-3)
    assert any((each.top_tokens >= 154).any() for each in sentences) and np.isfinite(logs[0]["loss"])


def test_bad_labels_are_refused_before_training(toy, train, tmp_path):
    whole, other = store(toy, tmp_path / "whole"), FORMATS / "store-1"
    half = store(toy, tmp_path / "half", flags="--score-reference --num-shards 2")
    for flags, message in [
        ("", "needs --soft-targets"),
        (f"--soft-targets {whole}:{half}", "half is unfinished, with 300 of 600"),
        (f"--soft-targets {other}", "store-1 was made with another vocabulary"),
        (f"--reversed-soft-targets {whole}", "gives de-en when read backwards, and the student learns en-de"),
        (f"--soft-targets {toy.data}", "is not a store"),
        (f"--teacher {toy.model(task='m2m')}", "dictionary of 157 words"),
        (f"--soft-targets {whole} --distill-alpha 2", "between 0 and 1"),
    ]:
        with pytest.raises(InputError, match=message):
            train(f"{student(toy)} {DISTIL} {flags} --batch-size 8 --max-update 1")
