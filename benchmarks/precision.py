"""chrF2 in float32, and what --fast or --bf16 adds to it."""

import argparse
import logging
import re

import sacrebleu
from hub_reference import FLAN, SMOLLM, T5
from real_data import CAPTIONS, paths, read

from benchmarks import FIXTURES
from fairseq_ext import Translator
from fairseq_ext.backends.process import keep_freed_memory

ONE, THREE = paths(FIXTURES, "member-a"), paths(FIXTURES, "member-a", "member-b", "member-c")
BOTH = {"source_contrast": 0.7, "language_contrast": 0.1}
GREEDY = {"beam": 1, "max_len_b": 60}
JOBS = {
    "`member-a`, captions": (ONE, CAPTIONS, "en-de", 1000, {}),
    "the same, source and language contrast": (ONE, CAPTIONS, "en-de", 1000, BOTH),
    "the same, an amateur": (ONE, CAPTIONS, "en-de", 1000, {"amateur": paths(FIXTURES, "amateur")}),
    "three members, captions": (THREE, CAPTIONS, "en-de", 1000, {}),
    "`member-b`, de-en captions": (paths(FIXTURES, "member-b"), CAPTIONS, "de-en", 1000, {}),
    "`lowres-fr`, captions": (paths(FIXTURES, "lowres-fr"), CAPTIONS, "en-de", 1000, {}),
    "`t5-small`, 200 captions": (T5, CAPTIONS, "en-de", 200, {}),
    "the same, source and language contrast ": (T5, CAPTIONS, "en-de", 200, BOTH),
    "Flan-T5-small, 200 captions": (FLAN, CAPTIONS, "en-de", 200, {}),
    "SmolLM2-135M, greedy, 300 fr-en captions": (SMOLLM, CAPTIONS, "fr-en", 300, GREEDY),
    "SmolLM2-360M, greedy, 300 fr-en captions": (SMOLLM.replace("135M", "360M"), CAPTIONS, "fr-en", 300, GREEDY),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bf16", action="store_true", help="measure that, in place of --fast")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the jobs whose names match")
    flags = parser.parse_args()
    logging.disable(logging.INFO)
    keep_freed_memory()
    print("| job | float32 | change | lines that stay the same |\n|---|---|---|---|")
    for name, (path, corpus, pair, lines, method) in JOBS.items():
        if not re.search(flags.only, name):
            continue
        sources, references = (read(FIXTURES, corpus, code, slice(lines)) for code in pair.split("-"))
        outputs = [
            Translator(path, *pair.split("-"), **method, **precision).translate(sources)
            for precision in ({"no_fast": True}, {"no_fast": flags.bf16, "bf16": flags.bf16})
        ]
        exact, other = (sacrebleu.corpus_chrf(output, [references]).score for output in outputs)
        same = sum(a == b for a, b in zip(*outputs, strict=True)) / lines
        print(f"| {name.strip()} | {exact:.2f} | {other - exact:+.2f} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    main()
