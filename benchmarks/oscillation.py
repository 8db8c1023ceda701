"""Measures the detectors on labelled translations and on clean references.

python -m benchmarks.oscillation ../shared
"""

import argparse
import csv
import gzip
import time
from pathlib import Path

from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.judging.oscillation import oscillating, tng

CAPTION_LANGUAGES = ("en", "de", "fr", "cs")
CORPORA = {
    "ntrex/ntrex": (*CAPTION_LANGUAGES, "ro", "hi", "bn", "ml", "ur"),
    "multi30k/val": CAPTION_LANGUAGES,
    "multi30k/test_2016_flickr": CAPTION_LANGUAGES,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixtures", type=Path, help="the folder that holds data/")
    data = parser.parse_args().fixtures / "data"
    report_labelled(data)
    start = time.process_time()
    assert OffTargetDetector("en", "de").knows_target
    print(f"loading the identifier: {time.process_time() - start:.2f} s")
    for corpus, languages in CORPORA.items():
        report_clean(data, corpus, languages)


def report_labelled(data: Path) -> None:
    with gzip.open(data / "hallucinations.de-en.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for name, part in {"odd rows": rows[::2], "even rows": rows[1::2], "all": rows}.items():
        labelled = sum(row["repetitions"] == "1" for row in part)
        for detector in (tng, oscillating):
            flagged = [row["repetitions"] == "1" for row in part if detector(row["src"], row["mt"])]
            print(
                f"{name}, {detector.__name__}: found {sum(flagged)} of {labelled} ({sum(flagged) / labelled:.0%}), "
                f"flagged {len(flagged)} (precision {sum(flagged) / len(flagged):.0%})"
            )


def report_clean(data: Path, corpus: str, languages: tuple[str, ...]) -> None:
    """Each reference as a translation into its own language, and as output where another was wanted."""
    for language in languages:
        source_lang, wanted = "de" if language == "en" else "en", "cs" if language == "fr" else "fr"
        sources, references = (read(data / f"{corpus}.{code}.gz") for code in (source_lang, language))
        right, wrong = OffTargetDetector(source_lang, language), OffTargetDetector(language, wanted)
        start = time.process_time()
        loops = sum(map(oscillating, sources, references))
        middle = time.process_time()
        alarms = sum(right.classify(line) is not None for line in references)
        end = time.process_time()
        short_alarms = sum(right.classify(" ".join(line.split()[:3])) is not None for line in references)
        found = sum(wrong.classify(line) == ("english" if language == "en" else "source") for line in references)
        print(
            f"{corpus}.{language}, {len(references)} lines: tng {sum(map(tng, sources, references))}, "
            f"oscillating {loops} ({(middle - start) / len(references) * 1e6:.0f} µs a line), "
            f"off-target {alarms} ({(end - middle) / len(references) * 1e6:.0f} µs), "
            f"cut to three words {short_alarms}; found where {wanted} was wanted {found}"
        )


def read(path: Path) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [line.strip() for line in file]


if __name__ == "__main__":
    main()
