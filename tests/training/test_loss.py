"""The fused loss against a dense float64 version."""

import random

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

from fairseq_ext.training import loss
from fairseq_ext.training.loss import Labels, LossOptions, distillation_loss


def dense_loss(logits, labels, options):
    logits = options.cap * (logits / options.cap).tanh() if options.cap else logits
    total, temperature = 0, options.temperature
    for row, target, tokens, log_probs in zip(logits, *labels, strict=True):
        hard = label_smoothed_nll_loss(row.log_softmax(0)[None], target[None], options.smoothing)[0]
        tokens, teacher = tokens[log_probs.isfinite()], log_probs[log_probs.isfinite()].double().exp()
        if not len(tokens):
            total = total + hard
            continue
        if options.bucket:
            teacher = torch.cat([teacher, (1 - teacher.sum()).clamp(min=0)[None]])
            student = row.softmax(0)[tokens]
            student = torch.cat([student, 1 - student.sum()[None]]) ** (1 / temperature)
            student = student / student.sum()
        else:
            student = (row / temperature).softmax(0)[tokens]
        teacher = teacher ** (1 / temperature) / (teacher ** (1 / temperature)).sum()
        kl = (torch.xlogy(teacher, teacher) - teacher * student.log()).sum()
        total = total + (1 - options.alpha) * hard + options.alpha * temperature**2 * kl
    return total


@pytest.mark.parametrize("bucket", [False, True])
@pytest.mark.parametrize("temperature", [1, 0.6, 2.5])
@pytest.mark.parametrize("seed", range(6))
def test_loss_and_gradients(bucket, temperature, seed, monkeypatch):
    monkeypatch.setattr(loss, "FEWEST_ROWS", 7)
    monkeypatch.setattr(loss, "CHUNK_LOGITS", 1)
    rng = random.Random(seed)
    torch.manual_seed(seed)
    options = LossOptions(rng.choice([0, 0.3, 1]), temperature, bucket, rng.choice([0, 0.1]), rng.choice([None, 3.0]))
    log_probs, tokens = (3 * torch.randn(20, 50)).log_softmax(1).topk(6)
    log_probs[:3], log_probs[3:6, 2:], tokens[3:6, 2:] = -torch.inf, -torch.inf, 0  # no teacher, and few words
    log_probs[6] = torch.tensor([0.01, -8, -9, -9, -9, -9])  # rounded to more than 1
    labels = Labels(torch.randint(50, (20,)), tokens, log_probs)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((20, 8), (50, 8), (50,))]
    exact = [tensor.detach().double().requires_grad_() for tensor in ours]

    found = distillation_loss(*ours, labels, options).loss
    expected = dense_loss(torch.nn.functional.linear(*exact), labels, options)
    (3 * found).backward()
    (3 * expected).backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    for tensor, reference in zip(ours, exact, strict=True):
        torch.testing.assert_close(tensor.grad.double(), reference.grad, atol=2e-4, rtol=1e-4)


def test_a_sure_student_has_finite_gradients():
    logits = torch.tensor([[200.0, 0, 0, 0]], requires_grad=True)
    labels = Labels(torch.tensor([0]), torch.tensor([[0, 1]]), torch.tensor([[0.5, 0.2]]).log())
    distillation_loss(logits, None, None, labels, LossOptions(bucket=True)).loss.backward()
    assert logits.grad.isfinite().all() and logits.grad[0, 0] > 0
