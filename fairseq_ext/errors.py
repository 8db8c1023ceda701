"""Errors whose message says all that a user needs."""

import sys
from types import TracebackType


class ExtError(Exception):
    """Commands print this as one message, without a traceback."""


class InputError(ExtError, ValueError):
    """A flag, file or checkpoint cannot be used."""


class ModelError(ExtError, RuntimeError):
    """A model gave unusable output."""


class JobError(ExtError, RuntimeError):
    """One of a run's jobs failed."""


def print_without_traceback() -> None:
    """Make an uncaught `ExtError` end the process with its message alone. Others print as before."""
    previous = sys.excepthook
    if previous.__module__ == __name__:
        return

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, ExtError):
            print(f"fairseq-ext: error: {error}", file=sys.stderr)
        else:
            previous(kind, error, traceback)

    sys.excepthook = report
