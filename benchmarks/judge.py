"""Measures the judge on labelled translations, on clean references, and on references with a fault put in.

python -m benchmarks.judge [--similarity-model NAME]

The risk's weights were fitted on the odd rows of the labelled file, counted from 1, so the even ones are held out.
The rules for names and numbers have seen both halves of the references.
"""

import argparse
import csv
import gzip
import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from unittest import mock

import numpy as np
import regex
from real_data import CAPTIONS, NEWS, read

from benchmarks import FIXTURES
from fairseq_ext.judging import oscillation
from fairseq_ext.judging.judge import Judge
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.similarity import Encoder, load_encoder

HALVES = {"odd": slice(0, None, 2), "even": slice(1, None, 2)}
LABELS = ("repetitions", "strong-unsupport", "full-unsupport")
CORPORA = {
    NEWS: ("de", "fr", "cs", "ro", "hi", "bn", "ml", "ur"),
    "multi30k/val": ("de", "fr", "cs"),
    CAPTIONS: ("de", "fr", "cs"),
    "wmt24/paragraphs": ("de",),
}
OSCILLATION_GRID = {
    "REPEATED_SHARE": (0.25, 0.3, 0.35, 0.4),
    "ECHO_SHARE": (0.1, 0.15, 0.2, 0.25),
    "TWIN_SHARE": (0, 0.05, 0.075, 0.1, 0.15, 1),
}
SPLITS = 200
NAME = regex.compile(r"(?<=\w )\p{Lu}\p{Ll}{2,}\b")
NUMBER = regex.compile(r"\b[1-9]\d+\b")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--similarity-model", metavar="NAME")
    name = parser.parse_args().similarity_model
    encoder = load_encoder(name) if name else None
    with gzip.open(FIXTURES / "data" / "hallucinations.de-en.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    report_risk(rows, encoder)
    report_false_alarms(encoder)
    if not encoder:  # it has no part in these
        report_oscillation(rows)
        report_faults_put_in()
        report_off_target()


def report_risk(rows: Sequence[dict[str, str]], encoder: Encoder | None) -> None:
    judge, start = Judge("de", "en", encoder).load(), time.process_time()
    verdicts = judge.assess([row["src"] for row in rows], [row["mt"] for row in rows])
    print(f"{len(rows) / (time.process_time() - start):,.0f} labelled lines a second")
    risks, flagged = np.array([each.risk for each in verdicts]), np.array([bool(each.flags) for each in verdicts])
    labels = np.array([[row[label] == "1" for label in LABELS] for row in rows])
    for title, half in {**HALVES, "all": slice(None)}.items():
        own, bad = risks[half], labels[half].any(1)
        kinds = ", ".join(f"{x} {auc(own[labels[half][:, at]], own[~bad]):.3f}" for at, x in enumerate(LABELS))
        print(f"{title}: AUC {auc(own[bad], own[~bad]):.3f} ({kinds}); ", end="")
        print(f"flags {flagged[half][bad].sum()} of {bad.sum()} hallucinations, {flagged[half][~bad].sum()} others")


def auc(bad: np.ndarray, good: np.ndarray) -> float:
    return float((bad[:, None] > good).mean() + (bad[:, None] == good).mean() / 2)


def report_false_alarms(encoder: Encoder | None) -> None:
    """With an encoder, which is slow, only on the even lines from English."""
    lines = HALVES["even"] if encoder else slice(None)
    totals: dict[str, list[bool]] = {}
    for corpus, (source, target) in directions():
        if encoder and source != "en":
            continue
        texts = [read(FIXTURES, corpus, code, lines) for code in (source, target)]
        judge, start = Judge(source, target, encoder).load(), time.process_time()
        verdicts = judge.assess(*texts)
        took = (time.process_time() - start) / len(verdicts)
        halves = {"even": verdicts} if encoder else {title: verdicts[half] for title, half in HALVES.items()}
        cells = []
        for title, own in halves.items():
            flagged = [bool(each.flags) for each in own]
            for group in (corpus.split("/")[0], "all"):
                totals.setdefault(f"{group}, {title}", []).extend(flagged)
            cells.append(f"{title} {sum(flagged)} of {len(own)} {dict(Counter(x for each in own for x in each.flags))}")
        print(f"{corpus} {source}-{target}: {'; '.join(cells)}; {took * 1e3:.2f} ms a line", flush=True)
    for title, flagged in sorted(totals.items()):
        print(f"false alarms, {title}: {sum(flagged)} of {len(flagged):,} ({np.mean(flagged):.2%})")


def directions() -> Iterator[tuple[str, tuple[str, str]]]:
    for corpus, languages in CORPORA.items():
        for language in languages:
            yield corpus, ("en", language)
            yield corpus, (language, "en")


def report_oscillation(rows: Sequence[dict[str, str]]) -> None:
    """The thresholds were chosen on all rows, so they are also chosen on random halves and tried on the rest."""
    labelled = np.array([row["repetitions"] == "1" for row in rows])

    def found(rule=oscillation.oscillating) -> np.ndarray:
        return np.array([rule(row["src"], row["mt"]) for row in rows])

    for rule in (oscillation.tng, oscillation.oscillating):
        flagged = found(rule)
        print(f"{rule.__name__}: {(flagged & labelled).sum()} of {labelled.sum()} found, {flagged.sum()} flagged")
    settings = []
    for values in itertools.product(*OSCILLATION_GRID.values()):
        with mock.patch.multiple(oscillation, **dict(zip(OSCILLATION_GRID, values, strict=True))):
            settings.append(found())
    table, counts = np.array(settings), np.zeros(3)
    for tuned in np.random.default_rng(0).random((SPLITS, len(rows))) < 0.5:
        f1 = (table & labelled & tuned).sum(1) / ((table & tuned).sum(1) + (labelled & tuned).sum())
        flagged = table[f1.argmax()] & ~tuned
        counts += (flagged & labelled).sum(), (labelled & ~tuned).sum(), flagged.sum()
    print(f"cross-validated: recall {counts[0] / counts[1]:.0%}, precision {counts[0] / counts[2]:.0%}")


def report_faults_put_in() -> None:
    for language in ("de", "fr", "cs", "ro"):
        sources, references = (read(FIXTURES, NEWS, code, HALVES["even"]) for code in ("en", language))
        judge, cells = Judge("en", language), []
        for fault, pairs in with_faults(sources, references).items():
            verdicts = judge.assess(*zip(*pairs, strict=True))
            cells.append(f"{fault} {np.mean([bool(each.flags) for each in verdicts]):.0%} of {len(pairs)}")
        print(f"faults found in en-{language}: {', '.join(cells)}")


def with_faults(sources: Sequence[str], references: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    def shared(pattern: regex.Pattern[str], source: str, reference: str) -> list[str]:
        return sorted(set(pattern.findall(source)) & set(pattern.findall(reference)))

    draw, pairs = random.Random(0), list(zip(sources, references, strict=True))
    names = sorted({name for pair in pairs for name in shared(NAME, *pair)})
    faulty: dict[str, list[tuple[str, str]]] = {"number": [], "name": [], "half lost": [], "doubled": []}
    for source, reference in pairs:
        if numbers := shared(NUMBER, source, reference):
            number = draw.choice(numbers)
            faulty["number"].append((source, reference.replace(number, str(int(number) + draw.randint(1, 9)))))
        if own := shared(NAME, source, reference):
            other = draw.choice([name for name in names if name not in source])
            faulty["name"].append((source, reference.replace(draw.choice(own), other)))
        faulty["half lost"].append((source, reference[: len(reference) // 2]))
        faulty["doubled"].append((source, f"{reference} {' '.join(draw.sample(references, 9))[: len(reference)]}"))
    return faulty


def report_off_target() -> None:
    """Each reference as output where another language was wanted, and its first three words in its own."""
    lines = found = short_alarms = 0
    for corpus, languages in CORPORA.items():
        for language in ("en", *languages):
            references = read(FIXTURES, corpus, language)
            wrong = OffTargetDetector(language, "cs" if language == "fr" else "fr")
            right = OffTargetDetector("de" if language == "en" else "en", language)
            lines += len(references)
            found += sum(wrong.classify(line) == ("english" if language == "en" else "source") for line in references)
            short_alarms += sum(bool(right.classify(" ".join(line.split()[:3]))) for line in references)
    print(f"off-target: {found:,} of {lines:,} found; cut to three words, {short_alarms} flagged in their own language")


if __name__ == "__main__":
    main()
