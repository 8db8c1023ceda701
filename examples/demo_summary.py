"""Prints the demo's scores and speeds, and the sentences on which its methods differ most."""

import re
import sys
from pathlib import Path

import sacrebleu

SHOWN = 4


def main(sample: str, work: str, *names: str) -> None:
    sources, references = (Path(f"{sample}.{language}").read_text("utf-8").splitlines() for language in ("en", "de"))
    outputs = {}
    print(f"\n{'method':<10}{'chrF2':>7}{'sentences/s':>13}")
    for name in names:
        log = Path(work, f"{name}.log").read_text("utf-8")
        found = dict(re.findall(r"^D-(\d+)\t\S+\t(.*)$", log, re.MULTILINE))
        outputs[name] = [found[str(number)] for number in range(len(sources))]
        speed = float(re.findall(r"([\d.]+) sentences/s", log)[-1])
        print(f"{name:<10}{sacrebleu.corpus_chrf(outputs[name], [references]).score:>7.1f}{speed:>13.1f}")

    def agreement(number: int) -> float:
        first, *others = (lines[number] for lines in outputs.values())
        return sum(sacrebleu.sentence_chrf(other, [first]).score for other in others)

    for number in sorted(range(len(sources)), key=agreement)[:SHOWN]:
        print(f"\n{'source':<10}{sources[number]}")
        for name, lines in outputs.items():
            print(f"{name:<10}{lines[number]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
