"""We and our peers in turn on the same work, each as a whole command. Prints medians of the rounds."""

import argparse
import re
from functools import partial
from statistics import median

import sacrebleu
import torch
from hub_reference import SMOLLM, T5
from real_data import CAPTIONS, NEWS

from benchmarks import FIXTURES
from benchmarks.contestants import Outcome, Work, perform, settings_of
from benchmarks.subjects import base, hub, small

BOTH = "--source-contrast 0.7 --language-contrast 0.1"
STOCK, ALL = "generate stock-generate", "generate stock-generate ctranslate2"
CONTRASTS = {
    "source contrast": "--source-contrast 0.7",
    "language contrast": "--language-contrast 0.1",
    "an amateur": f"--amateur {FIXTURES / 'models' / 'amateur.pt'}",
    "its own amateur": "--amateur attention-scale:0.25",
    "contrast where flagged": "--contrast-when flagged",
}
t5 = partial(hub, T5, NEWS, ("en", "de"))
CPU = [
    Work("small", small, ALL),
    Work("small, three members", partial(small, 3), STOCK),
    Work("base", partial(base, 1, 320), ALL),
    Work("base, batch 1", partial(base, 1, 16), "interactive stock-interactive ctranslate2", batch=1),
    Work("t5-small", partial(t5, 96), "python ctranslate2 transformers", batch=16),
    Work("t5-small, source and language contrast", partial(t5, 24), "python transformers", BOTH, batch=16),
    Work(
        "SmolLM2, greedy, four examples",
        partial(hub, SMOLLM, CAPTIONS, ("fr", "en"), 32),
        "python transformers",
        "--beam 1 --max-len-b 50 --prompt-examples FOLDER/examples.tsv",
    ),
    Work("small, bf16", small, "generate", "--bf16"),
    Work("small, ten members", partial(small, 10, 200), STOCK),
    Work("small, batch 256", small, ALL, batch=256),
    Work("small, batch 1", partial(small, 1, 200), "python stock-interactive ctranslate2", batch=1),
    Work("small, interactive", small, "interactive stock-interactive"),
    Work("small, translate", small, "translate"),
    Work("small, news", partial(small, 1, 200, news=True), ALL),
    Work("small, 5 lines", partial(small, 1, 5), STOCK),
    Work("small, 10,000 lines", partial(small, 1, 10_000), "generate ctranslate2"),
    *(Work(f"small, {name}", small, "generate", flags) for name, flags in CONTRASTS.items()),
    Work("base in 16 bits", partial(base, 1, 320, half=True), "generate ctranslate2"),
    Work("base in 16 bits, batch 1", partial(base, 1, 16, half=True), "interactive ctranslate2", batch=1),
    Work("base in 16 bits, 1 line", partial(base, 1, 1, half=True), STOCK),
    Work("base, three members", partial(base, 3, 64), STOCK),
    Work("base, 128,000 words", partial(base, 1, 64, words=128_000), ALL),
    Work("base, 100 tokens", partial(base, 1, 32, length=100), ALL, batch=16),
]
GPU = [
    Work(
        f"base, {members} of them, batch {batch}",
        partial(base, members, lines),
        STOCK,
        "",
        batch,
        "--fp16",
    )
    for members, batch, lines in ((3, 32, 1024), (1, 1, 64), (1, 128, 2048), (10, 32, 512), (3, 128, 20_000))
]


def measure(work: Work, rounds: int) -> dict[str, list[Outcome]]:
    """The first round tries each contestant's settings, and the others use its fastest."""
    first = {}
    for name in work.contestants.split():
        tried = [(perform(name, work, setting), setting) for setting in settings_of(name, work)]
        first[name] = min(tried, key=lambda each: each[0].whole)
    outcomes = {name: [outcome] for name, (outcome, _) in first.items()}
    for _ in range(rounds - 1):
        for name, (_, setting) in first.items():
            outcomes[name].append(perform(name, work, setting))
    return outcomes


def rows(work: Work, outcomes: dict[str, list[Outcome]]) -> list[list[str]]:
    subject, ours = work.subject(), next(iter(outcomes.values()))
    lines, references, table = len(subject.lines()), subject.lines("reference"), []
    for name, own in outcomes.items():
        ratios = [
            f"{median(getattr(a, part) / getattr(b, part) for a, b in zip(own, ours, strict=True)):.2f}×"
            if own is not ours and getattr(own[0], part) and getattr(ours[0], part)
            else ""
            for part in ("decoding", "whole")
        ]
        rate = f"{lines / median(each.decoding for each in own):.3g}" if own[0].decoding else ""
        whole, peak = f"{median(each.whole for each in own):.1f}", f"{median(each.peak for each in own) / 2**20:,.0f}"
        chrf = f"{sacrebleu.corpus_chrf(own[0].output, [references]).score:.2f}" if references else ""
        table.append([work.name * (own is ours), name, rate, ratios[0], whole, ratios[1], peak, chrf])
    return table


def run(works: list[Work], rounds: int) -> None:
    print("| work | by | sentences/s | our lead | whole command, s | our lead | peak MB | chrF2 |\n" + "|---" * 8 + "|")
    for work in works:
        for row in rows(work, measure(work, rounds)):
            print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the works whose names match")
    flags = parser.parse_args()
    run(
        [work for work in (GPU if torch.cuda.is_available() else CPU) if re.search(flags.only, work.name)], flags.rounds
    )


if __name__ == "__main__":
    main()
