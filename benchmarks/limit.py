"""How much of the machine's best rate of matrix products a warm decoder uses. One core, so that both are steady."""

import logging
import re
import time
from unittest import mock

import torch

from benchmarks.speed import CPU
from fairseq_ext import Translator
from fairseq_ext.backends.fused.half import HalfLinear
from fairseq_ext.backends.fused.linear import Linear

WORKS = "(small|small, three members|base|base, batch 1|t5-small)$"
SENTENCES = 256  # of the small models; an eighth of that for the others


def best_rate() -> float:
    product, x, times = Linear(torch.randn(1024, 2048)), torch.randn(160, 2048), []
    for _ in range(50):
        start = time.perf_counter()
        product(x)
        times.append(time.perf_counter() - start)
    return 2 * x.numel() * 1024 / min(times)


def operations(translator: Translator, lines: list[str]) -> int:
    counts = []

    def counting(kind: type[Linear]):
        multiply = kind.__call__

        def count(product: Linear, x: torch.Tensor) -> torch.Tensor:
            y = multiply(product, x)
            counts.append(2 * x.numel() * y.size(1))
            return y

        return mock.patch.object(kind, "__call__", count)

    with counting(Linear), counting(HalfLinear):
        translator.translate(lines)
    return sum(counts)


def main() -> None:
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    print("| work | GFLOP a sentence | GFLOP/s | the limit | share |\n|---|---|---|---|---|")
    for work in (work for work in CPU if re.match(WORKS, work.name)):
        subject = work.subject()
        own = {"data": subject.task and subject.folder, "min_len": subject.length, "max_len_b": subject.length}
        translator = Translator(
            subject.paths, *subject.pair, batch_size=work.batch, no_fast=True, sentencepiece_model=subject.pieces, **own
        )
        lines = subject.lines()[: 4 if work.batch == 1 else SENTENCES if subject.pieces else SENTENCES // 8]
        count, start = operations(translator, lines), time.perf_counter()
        translator.translate(lines)
        rate, limit = count / (time.perf_counter() - start), best_rate()
        cells = f"{count / len(lines) / 1e9:.2f} | {rate / 1e9:.0f} | {limit / 1e9:.0f} | {rate / limit:.0%}"
        print(f"| {work.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
