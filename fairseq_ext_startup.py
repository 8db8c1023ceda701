"""Start-up hook that lets fairseq 0.12.2 be imported on a current Python and torch.

`fairseq-train` and its workers import fairseq before they read `--user-dir`, so this cannot live in the
plugin. A .pth file calls `install` in every process; nothing else happens until fairseq is imported.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing typing would slow every process down
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def install() -> None:
    if not any(isinstance(finder, _FairseqFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _FairseqFinder())


class _FairseqFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "fairseq":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.origin is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _import_fairseq(execute, module)
        return spec


def _import_fairseq(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    import dataclasses
    import gc
    import runpy
    from contextlib import ExitStack
    from pathlib import Path

    import torch

    process_class = dataclasses._process_class  # type: ignore[attr-defined]

    def process_hashable(cls: type, *args: Any, **kwargs: Any) -> type:
        # Python 3.11 refuses unhashable defaults, and these packages use configs as defaults.
        cls = process_class(cls, *args, **kwargs)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in ("fairseq", "hydra"):
            cls.__hash__ = object.__hash__
        return cls

    with ExitStack() as undo:
        if gc.isenabled():  # collecting would take half of the import's time
            gc.disable()
            undo.callback(gc.enable)
        dataclasses._process_class = process_hashable  # type: ignore[attr-defined]
        undo.callback(setattr, dataclasses, "_process_class", process_class)
        if not hasattr(torch.jit, "script"):
            torch.jit.script = lambda function: function  # type: ignore[assignment]
            undo.callback(delattr, torch.jit, "script")
        execute(module)

    # Run by path: importing the plugin now would clash with a later --user-dir that names another copy.
    runpy.run_path(str(Path(__file__).with_name("fairseq_ext") / "compat" / "remedies.py"))["apply"]()
