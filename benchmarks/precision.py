"""chrF2 in float32, and what --bf16 and --int8 add to it."""

import logging

import sacrebleu
from hub_reference import SMOLLM, T5
from real_data import CAPTIONS, NEWS, paths, read

from benchmarks import FIXTURES
from fairseq_ext import Translator

ONE, THREE = paths(FIXTURES, "member-a"), paths(FIXTURES, "member-a", "member-b", "member-c")
BOTH = {"source_contrast": 0.7, "language_contrast": 0.1}
JOBS = {
    "`member-a`, captions": (ONE, CAPTIONS, "en-de", 1000, {}),
    "the same, source and language contrast": (ONE, CAPTIONS, "en-de", 1000, BOTH),
    "the same, an amateur": (ONE, CAPTIONS, "en-de", 1000, {"amateur": paths(FIXTURES, "amateur")}),
    "three members, captions": (THREE, CAPTIONS, "en-de", 1000, {}),
    "`t5-small`, 300 lines of news": (T5, NEWS, "en-de", 300, {}),
    "the same, source and language contrast ": (T5, NEWS, "en-de", 300, BOTH),
    "SmolLM2, greedy, 300 captions": (
        SMOLLM,
        CAPTIONS,
        "fr-en",
        300,
        {"beam": 1, "max_len_b": 50, "no_chat_template": True},
    ),
}


def main() -> None:
    logging.disable(logging.INFO)
    print("| job | float32 | `--bf16` | `--int8` |\n|---|---|---|---|")
    for name, (path, corpus, pair, lines, flags) in JOBS.items():
        sources, references = (read(FIXTURES, corpus, code, slice(lines)) for code in pair.split("-"))
        outputs = [
            Translator(path, *pair.split("-"), **flags, **precision).translate(sources)
            for precision in ({}, {"bf16": True}, {"int8": True})
        ]
        exact, *others = (sacrebleu.corpus_chrf(output, [references]).score for output in outputs)
        print(f"| {name.strip()} | {exact:.2f} | {' | '.join(f'{x - exact:+.2f}' for x in others)} |", flush=True)


if __name__ == "__main__":
    main()
