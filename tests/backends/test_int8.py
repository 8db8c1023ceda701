"""`--int8`."""

import pytest
import torch
import torch.nn.functional as F
from commands import Core, assert_same, generate

from fairseq_ext import InputError
from fairseq_ext.backends.fused.quantised import QuantisedLinear, weight_levels

pytestmark = pytest.mark.skipif(not weight_levels(), reason="torch has no 8-bit products for this CPU")


@pytest.mark.parametrize("rows", [1, 37, 333])
def test_the_product_is_that_of_the_rounded_numbers(rows):
    torch.manual_seed(rows)
    x, weight, bias = torch.randn(rows, 48) * torch.rand(rows, 1) * 100, torch.randn(70, 48), torch.randn(70)
    x[-1], weight[0] = 0, 0

    def rounded(matrix, levels):
        step = matrix.abs().amax(1, keepdim=True).clamp(min=1e-30) / levels
        return (matrix / step).round() * step

    expected = F.linear(rounded(x, 127), rounded(weight, weight_levels()), bias).relu()
    found = QuantisedLinear(weight, bias, "relu")(x)
    # A number at a tie may round the other way.
    assert torch.isclose(found, expected, rtol=1e-4, atol=1e-3).all(1).float().mean() > 0.98


def test_scores_stay_close_and_do_not_depend_on_the_batch(toy):
    flags, lines = f"--path {toy.model()} --source-contrast 0.3 --max-len-b 9", toy.lines("en")
    exact, rough = (Core(f"{flags} {own}").decode(lines, toy.lines("de")) for own in ("", "--int8"))
    gaps = torch.tensor(
        [a - b for n in exact for a, b in zip(exact[n][0].token_scores, rough[n][0].token_scores, strict=True)]
    )
    assert 0 < gaps.abs().nanmedian() < 0.02
    alone, together = (Core(f"{flags} --int8 --batch-size {size}").decode(lines) for size in (1, 12))
    assert_same(alone, together, 0.05)


def test_the_task_runs_in_8_bits_too(toy):
    flags = f"--path {toy.model()} --int8"
    found = generate(f"{toy.flags()} {flags} --score-reference")
    assert_same(found, Core(flags).decode(toy.lines("en"), toy.lines("de")), 0.05)
    assert found != generate(f"{toy.flags()} --path {toy.model()} --score-reference")


@pytest.mark.parametrize(
    ("model", "flags", "message"), [("lstm", "", "needs the fused backend"), ("pre-norm", "--bf16", "only one of")]
)
def test_what_cannot_run_in_8_bits_is_refused(toy, model, flags, message):
    with pytest.raises(InputError, match=message):
        generate(f"{toy.flags()} --path {toy.model(model)} --int8 {flags}")
