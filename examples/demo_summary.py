"""Prints one part of the demo's results, from the files that demo.sh leaves in the current folder.

text.en is the document, followed by the sample's sentences.
"""

import json
import re
import shutil
import sys
import textwrap
from itertools import zip_longest
from pathlib import Path

import sacrebleu

WIDTH = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 140)
MARGIN = 4  # for a line's number
COLUMN = (WIDTH - MARGIN - len(" | ")) // 2


def read(name: str) -> list[str]:
    return Path(name).read_text("utf-8").splitlines()


def styled(text: str, code: int) -> str:
    return f"\033[{code}m{text}\033[0m" if sys.stdout.isatty() else text


def heading(text: str) -> None:
    print(f"\n{styled(text, 1)}\n{'=' * WIDTH}")


def wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def columns(left: str, right: str) -> None:
    for one, other in zip_longest(wrap(left, COLUMN), wrap(right, COLUMN), fillvalue=""):
        print(f"{'':{MARGIN}}{one:{COLUMN}} | {other}".rstrip())


def mark(entry: dict) -> str:
    """What the report says about a line, if anything."""
    marks = ["REPAIRED"] if entry["repaired"] else []
    if entry["flags"]:
        marks.append(f"DOUBTFUL: {', '.join(entry['flags'])}")
    return "; ".join(marks)


def side_by_side(title: str, rows: list[tuple[str, str, str, dict]]) -> None:
    heading(title)
    columns("transformers, line by line", "fairseq-ext translate")
    for source, theirs, ours, entry in rows:
        print()
        for number, line in zip_longest([entry["line"]], wrap(source, WIDTH - MARGIN), fillvalue=""):
            print(styled(f"{number:<{MARGIN}}{line}", 36))
        columns(theirs, ours)
        if mark(entry):
            print(f"{'':{MARGIN + COLUMN}} | {styled(f'^ {mark(entry)}', 33)}")


def chrf(lines: list[str], references: list[str]) -> float:
    return sacrebleu.corpus_chrf(lines, [references]).score


def scores(title: str, files: dict[str, str]) -> None:
    document, sample = read("document.de"), read("sample.de")
    heading(title)
    print(f"{'chrF2 against the references':<38}{'document':>10}{'sentences':>11}")
    for name, file in files.items():
        lines = read(file)
        print(f"{name:<38}{chrf(lines[: len(document)], document):>10.1f}{chrf(lines[len(document) :], sample):>11.1f}")
    print("\nSo little text cannot rank close scores: see docs/figures.md.\n")


def comparison() -> None:
    report = [json.loads(line) for line in read("report.jsonl")]
    rows = list(zip(read("text.en"), read("lines.de"), read("small.de"), report, strict=True))
    end = len(read("document.en"))
    side_by_side("A document, by t5-small", [row for row in rows[:end] if row[0]])
    marked = [row for row in rows[end:] if mark(row[-1])]
    side_by_side(f"Single sentences: the {len(marked)} of {len(rows) - end} that the report marks", marked)
    print("\nREPAIRED: the first translation looked wrong, and was replaced or respelt. DOUBTFUL: check it.")
    print("A line without a mark can still be mistranslated.")
    files = {
        "transformers, line by line": "lines.de",
        "transformers, sentence by sentence": "sentences.de",
        "fairseq-ext translate": "small.de",
    }
    scores("The same model, called in three ways", files)


def combination() -> None:
    scores("Two models, alone and together", {"t5-small": "small.de", "t5-base": "base.de", "together": "together.de"})


def plugin() -> None:
    log, references = Path("generate.log").read_text("utf-8"), read("sample.de")
    found = dict(re.findall(r"^D-(\d+)\t\S+\t(.*)$", log, re.MULTILINE))
    lines = [found[str(number)] for number in range(len(references))]
    heading("The same flags in fairseq's own command")
    print(*re.findall(r"^[STD]-0\t.*$", log, re.MULTILINE), sep="\n")
    print(f"\nchrF2 on the {len(lines)} sentences: {chrf(lines, references):.1f}")


if __name__ == "__main__":
    {"comparison": comparison, "combination": combination, "plugin": plugin}[sys.argv[1]]()
