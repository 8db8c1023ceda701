"""(1 - α) · label-smoothed cross-entropy + α · T² · KL(teacher ‖ student), fused with the output projection.

Each chunk of tokens is projected, scored and differentiated at once, so no tokens × vocabulary tensor
outlives its chunk. Shapes: N tokens, D features, V the vocabulary size, k the teacher's top tokens.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_ext.backends import softmax

CHUNK_LOGITS = 1 << 22  # fits a CPU's cache
GPU_CHUNK_LOGITS = 1 << 26
FEWEST_ROWS = 128  # in a chunk; with fewer, adding to the weight's gradient costs more than computing it
TINY = 1e-30


@dataclass(frozen=True)
class LossOptions:
    alpha: float = 0.5
    temperature: float = 1.0
    bucket: bool = False
    smoothing: float = 0.0
    cap: float | None = None  # logits become cap · tanh(logits / cap), as in Gemma 2


class Labels(NamedTuple):
    target: Tensor  # (N,)
    top_tokens: Tensor | None = None  # (N, k), best first
    top_log_probs: Tensor | None = None  # (N, k). A token whose row is all -inf gets plain cross-entropy.


class Sums(NamedTuple):
    """Over the tokens, in nats. The last four are over those that have a teacher's distribution."""

    loss: Tensor
    nll: Tensor
    cross_entropy: Tensor
    correct: Tensor
    kl: Tensor
    kept_mass: Tensor
    agreement: Tensor
    taught: Tensor


