"""Our Python interface and transformers' `generate`, in turn, on the same text. Loading is not timed."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu
from hub_reference import SMOLLM, T5, ChatReference, T5Reference
from real_data import CAPTIONS, NEWS, read

from benchmarks import FIXTURES
from fairseq_ext import Translator

Translate = Callable[[list[str]], list[str]]


def compare(job: str, ours: Translate, theirs: Translate, lines: list[str], references: list[str]) -> None:
    cells, rates = [], []
    for translate in (theirs, ours):
        start = time.perf_counter()
        output = translate(lines)
        rates.append(len(lines) / (time.perf_counter() - start))
        cells.append(f"{rates[-1]:.2f} ({sacrebleu.corpus_chrf(output, [references]).score:.2f})")
    print(f"| {job} | {' | '.join(cells)} | {rates[1] / rates[0]:.1f}× |", flush=True)


def main() -> None:
    logging.disable(logging.INFO)
    print("| job | transformers: sentences/s (chrF2) | ours | ratio |\n|---|---|---|---|")
    english, german = (read(FIXTURES, NEWS, language, slice(96)) for language in ("en", "de"))
    t5 = T5Reference()
    ours = Translator(T5, "en", "de", batch_size=16)
    compare("`t5-small`, beam 5", ours.translate, lambda lines: t5.translate(lines, beam=5), english, german)

    ours = Translator(T5, "en", "de", batch_size=16, source_contrast=0.7, language_contrast=0.1)
    compare(
        "the same with source and language contrast, every second line",
        ours.translate,
        lambda lines: [t5.translate_with_contrast(x, lines[n - 1], 0.7, 0.1, beam=5) for n, x in enumerate(lines)],
        english[::2],
        german[::2],
    )

    french, english = (read(FIXTURES, CAPTIONS, language, slice(96)) for language in ("fr", "en"))
    examples = list(zip(*(read(FIXTURES, "multi30k/train", code, slice(4)) for code in ("fr", "en")), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").write_text("".join(f"{a}\t{b}\n" for a, b in examples))
        ours = Translator(SMOLLM, "fr", "en", beam=1, max_len_b=50, prompt_examples=Path(folder, "examples"))
    chat = ChatReference(examples)
    compare("SmolLM2, greedy, four examples", ours.translate, lambda x: chat.translate(x, 50), french, english)


if __name__ == "__main__":
    main()
