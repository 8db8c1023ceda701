"""The CPU's kernels against the plain formulas, in float64."""

import math
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fairseq_ext.backends import kernels, softmax
from fairseq_ext.backends.fused.attention import Heads
from fairseq_ext.backends.fused.indexed import Reads, as_table
from fairseq_ext.backends.fused.layers import RMSNorm
from fairseq_ext.backends.fused.quantised import EXACT_MARGIN, PreviewedOutput, QuantisedLinear


def rounded(matrix, levels):
    step = matrix.abs().amax(1, keepdim=True).clamp(min=1e-30) / levels
    return ((matrix / step).round() * step).double()


@pytest.mark.parametrize("seed", range(24))
def test_the_int8_product_is_that_of_the_rounded_numbers(seed):
    rng = random.Random(torch.manual_seed(seed).initial_seed())
    rows, (inputs, group) = seed % 8 + rng.choice([1, 300]), rng.choice([(7, 16), (48, 48), (200, 112), (3072, 128)])
    outputs, activation = rng.choice([1, 70, 128, 777]), rng.choice(["none", "relu", "gelu"])
    x, weight, bias = (
        torch.randn(rows, inputs) * torch.rand(rows, 1) * 9,
        torch.randn(outputs, inputs),
        torch.randn(outputs),
    )
    x[1:2], weight[1:2] = 0, 0
    grouped = torch.cat([rounded(part, kernels.tiles.INPUT_LEVELS) for part in x.split(group, 1)], 1)
    expected = getattr(F, activation, lambda y: y)(F.linear(grouped, rounded(weight, 127), bias.double()))
    errors = (QuantisedLinear(weight, bias).activated(activation)(x) - expected).abs() / expected.abs().max()
    assert errors.median() < 1e-6 and errors.max() < 5e-3  # a number at a tie may round the other way


def test_the_largest_bytes_do_not_overflow_and_nan_is_not_lost():
    x, weight = torch.ones(7, 256), torch.ones(70, 256)
    x[1], weight[1], x[2, 200], weight[2, 3] = -1, -1, math.nan, math.nan
    torch.testing.assert_close(QuantisedLinear(weight, None, "relu")(x), (x @ weight.T).relu(), equal_nan=True)


def test_the_best_words_are_scored_exactly():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(9, 64), torch.randn(1001, 64), torch.randn(1001)
    expected, found = F.linear(x / 2, weight, bias), PreviewedOutput(weight, bias, 0.5)(x)
    best = expected > expected.amax(1, keepdim=True) - EXACT_MARGIN + 0.5
    assert (found - expected)[best].abs().max() < 1e-4 < (found - expected).abs().median() < 0.1


@pytest.mark.parametrize("words", [1, 7, 64, 1000])
@pytest.mark.parametrize("offset", [0, -300, 300])
def test_softmaxes(words, offset):
    first, second = torch.randn(2, 3, 5, words, generator=torch.Generator().manual_seed(0)) * 20 + offset
    first[0, 0, 1:], first[1, 1, words // 2] = -math.inf, math.nan
    close = {"equal_nan": True, "check_dtype": False, "rtol": 1e-5}
    torch.testing.assert_close(softmax.log_normaliser(first), first.double().logsumexp(-1, True), atol=1e-5, **close)
    expected = 0.3 * first.double().softmax(-1) + 0.7 * second.double().softmax(-1)
    torch.testing.assert_close(softmax.mixture([first, second], [0.3, 0.7]), expected, atol=1e-30, **close)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("heads", [Heads(6, 2, 24, 0.3), Heads(2, 2, 8, 1, cap=2)])
def test_attention(dtype, heads):
    torch.manual_seed(0)
    table, queries = (
        torch.randn(99, 2, heads.keys, heads.width).to(dtype),
        torch.randn(3, 4, heads.queries, heads.width),
    )
    tokens, lengths, bias = (
        torch.randint(99, (3, 4, 40)),
        torch.randint(1, 41, (3, 4)),
        torch.randn(3, heads.queries, 1, 9),
    )
    found = Reads(tokens.numpy(), lengths.numpy(), bias.numpy()).attend(queries.flatten(0, 1), as_table(table), heads)
    keys, values = table.double()[tokens].repeat_interleave(heads.queries // heads.keys, 4).unbind(3)
    logits = torch.einsum("rqhd,rqnhd->rhqn", queries.double(), keys) * heads.scale
    logits = (heads.cap * (logits / heads.cap).tanh() if heads.cap else logits) + F.pad(bias, (0, 31))
    weights = logits.masked_fill(torch.arange(40) >= lengths[:, None, :, None], -math.inf).softmax(-1)
    np.testing.assert_allclose(found, torch.einsum("rhqn,rqnhd->rqhd", weights, values).reshape(12, -1), atol=1e-5)


def test_rms_norm():
    x, weight = torch.randn(5, 70, generator=torch.Generator().manual_seed(0)) * 1e4, torch.linspace(-1, 2, 70)
    torch.testing.assert_close(RMSNorm(weight, 1e-6)(x), F.rms_norm(x, [70], weight, 1e-6))


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine",
    [
        {"OMP_NUM_THREADS": "2"},
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
        {"NUMBA_CPU_NAME": "alderlake", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avxvnni"},
        {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx512f,+avx512bw"},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_ENABLE_AVX": "0"},
    ],
    ids=["threads", "avx2", "avx-vnni", "avx512", "generic", "no-avx"],
)
def test_other_cpus(machine):
    if not {*filter(None, machine.get("NUMBA_CPU_FEATURES", "").split(","))} <= kernels.tiles.FEATURES:
        pytest.skip("this CPU lacks those instructions")
    in_full = "OMP_NUM_THREADS" in machine or machine.get("NUMBA_CPU_NAME") == "haswell"
    chosen = "int8 or overflow" + " or softmaxes or attention" * in_full
    threaded = "from fairseq_ext.backends.kernels import compiling; compiling.THREADED_WORK = 0"
    program = f"import pytest; {threaded}; raise SystemExit(pytest.main([{__file__!r}, '-qk', {chosen!r}]))"
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | machine, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