def distillation_loss(
    features: Tensor, weight: Tensor | None, bias: Tensor | None, labels: Labels, options: LossOptions
) -> Sums:
    """Without a weight, the features are the logits. Only the loss has a gradient."""
    loss, sums = _FusedLoss.apply(features, weight, bias, labels, options, torch.is_grad_enabled())
    return Sums(loss, *sums[1:])


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        labels: Labels,
        options: LossOptions,
        differentiate: bool,
    ) -> tuple[Tensor, Tensor]:
        exact = torch.promote_types(features.dtype, torch.float32)
        inputs = (features, weight, bias)
        for_features, for_weight, for_bias = gradients = [
            torch.zeros_like(x, dtype=exact) if differentiate and needed and x is not None else None
            for x, needed in zip(inputs, ctx.needs_input_grad, strict=False)
        ]
        vocab_size = features.size(1) if weight is None else len(weight)
        size = max(FEWEST_ROWS, (CHUNK_LOGITS if features.is_cpu else GPU_CHUNK_LOGITS) // vocab_size)
        sums = features.new_zeros(len(Sums._fields), dtype=exact)
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            x = features[rows]
            logits = x.to(exact, copy=True) if weight is None else torch.nn.functional.linear(x, weight, bias).to(exact)
            chunk = Labels._make(None if part is None else part[rows] for part in labels)
            found, gradient = _loss_and_gradient(logits, chunk, options)
            sums += torch.stack(found)
            if for_bias is not None:
                for_bias += gradient.sum(0)
            gradient = gradient if weight is None else gradient.to(weight.dtype)
            if for_features is not None:
                for_features[rows] = gradient if weight is None else gradient @ weight
            if for_weight is not None and gradient.dtype == x.dtype == exact:
                for_weight.addmm_(gradient.T, x)
            elif for_weight is not None:
                for_weight += gradient.T @ x.to(gradient.dtype)
            del logits, gradient  # before the next chunk's are made
        ctx.gradients, ctx.dtypes = gradients, [None if x is None else x.dtype for x in inputs]
        ctx.mark_non_differentiable(sums)
        return sums[0].clone(), sums

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # scaled in place, so backward can run only once
        scaled = (
            None if g is None else g.mul_(scale).to(dtype) for g, dtype in zip(gradients, ctx.dtypes, strict=True)
        )
        return *scaled, None, None, None


def _loss_and_gradient(logits: Tensor, labels: Labels, options: LossOptions) -> tuple[Sums, Tensor]:
    """The gradient is with respect to `logits` (N, V), which are overwritten."""
    slope = None
    if options.cap:
        slope = 1 - logits.div_(options.cap).tanh_().square()
        logits.mul_(options.cap)
    target, vocab_size = labels.target[:, None], logits.size(1)
    best = logits.amax(1, keepdim=True)
    p = softmax.mixture([logits], [1.0]) if logits.dtype == torch.float32 else logits.softmax(1)
    normaliser = best - p.amax(1, keepdim=True).log()
    of_target = logits.gather(1, target)
    nll = normaliser - of_target
    # fairseq's smoothing spreads ε over the other V - 1 tokens.
    other_weight = options.smoothing / (vocab_size - 1)
    target_weight = 1 - options.smoothing - other_weight
    cross_entropy = nll
    if other_weight:
        cross_entropy = target_weight * nll + other_weight * (vocab_size * normaliser - logits.sum(1, keepdim=True))

    share, kl, taught_sums = torch.ones_like(nll), torch.zeros_like(nll), nll.new_zeros(3)
    gradient = p
    if labels.top_tokens is not None and labels.top_log_probs is not None:
        teacher = labels.top_log_probs.to(logits.dtype)
        taught = teacher[:, :1] > -math.inf
        # A missing entry (-inf) repeats the first token, so that the scatters touch no other token.
        tokens = labels.top_tokens.where(teacher > -math.inf, labels.top_tokens[:, :1])
        agrees = taught & (logits.gather(1, tokens[:, :1]) >= best)
        taught_sums = torch.stack([teacher.exp().sum(), agrees.sum(), taught.sum()])
        alpha = options.alpha * taught.to(logits.dtype)
        share = 1 - alpha
        # A row of all -inf would give NaN, so it gets a dummy distribution, whose weight is 0.
        teacher = torch.cat([teacher[:, :1].where(taught, 0), teacher[:, 1:]], 1)
        divergence = _bucket if options.bucket else _renormalised
        kl, gradient = divergence(logits, normaliser, p, tokens, teacher, alpha, options.temperature)
        kl = kl * taught
    gradient.scatter_add_(1, target, -target_weight * share)
    if other_weight:
        gradient.sub_(other_weight * share)
    loss = share * cross_entropy + (1 - share) * options.temperature**2 * kl
    totals = (x.sum() for x in (loss, nll, cross_entropy, (of_target >= best).to(nll.dtype), kl))
    return Sums(*totals, *taught_sums), gradient if slope is None else gradient.mul_(slope)


# Both return each token's KL, and turn `p` into (1 - α) · p plus the gradient of α · T² · KL.


def _renormalised(
    logits: Tensor, normaliser: Tensor, p: Tensor, tokens: Tensor, teacher: Tensor, alpha: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """The teacher over its top k tokens alone, and the student over the whole vocabulary."""
    teacher = (teacher / temperature).log_softmax(1)
    if temperature == 1:
        student = logits.gather(1, tokens) - normaliser
    else:
        tempered = torch.log_softmax(logits.div_(temperature), 1, out=logits)
        student = tempered.gather(1, tokens)
        p.mul_(1 - alpha).addcmul_(tempered.exp_(), alpha * temperature)
    return _kl(teacher, student), p.scatter_add_(1, tokens, -alpha * temperature * teacher.exp())


def _bucket(
    logits: Tensor, normaliser: Tensor, p: Tensor, tokens: Tensor, teacher: Tensor, alpha: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Both over the top k tokens and one class for all the rest."""
    student = (logits.gather(1, tokens) - normaliser).masked_fill_(teacher == -math.inf, -math.inf)
    # Summed, because 1 - (the top k) would round to 0 in float32 for a confident student.
    rest = p.scatter_(1, tokens, 0).sum(1, keepdim=True).clamp_(min=TINY)
    teacher_rest = (1 - teacher.exp().sum(1, keepdim=True)).clamp_(min=0)
    teacher = (torch.cat([teacher, teacher_rest.log()], 1) / temperature).log_softmax(1)
    classes = (torch.cat([student, rest.log()], 1) / temperature).log_softmax(1)
    pull = alpha * temperature * (classes.exp() - teacher.exp())  # on each class's logarithm
    p.mul_(1 - alpha + pull[:, -1:] / rest)
    return _kl(teacher, classes), p.scatter_add_(1, tokens, (1 - alpha) * student.exp() + pull[:, :-1])


def _kl(teacher: Tensor, student: Tensor) -> Tensor:
    return (teacher.exp() * (teacher - student)).where(teacher > -math.inf, 0).sum(1, keepdim=True)
