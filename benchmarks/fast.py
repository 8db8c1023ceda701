"""`--fast` beside the peers in 8 bits, each at its best batch size and threads. Prints medians of the rounds."""

import argparse
import os
import re
import shutil
import sys
from dataclasses import replace
from functools import partial
from statistics import median

import sacrebleu
from hub_reference import T5
from real_data import NEWS

from benchmarks import speed
from benchmarks.contestants import Work, perform, settings_of, watch
from benchmarks.subjects import hub, prompted, small

AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2",
}
MOST_LOSS = 0.2  # chrF2, against float32 at beam 5

work = partial(Work, contestants="translate ctranslate2", flags="--fast", batch=0, precision="int8")
TRANSLATORS = [
    work("t5-small", partial(hub, T5, NEWS, ("en", "de"), 400)),
    work("t5-base", partial(hub, "google-t5/t5-base", NEWS, ("en", "de"), 150)),
    work("member-a", partial(small, 1, 10_000)),
]
OTHERS = [
    work(
        "SmolLM2-360M",
        partial(prompted, "HuggingFaceTB/SmolLM2-360M-Instruct", 64),
        contestants="translate ctranslate2" + " llama.cpp" * bool(shutil.which("llama-server")),
        flags="--fast --prompt-examples FOLDER/examples.tsv",
        beam=1,
    ),
    work("three members", partial(small, 3), contestants="generate stock-generate", batch=32),
    work("member-a, batch 1", partial(small, 1, 500), contestants="python ctranslate2", batch=1),
]


def chrf(own: Work, contestant: str) -> float:
    output = perform(contestant, own, settings_of(contestant, own)[0]).output
    return sacrebleu.corpus_chrf(output, [own.subject().lines("reference")]).score


def smallest_beams(own: Work) -> None:
    """For `--beams`. The captions repeat, so the first 2,014 tell as much as all."""
    own = replace(own, subject=partial(small, 1, 2014)) if own.name == "member-a" else own
    exact = chrf(replace(own, flags=""), "translate")
    print(f"{own.name}: {exact:.2f} in float32 at beam 5", flush=True)
    for name in own.contestants.split():
        for beam in range(1, 6):
            print(
                f"  {name}, beam {beam}: {(loss := exact - chrf(replace(own, beam=beam), name)):.2f} behind", flush=True
            )
            if loss <= MOST_LOSS:
                break


def start_up(rounds: int) -> None:
    five = work("five lines", partial(hub, T5, NEWS, ("en", "de"), 5))
    perform("translate", five, {})  # which fills the caches
    times = [
        (perform("translate", five, {}).whole, watch([sys.executable, "-c", "import torch"])[2]) for _ in range(rounds)
    ]
    ours, torch = map(median, zip(*times, strict=True))
    print(f"five lines: {ours:.2f} s; importing torch: {torch:.2f} s; {median(a / b for a, b in times):.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the works whose names match")
    parser.add_argument("--avx2", action="store_true", help="keep every program from AVX-512 and VNNI")
    parser.add_argument("--find-beams", action="store_true", help=f"each one's smallest within {MOST_LOSS} chrF2")
    parser.add_argument("--beams", type=int, nargs=2, metavar=("OURS", "PEERS"), help="in place of 5")
    flags = parser.parse_args()
    os.environ.update(AVX2_ONLY if flags.avx2 else {})
    works = [each for each in TRANSLATORS + OTHERS * (not flags.find_beams) if re.search(flags.only, each.name)]
    if flags.find_beams:
        for each in works:
            smallest_beams(each)
        return
    if flags.beams:
        works = [replace(each, beam=flags.beams[0], peer_beam=flags.beams[1]) for each in works]
    speed.run(works, flags.rounds)
    if re.search(flags.only, "five lines"):
        start_up(3 * flags.rounds)


if __name__ == "__main__":
    main()
