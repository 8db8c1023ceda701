"""Finds the subcommand, and turns what goes wrong in it into one message and an exit status."""

import argparse
import atexit
import gc
import importlib
import importlib.util
import logging
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fairseq_ext.errors import ExtError, as_users_name_it
from fairseq_ext.gc_threshold import collect_seldom
from fairseq_ext.libraries import VERSIONS, requirement

# Each has a module here with `main(arguments)`. It is imported only when it runs, since most import torch.
COMMANDS = {
    "prepare": ("prepare", "turn raw text into a fairseq data folder"),
    "translate": ("translate", "translate raw text, line by line"),
    "score": ("score", "score translations, and find the doubtful ones"),
    "combine": ("combine", "choose the best of several systems' translations, line by line"),
    "tune": ("tune", "find the best decoding flags on a validation set"),
    "show": ("show", "look into a store of soft targets"),
    "filter": ("filter_store", "copy a store without its faulty translations"),
    "self-train": ("self_train", "let an ensemble teach its members, and deliver the best one"),
    "cycle": ("cycle", "let a model teach itself and a smaller student, in cycles"),
    "distill": ("distill", "turn any teacher into a small, fast student"),
    "import": ("import_model", "make a hub model usable by fairseq's commands"),
    "export": ("export_model", "write a model for transformers or CTranslate2"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="fairseq-ext",
        epilog="commands:\n" + "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="command")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see fairseq-ext COMMAND --help")
    chosen = parser.parse_args(arguments)
    collect_seldom()
    _log_to_stderr()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that partial files are removed
    atexit.register(gc.freeze)  # or Python goes through all of torch's objects once more
    try:
        run_command(chosen.command, chosen.flags)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        _drop_unwritten_output()
        sys.exit(141)
    except (ExtError, OSError) as error:
        _drop_unwritten_output()
        _fail(as_users_name_it(str(error)))
    except ModuleNotFoundError as error:
        if error.name in VERSIONS:
            _fail(f"{error.name} is not installed. Install it with: {_installer()} '{requirement(error.name)}'")
        if error.name != "fairseq":
            raise
        _fail(f"fairseq is not installed. Install it with: {_installer()} --no-deps fairseq==0.12.2")


def _installer() -> str:
    """An environment that uv made has no pip."""
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install --python {python}"


def _drop_unwritten_output() -> None:
    """Python flushes again as it exits, and a second failure would change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_command(name: str, flags: Sequence[str]) -> None:
    importlib.import_module(f"fairseq_ext.cli.{COMMANDS[name][0]}").main(flags)


def _log_to_stderr() -> None:
    """Before fairseq's modules send the log to standard output. Its own notes show only with LOGLEVEL."""
    level = os.environ.get("LOGLEVEL", "").upper()
    logging.basicConfig(format="%(levelname)s: %(message)s", level=level or "WARNING", stream=sys.stderr)
    logging.getLogger("fairseq_ext").setLevel(level or "INFO")


def _fail(message: str) -> NoReturn:
    print(f"fairseq-ext: error: {message}", file=sys.stderr)
    sys.exit(1)
