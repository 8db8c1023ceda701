"""Keeps fairseq from changing the process of a program that only uses our library."""

import importlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def import_fairseq() -> None:
    """Its speech tasks configure the root logger as they are imported, unless that has a handler."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        importlib.import_module("fairseq_ext.compat.remedies").apply()
    finally:
        root.removeHandler(handler)


@contextmanager
def own_hydra() -> Iterator[None]:
    """fairseq reads an old checkpoint's flags through Hydra, whose state is global, and draws its warnings."""
    from hydra.core.singleton import Singleton

    def take_state() -> dict[type, object]:
        kinds = [kind for kind in Singleton._instances if kind.__name__ in ("GlobalHydra", "VersionBase")]
        return {kind: Singleton._instances.pop(kind) for kind in kinds}

    hosts = take_state()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        take_state()
        Singleton._instances.update(hosts)  # type: ignore[arg-type]
