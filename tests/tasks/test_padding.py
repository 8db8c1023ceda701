"""A bilingual task pads sources where stock fairseq does. There, `--left-pad-source` turns left padding off."""

import pytest
from commands import Core, generate, run
from fairseq.models.transformer import TransformerEncoderBase
from toy import ARCHITECTURES, TRAINING

PAD = 1
WHOLE_SET = "--batch-size 12 --required-batch-size-multiple 1"
pytestmark = pytest.mark.parametrize(("task", "side"), [("bilingual", 0), ("right-padded", -1)], ids=["left", "right"])


@pytest.fixture
def encoded(monkeypatch):
    """`encoded(work)` is the padded rows that fairseq's encoder is given during that call, sorted."""

    def encoded(work):
        rows, forward = [], TransformerEncoderBase.forward_scriptable

        def recorded(encoder, tokens, *rest):
            rows.extend(tokens.tolist())
            return forward(encoder, tokens, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(TransformerEncoderBase, "forward_scriptable", recorded)
            work()
        return sorted(rows)

    return encoded


def assert_padded(rows, side):
    assert any(row[side] == PAD for row in rows) and all(row[~side] != PAD for row in rows)


def test_the_general_backend(toy, encoded, task, side):
    flags = f"--path {toy.model('projected', task)} --max-len-b 2"
    stock = encoded(lambda: generate(f"{toy.flags(task, stock=True)} {flags} {WHOLE_SET}"))
    assert_padded(stock, side)
    assert encoded(lambda: generate(f"{toy.flags(task)} {flags} {WHOLE_SET} --cpu-workers 1")) == stock
    assert encoded(lambda: Core(flags).decode(toy.lines("en"))) == stock  # as the checkpoint says


def test_batches_of_stored_pairs(toy, encoded, task, side, tmp_path):
    generate(f"{toy.flags()} --path {toy.model()} --score-reference --save-soft-targets {tmp_path}/store")
    flags = f"{ARCHITECTURES['small']} {TRAINING} {WHOLE_SET} --max-update 1 --disable-validation --no-save"
    flags += f" --save-dir {tmp_path}/student"
    stock = encoded(lambda: run("train", f"{toy.flags(task, stock=True)} {flags} --train-subset test"))
    assert_padded(stock, side)
    distil = f"--criterion topk_distillation --soft-targets {tmp_path}/store"
    assert encoded(lambda: run("train", f"{toy.flags(task)} {flags} {distil}")) == stock
