"""Errors whose message says all that a user needs."""

import sys
from types import TracebackType

# Our temporary files, and what each stands for.
TEMPORARY_NAMES: dict[str, str] = {}


def as_users_name_it(text: str) -> str:
    for temporary in sorted(TEMPORARY_NAMES, key=len, reverse=True):
        text = text.replace(temporary, TEMPORARY_NAMES[temporary])
    return text


class ExtError(Exception):
    """Commands print this as one message, without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(as_users_name_it(message))


class InputError(ExtError, ValueError):
    """A flag, file or checkpoint cannot be used."""


class VocabularyError(InputError):
    """Models, or a model and a dictionary, do not have one vocabulary."""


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
