"""`--int8`."""

import pytest
import torch
from commands import Core, assert_same, generate

from fairseq_ext import InputError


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
