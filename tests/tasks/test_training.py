"""The tasks under fairseq-train."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
import torch
from commands import best, generate, run, weights
from marks import slow
from toy import ARCHITECTURES, PAIRS, TRAINING

from fairseq_ext.backends.process import multiply_with_onednn

BIN = Path(sys.executable).parent


def train(toy, task, folder, flags, stock=False):
    pair = None if task in ("m2m", "source-tag", "replacing") else "en-de"
    run("train", f"{toy.flags(task, pair, stock)} {ARCHITECTURES['pre-norm']} {TRAINING} --save-dir {folder} {flags}")
    return folder / "checkpoint_last.pt"


@pytest.mark.parametrize("task", ["bilingual", "m2m", *map(slow, ["source-tag", "replacing", "mbart"])])
def test_eval_bleu_scores_the_current_weights(toy, task, tmp_path, caplog):
    validation = '--eval-bleu --eval-bleu-args \'{"beam": 2, "max_len_b": 12}\' --validate-interval-updates 20'
    with caplog.at_level(logging.INFO):
        path = train(toy, task, tmp_path, f"--max-update 60 {validation} --log-format json")
    logged = [json.loads(record.message) for record in caplog.records if "valid_bleu" in record.message]

    hypotheses, references = [], []
    for pair in PAIRS.split(",") if task not in ("bilingual", "mbart") else ["en-de"]:
        hypotheses += best(
            generate(f"{toy.flags(task, pair)} --path {path} --gen-subset valid --beam 2 --max-len-b 12")
        )
        references += toy.lines(pair[-2:], "valid")
    for name, metric in (("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)):
        assert float(logged[-1][f"valid_{name}"]) == pytest.approx(metric(hypotheses, [references]).score, abs=0.01)
    assert logged[-1]["valid_chrf"] != logged[0]["valid_chrf"]  # so stale weights would have shown


@pytest.mark.parametrize("task", ["bilingual", "m2m"])
def test_training_and_resuming_equal_stock(toy, task, tmp_path):
    train(toy, task, tmp_path / "ours", "--max-update 3 --eval-bleu --eval-bleu-args '{\"max_len_b\": 3}'")
    ours = train(toy, task, tmp_path / "ours", "--max-update 6")
    multiply_with_onednn()  # the same kernels, since Adam magnifies their last bits
    stock = train(toy, task, tmp_path / "stock", "--max-update 6", stock=True)
    torch.testing.assert_close(weights(ours), weights(stock))


def test_bf16_and_tensorboard(toy, tmp_path):
    path = train(toy, "bilingual", tmp_path, f"--max-update 2 --bf16 --tensorboard-logdir {tmp_path}/board")
    saved = weights(path)["decoder.embed_tokens.weight"]  # fairseq saves it as float32
    assert torch.equal(saved, saved.bfloat16().float())
    assert list(tmp_path.glob("board/valid/events.*"))


@pytest.mark.slow
def test_hydra_trains_a_model_that_stock_fairseq_runs(toy, tmp_path):
    task = {"data": str(toy.data), "langs": "en,de,fr", "lang_pairs": PAIRS, "encoder_langtok": "src"}
    config = {
        "common": {"user_dir": "fairseq_ext"},
        "task": {"_name": "ext_translation_multi_simple_epoch", **task, "decoder_langtok": True},
        "model": {"_name": "lstm", "criterion": "cross_entropy", "encoder_embed_dim": 16, "decoder_embed_dim": 16},
        "optimizer": {"_name": "adam"},
        "criterion": {"_name": "cross_entropy"},
        "lr_scheduler": {"_name": "fixed"},
        "dataset": {"batch_size": 8},
        "optimization": {"max_update": 1},
        "checkpoint": {"save_dir": str(tmp_path)},
    }
    (tmp_path / "run.yaml").write_text("# @package _global_\n" + json.dumps(config))
    subprocess.run(
        [BIN / "fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "run"], cwd=tmp_path, check=True
    )
    flags = f"{toy.flags('m2m', stock=True)} --path {tmp_path}/checkpoint_last.pt --max-len-b 2"
    output = subprocess.run([BIN / "fairseq-generate", *flags.split()], capture_output=True, text=True, check=True)
    assert output.stdout.count("\nH-") == 12
