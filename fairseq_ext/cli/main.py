"""Finds the subcommand, and turns what goes wrong in it into one message and an exit status."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fairseq_ext.errors import ExtError

# Each has a module here with `main(arguments)`. It is imported only when it runs, since most import torch.
COMMANDS = {
    "prepare": ("prepare", "turn raw text into a fairseq data folder"),
    "translate": ("translate", "translate raw text, line by line"),
    "score": ("score", "score translations, and find off-target and oscillating ones"),
    "tune": ("tune", "find the best decoding flags on a validation set"),
    "show": ("show", "look into a store of soft targets"),
    "import": ("import_model", "make a hub model usable by fairseq's commands"),
    "export": ("export_model", "write a trained hub model for transformers"),
}
INSTALL_FAIRSEQ = f"{sys.executable} -m pip install --no-deps fairseq==0.12.2"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="fairseq-ext",
        epilog="commands:\n" + "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="command")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see fairseq-ext COMMAND --help")
    chosen = parser.parse_args(arguments)
    _log_to_stderr()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that partial files are removed
    try:
        importlib.import_module(f"fairseq_ext.cli.{COMMANDS[chosen.command][0]}").main(chosen.flags)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        sys.exit(141)
    except (ExtError, OSError) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if error.name != "fairseq":
            raise
        _fail(f"fairseq is not installed. Install it with: {INSTALL_FAIRSEQ}")


def _log_to_stderr() -> None:
    """Before fairseq's modules send the log to standard output. Its own notes show only with LOGLEVEL."""
    level = os.environ.get("LOGLEVEL", "").upper()
    logging.basicConfig(format="%(levelname)s: %(message)s", level=level or "WARNING", stream=sys.stderr)
    logging.getLogger("fairseq_ext").setLevel(level or "INFO")


def _fail(message: str) -> NoReturn:
    print(f"fairseq-ext: error: {message}", file=sys.stderr)
    sys.exit(1)
