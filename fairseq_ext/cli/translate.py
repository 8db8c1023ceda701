"""`fairseq-ext translate`: lines in, lines out."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.flags import flag_name
from fairseq_ext.text.lines import decode_lines, read_lines
from fairseq_ext.text.outputs import atomic_text, refuse_overwriting
from fairseq_ext.text.prompts import PromptOptions

USAGE = "fairseq-ext translate --path MODEL[:MODEL...] [-s LANG -t LANG] [-i FILE] [-o FILE] [FLAGS]"
MODEL_FLAGS = {
    "--path": "the members: checkpoints, names on the hub, or folders",
    "-s, -t": "the source and the target language",
    "--data": "the folder with a fairseq checkpoint's dictionaries, if they are not beside it",
    "--sentencepiece-model": "its SentencePiece model, if that is not beside it",
    "--bpe-codes": "or its BPE codes, with --tokenizer moses",
}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        usage=USAGE,
        description=__doc__,
        epilog=_other_flags(),
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-i", "--input", default="-", help="a UTF-8 text file; standard input by default")
    parser.add_argument("-o", "--output", default="-", help="written only when whole; standard output by default")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    files, flags = parser.parse_known_args(arguments)
    values = [word.partition("=")[2] if word.startswith("--") else word for word in flags]
    named = [path for value in values for path in value.split(os.pathsep)]
    written = "/dev/stdout" if files.output == "-" else files.output  # `-i text >> text` would never end
    refuse_overwriting(written, ["/dev/stdin" if files.input == "-" else files.input, *named])
    total = _check(files.input)
    with ExitStack() as stack:
        if files.output == "-":
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # type: ignore[union-attr]
        output = sys.stdout if files.output == "-" else stack.enter_context(atomic_text(files.output))
        from fairseq_ext.translator import Translator  # slow, so after the checks

        translator = Translator.from_flags(flags)
        refuse_overwriting(written, _found_files(translator.task))
        typed = files.input == "-" and sys.stdin.isatty()
        if typed:
            translator.buffer_size = 1
        progress = stack.enter_context(tqdm(total=total, unit=" lines", disable=files.quiet or typed))
        read = 0
        # A line may be several sentences or none, so within a buffer this is an estimate.
        translator.workers.on_progress = lambda sentences: progress.update(min(sentences, read - progress.n))
        for buffer in translator.buffers(_lines(files.input)):
            read += len(buffer)
            output.writelines(f"{line}\n" for line in translator.translate_buffer(buffer))
            output.flush()
            progress.update(read - progress.n)
        progress.close()
        translator.finish()


def _found_files(task: Any) -> list[str | Path | None]:
    """What a model reads without a flag that names it."""
    subwords = [getattr(task.command.bpe, name, None) for name in ("sentencepiece_model", "bpe_codes")]
    return [*task.command.paths, *Path(task.cfg.data).glob("*dict*.txt"), *subwords]


def _lines(path: str) -> Iterator[str]:
    return decode_lines(sys.stdin.buffer, "standard input") if path == "-" else read_lines(path)


def _check(path: str) -> int | None:
    """Reads a file through, so that a bad line is found before any work. Returns how many lines it has."""
    once_only = path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))
    return None if once_only else sum(1 for _ in read_lines(path))


def _other_flags() -> str:
    ours = {
        flag_name(item.name): item.metadata["help"] for kind in (MethodOptions, PromptOptions) for item in fields(kind)
    }
    lines = [f"  {name:<24}{meaning}" for name, meaning in {**MODEL_FLAGS, **ours}.items()]
    return "\n".join(
        ["models and methods:", *lines, "", "fairseq's own flags, such as --beam and --batch-size, work too."]
    )
