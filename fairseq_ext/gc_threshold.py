"""Keeps Python's collector from going through the million objects that torch and fairseq import, time after time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 50_000  # between two collections


def collect_seldom() -> None:
    """For a command, whose process is ours."""
    gc.set_threshold(YOUNG_OBJECTS)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For loading, in someone else's process."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
