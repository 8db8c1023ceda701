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
        if name not in _IMPORTERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.origin is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _IMPORTERS[name](execute, module)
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
        if not hasattr(dataclasses, "_MISSING_TYPE"):  # gone in Python 3.15
            dataclasses._MISSING_TYPE = type(dataclasses.MISSING)  # type: ignore[misc]
            undo.callback(delattr, dataclasses, "_MISSING_TYPE")
        if not hasattr(torch.jit, "script"):
            torch.jit.script = lambda function: function  # type: ignore[attr-defined]
            undo.callback(delattr, torch.jit, "script")
        execute(module)

    # Run by path: importing the plugin now would clash with a later --user-dir that names another copy.
    runpy.run_path(str(Path(__file__).with_name("fairseq_ext") / "compat" / "remedies.py"))["apply"]()


def _import_flag_builder(execute: Callable[[ModuleType], None], module: Any) -> None:
    """It knows `Optional[X]` by how that prints, which is `X | None` from Python 3.14. fairseq's import uses it."""
    import types

    execute(module)
    interpret = module.interpret_dc_type

    def interpret_dc_type(kind: Any) -> Any:
        is_optional = isinstance(kind, types.UnionType) and types.NoneType in kind.__args__
        return next(x for x in kind.__args__ if x is not types.NoneType) if is_optional else interpret(kind)

    module.interpret_dc_type = interpret_dc_type


_IMPORTERS = {"fairseq": _import_fairseq, "fairseq.dataclass.utils": _import_flag_builder}
