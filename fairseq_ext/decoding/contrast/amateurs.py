"""Contrast with a weak model, or with the members weakened (Waldendorf, Haddow and Birch 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Optional

from fairseq_ext.backends.base import Weakening
from fairseq_ext.decoding.contrast.base import Amateurs, Term
from fairseq_ext.decoding.model import Model
from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range, flag, flag_name, read_number

DEFAULT_BETA = 0.05
AMATEUR_PLAUSIBILITY = 0.01


@dataclass
class AmateurFlags:
    amateur: Optional[str] = flag(None, "a checkpoint, decoder-only, attention-scale:SCALE or early-exit:LAYERS")
    amateur_weight: Optional[float] = flag(None, "a fixed weight for the amateur")
    amateur_beta: Optional[float] = flag(None, f"weigh the amateur by 1 - (max p)^BETA; {DEFAULT_BETA} by default")

    def amateur_path(self) -> str | None:
        """The model to load, unless the members are their own amateur."""
        return None if _weakening(self.amateur) else self.amateur


class AmateurContrast(Term):
    flags, switches = AmateurFlags, ("amateur", "amateur_weight", "amateur_beta")

    def check(self, options: AmateurFlags) -> None:
        for name in ("amateur_weight", "amateur_beta"):
            check_range(flag_name(name), getattr(options, name))
            if getattr(options, name) is not None and options.amateur is None:
                raise InputError(f"{flag_name(name)} needs --amateur")
        if options.amateur_weight is not None and options.amateur_beta is not None:
            raise InputError("give --amateur-weight (fixed) or --amateur-beta (dynamic), not both")
        _weakening(options.amateur)

    def amateurs(self, options: AmateurFlags, members: Sequence[Model], loaded: Sequence[Model]) -> Amateurs | None:
        if not options.amateur:
            return None
        if weakening := _weakening(options.amateur):
            for member in members:
                member.backend.check_weakening(weakening)
            loaded = [replace(member, weakening=weakening) for member in members]
        beta = DEFAULT_BETA if options.amateur_beta is None else options.amateur_beta
        return Amateurs(loaded, options.amateur_weight, beta, AMATEUR_PLAUSIBILITY)


def _weakening(amateur: str | None) -> Weakening | None:
    kind, _, amount = (amateur or "").partition(":")
    if amateur == "decoder-only":
        return Weakening(attention_scale=0.0)
    if kind == "attention-scale":
        scale = read_number("--amateur attention-scale:SCALE", amount)
        check_range("the scale of --amateur attention-scale", scale, most=1)
        return Weakening(attention_scale=scale)
    if kind == "early-exit":
        if not amount.isdecimal() or int(amount) < 1:
            raise InputError(f"--amateur early-exit:LAYERS needs a whole number from 1, not {amount!r}")
        return Weakening(layers=int(amount))
    return None
