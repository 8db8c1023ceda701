"""What `--contrast-when flagged` and mixed vocabularies gain, by the references.

The rules were tuned on the first 500 lines of NTREX, WMT24's odd paragraphs and Multi30k's validation set. This scores
other lines. Times are of one core's work.
"""

import argparse
import logging
import time
from collections.abc import Iterator

import numpy as np
import sacrebleu
from real_data import CAPTIONS, NEWS, paths, read

from benchmarks import FIXTURES
from benchmarks.subjects import exact_translator
from fairseq_ext import Translator
from fairseq_ext.backends.process import keep_freed_memory

T5, T5_BASE = "google-t5/t5-small", "google-t5/t5-base"
MEMBERS = paths(FIXTURES, "member-a", "member-b", "member-c").split(":")
PARAGRAPHS = "wmt24/paragraphs"
REPAIRS = {
    "t5-small, news": (T5, NEWS, "en-de", slice(500, None)),
    "t5-small, WMT24": (T5, PARAGRAPHS, "en-de", slice(0, None, 2)),
    "t5-small, news into French": (T5, NEWS, "en-fr", slice(500, 750)),
    "member-a, news": (MEMBERS[0], NEWS, "en-de", slice(500, 750)),
    "member-a, zero-shot captions": (MEMBERS[0], CAPTIONS, "de-fr", slice(200)),
    "member-a, captions": (MEMBERS[0], CAPTIONS, "en-de", slice(None)),
    "t5-small, captions": (T5, CAPTIONS, "en-de", slice(300)),
}
MIXTURES = {
    "captions": ([*MEMBERS, T5, T5_BASE], CAPTIONS, slice(400)),
    "news": ([*MEMBERS, T5], NEWS, slice(500, 650)),  # the members cannot translate it
}

Rows = Iterator[tuple[str, ...]]


class Run:
    def __init__(self, translator: Translator, sources: list[str], references: list[str]) -> None:
        start = time.process_time()
        self.lines = list(translator.report(sources))
        self.seconds, texts = time.process_time() - start, [line.text for line in self.lines]
        self.chrf, self.bleu = (x(texts, [references]).score for x in (sacrebleu.corpus_chrf, sacrebleu.corpus_bleu))
        self.each = np.array([sacrebleu.sentence_chrf(a, [b]).score for a, b in zip(texts, references, strict=True)])


def repairs(only: str) -> Rows:
    yield "work", "chrF2", "gain", "BLEU gain", "better", "worse", "under chrF2 10", "flagged", "time"
    for name, (path, corpus, pair, lines) in REPAIRS.items():
        if only in name:
            texts = [read(FIXTURES, corpus, code, lines) for code in pair.split("-")]
            translator = exact_translator(path, *pair.split("-"), cpu_workers=1)
            translator.translate(read(FIXTURES, "multi30k/train", pair[:2], slice(64)))  # to warm up
            runs = plain, repaired = [
                Run(translator.with_method(contrast_when=x), *texts) for x in ("always", "flagged")
            ]
            yield (
                f"{name} ({len(texts[0]):,} lines)",
                f"{plain.chrf:.2f}",
                *(f"{gain:+.2f}" for gain in (repaired.chrf - plain.chrf, repaired.bleu - plain.bleu)),
                *(str(lines.sum()) for lines in (repaired.each > plain.each, repaired.each < plain.each)),
                " → ".join(str((run.each < 10).sum()) for run in runs),
                " → ".join(str(sum(bool(line.flags) for line in run.lines)) for run in runs),
                f"{repaired.seconds / plain.seconds:.2f}×",
            )


def mixtures(only: str) -> Rows:
    yield "text", "`--ensemble-weights`", "chrF2", "BLEU", "seconds"
    for name, (models, corpus, lines) in MIXTURES.items():
        if only in name:
            texts = [read(FIXTURES, corpus, code, lines) for code in ("en", "de")]
            translator, places = exact_translator(models, "en", "de", cpu_workers=1), range(len(models))
            subsets = [*([place] for place in places if place > 2 or name == "captions"), *translator.groups(), places]
            methods = [
                {"ensemble_weights": [int(x in own) for x in places]} for own in dict.fromkeys(map(tuple, subsets))
            ]
            if name == "news":
                methods.append(translator.learn_weights(*(read(FIXTURES, NEWS, x, slice(60)) for x in ("en", "de"))))
            for method in methods:
                run = Run(other := translator.with_method(**method), *texts)
                yield name, other.method.ensemble_weights, f"{run.chrf:.2f}", f"{run.bleu:.2f}", f"{run.seconds:.0f}"


def main() -> None:
    tables = {"repairs": repairs, "mixtures": mixtures}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--only", default="", help="the rows whose names have this")
    flags = parser.parse_args()
    logging.disable(logging.WARNING)
    keep_freed_memory()  # as the command does
    for row in tables[flags.table](flags.only):
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
