"""The CPU's shortcuts give what the plain formulas give."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from commands import open_models

from fairseq_ext.backends.fused.half import HalfLinear, has_half_matmul
from fairseq_ext.backends.fused.packing import Packer


@pytest.mark.skipif(not has_half_matmul(), reason="torch has no 16-bit weights for this CPU")
@pytest.mark.parametrize(
    ("saved", "scale", "halved"),
    [
        (torch.float16, 0.05, True),
        (torch.bfloat16, 0.05, True),
        (torch.bfloat16, 1e-6, False),
        (torch.bfloat16, 1e5, False),
        (torch.float32, 0.05, False),
        (torch.float32, 1e-9, False),
    ],
)
def test_weights_are_halved_only_where_nothing_is_lost(saved, scale, halved):
    torch.manual_seed(0)
    weight, bias = (torch.randn(301, 700) * scale).to(saved).float(), torch.randn(301) * scale
    product = Packer().linear(weight, bias, "gelu")
    assert isinstance(product, HalfLinear) == halved
    for x in (torch.randn(rows, 700) for rows in (1, 15, 333)):
        expected = F.gelu(F.linear(x.double(), weight.double(), bias.double()))
        torch.testing.assert_close(product(x).double(), expected, rtol=0, atol=2e-4 * scale)


@pytest.mark.skipif(not has_half_matmul(), reason="torch has no 16-bit weights for this CPU")
@pytest.mark.parametrize(("flags", "halved"), [("", False), ("--batch-size 1", True), ("--buffer-size 2", True)])
def test_a_large_matrix_is_halved_only_for_small_batches(toy, flags, halved):
    packer = open_models(f"--path {toy.model()} --no-fast {flags}")[1]._packer()
    assert isinstance(packer.linear(torch.ones(4096, 512), None), HalfLinear) == halved


def test_one_finer_weight_keeps_all_in_float32():
    weight = torch.ones(3000, 64)
    weight[-1, -1] += 2**-14
    assert not isinstance(Packer().linear(weight, None), HalfLinear)


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the other tests cover this CPU")
def test_a_cpu_without_avx512_multiplies_rightly():
    program = """
import torch
from fairseq_ext.backends.fused.half import HalfLinear
from fairseq_ext.backends.fused.linear import Linear
x, weight = torch.rand(50, 256), torch.rand(90, 256).half().float()
for kind, tolerance in ((Linear, 1e-5), (HalfLinear, 1e-5)):
    torch.testing.assert_close(kind(weight)(x), x @ weight.T, rtol=tolerance, atol=0)
print(torch.backends.cpu.get_cpu_capability())
"""
    older = {"ONEDNN_MAX_CPU_ISA": "AVX2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | older, text=True) == "AVX2\n"
