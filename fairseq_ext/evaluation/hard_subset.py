"""Writes the lines that the baseline got wrong as a test set of their own."""

from pathlib import Path

from fairseq_ext.evaluation.corpus import Corpus
from fairseq_ext.evaluation.results import Result


def write_hard_subset(folder: Path, corpus: Corpus, baseline: Result) -> None:
    flagged = baseline.flagged()
    texts = {"src": corpus.source, "ref": corpus.reference}
    texts |= {f"hyp{number}": system for number, system in enumerate(corpus.systems, 1)}
    files = {f"{name}.txt": [text.lines[number - 1] for number in flagged] for name, text in texts.items() if text}
    files["lines.tsv"] = [f"{number}\t{', '.join(reasons)}" for number, reasons in flagged.items()]
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
