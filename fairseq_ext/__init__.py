"""Fast ensemble and contrastive decoding for fairseq. Load it with `--user-dir fairseq_ext`."""

from typing import TYPE_CHECKING, Any

from fairseq_ext.errors import InputError, ModelError
from fairseq_ext.gc_threshold import collecting_seldom

if TYPE_CHECKING:
    from fairseq_ext.translator import Translator

__all__ = ["InputError", "ModelError", "Translator"]


def __getattr__(name: str) -> Any:
    if name != "Translator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collecting_seldom():
        from fairseq_ext.translator import Translator  # on first use, since it imports torch

    return Translator
