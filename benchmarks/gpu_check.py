"""On a GPU: whether we find what stock fairseq finds, with and without CUDA graphs, and then how fast."""

import sys
from functools import partial

import sacrebleu
import torch

from benchmarks import FIXTURES, speed
from benchmarks.contestants import Work, perform
from benchmarks.subjects import small

LEAST_AGREEMENT = 0.99  # of lines in float32; kernels differ in their last bits, which decide near ties
MOST_LOSS = 0.2  # chrF2, in half precision
CONTRAST = f"{speed.BOTH} --amateur {FIXTURES / 'models' / 'amateur.pt'}"


def output(contestant: str, flags: str) -> list[str]:
    return perform(contestant, Work("", partial(small, 3), "", flags), {}).output


def agrees(name: str, flags: str, expected: list[str]) -> bool:
    found, references = output("generate", flags), [small(3).lines("reference")]
    same = sum(a == b for a, b in zip(found, expected, strict=True)) / len(found)
    loss = sacrebleu.corpus_chrf(expected, references).score - sacrebleu.corpus_chrf(found, references).score
    passed = loss <= MOST_LOSS if "16" in flags.split()[-1] else same >= LEAST_AGREEMENT
    print(
        f"{'ok' if passed else 'FAILED':<7}{name}, {flags}: {same:.1%} of lines equal, chrF2 {-loss:+.2f}", flush=True
    )
    return passed


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("there is no GPU")
    print(torch.cuda.get_device_name())
    references = {
        "against stock": ("", output("stock-generate", "")),
        "against the CPU": (CONTRAST, output("generate", f"{CONTRAST} --cpu")),
    }
    passed = [
        agrees(name, f"{own} {flags}".strip(), expected)
        for name, (own, expected) in references.items()
        for flags in ("--no-cuda-graphs", "--cuda-graphs", "--fp16", "--bf16")
    ]
    if not all(passed):
        sys.exit("the GPU's output differs")
    speed.run(speed.GPU, rounds=1)


if __name__ == "__main__":
    main()
