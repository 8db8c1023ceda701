"""`fairseq-ext translate`: lines in, lines out."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import fields
from typing import IO, TYPE_CHECKING

from tqdm import tqdm

from fairseq_ext.cli.reporting import checked_outputs, report_entry
from fairseq_ext.flags import flag_name
from fairseq_ext.judging.language_id import load_identifier
from fairseq_ext.text.lines import columns_in, decode_lines, read_raw_lines
from fairseq_ext.text.outputs import atomic_text, refuse_overwriting

if TYPE_CHECKING:
    from fairseq_ext.translation.report import Translation

logger = logging.getLogger(__name__)

USAGE = "fairseq-ext translate --path MODEL[:MODEL...] [-s LANG -t LANG] [-i FILE] [-o FILE] [FLAGS]"
MODEL_FLAGS = {"--path": "the members: checkpoints, names on the hub, or folders", "-s, -t": "the languages"}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        usage=USAGE,
        description=__doc__,
        epilog=_other_flags() if {"-h", "--help"} & {*arguments} else None,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-i", "--input", default="-", help="a UTF-8 text file; standard input by default")
    parser.add_argument("-o", "--output", default="-", help="written only when whole; standard output by default")
    parser.add_argument("--report", metavar="FILE", help="write each line's flags and risk there, as JSON Lines")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    files, flags = parser.parse_known_args(arguments)
    values = [word.partition("=")[2] if word.startswith("--") else word for word in flags]
    named = [path for value in values for path in value.split(os.pathsep)]
    written = checked_outputs(files.output, files.report, ["/dev/stdin" if files.input == "-" else files.input, *named])
    total = _check(files.input)
    with ExitStack() as stack:
        if files.output == "-":
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # type: ignore[union-attr]
        output = sys.stdout if files.output == "-" else stack.enter_context(atomic_text(files.output))
        report = stack.enter_context(atomic_text(files.report)) if files.report else None
        load_identifier()  # on another core, while torch is imported
        from fairseq_ext.backends.process import keep_freed_memory  # slow, so after the checks
        from fairseq_ext.translator import Translator

        progress = _Progress()
        translator = stack.enter_context(closing(Translator.from_flags(flags, progress.add_sentences, every_gpu=True)))
        keep_freed_memory()
        for path in written:
            refuse_overwriting(path, translator.files())
        typed = files.input == "-" and sys.stdin.isatty()
        if typed:
            translator.buffer_size = 1
        with tqdm(total=total, unit=" lines", disable=files.quiet or typed) as progress.bar:
            _write(translator.report_buffers(progress.counted(_lines(files.input))), output, report, progress.bar)
        translator.finish()


class _Progress:
    """A line may be several sentences or none, so within a buffer this is an estimate."""

    bar: tqdm
    lines_read = 0

    def counted(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self.lines_read += 1
            yield line

    def add_sentences(self, sentences: int) -> None:
        self.bar.update(min(sentences, self.lines_read - self.bar.n))


def _write(buffers: "Iterable[list[Translation]]", output: IO[str], report: IO[str] | None, bar: tqdm) -> None:
    written = 0
    for buffer in buffers:
        for number, line in enumerate(buffer, written + 1):
            output.write(f"{line.text}\n")
            if report:
                print(json.dumps(report_entry(number, line.risk, line.flags, repaired=line.repaired)), file=report)
        output.flush()
        written += len(buffer)
        bar.update(max(written - bar.n, 0))


def _lines(path: str) -> Iterator[str]:
    return decode_lines(sys.stdin.buffer, "standard input") if path == "-" else read_raw_lines(path)


def _check(path: str) -> int | None:
    """Reads a file through, so that a bad line is found before any work. Returns how many lines it has."""
    once_only = path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))
    if once_only:
        return None
    if (columns := columns_in(read_raw_lines(path))) > 1:
        logger.warning("%s is a table of %d columns, separated by tabs, and each of them is translated", path, columns)
    return sum(1 for _ in read_raw_lines(path))


def _other_flags() -> str:
    from fairseq_ext.translation.options import KINDS  # which imports torch

    ours = {flag_name(item.name): item.metadata["help"] for kind in KINDS for item in fields(kind)}
    lines = [f"  {name:<26}{meaning}" for name, meaning in {**MODEL_FLAGS, **ours}.items()]
    return "\n".join(["models and methods:", *lines, "", "fairseq's other flags for its checkpoints work too."])
