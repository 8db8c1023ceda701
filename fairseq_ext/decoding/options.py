"""The decoding options, and the checks that need no model."""

import logging
import math
from dataclasses import dataclass, fields, replace
from typing import Any, Optional

from fairseq_ext.backends.base import Weakening
from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range, flag, flag_name

logger = logging.getLogger(__name__)

DEFAULT_BETA = 0.05
AMATEUR_PLAUSIBILITY = 0.01
CONTRAST_FIELDS = (
    *("source_contrast", "language_contrast", "contrast_langs"),
    *("amateur", "amateur_weight", "amateur_beta", "plausibility"),
)


@dataclass
class MethodOptions:
    """What is added to fairseq's decoding. Each field is a flag of every task."""

    ensemble_mode: str = flag("prob", "average the members' probabilities (prob) or their logarithms (logprob)")
    ensemble_weights: Optional[str] = flag(None, "one weight for each member, such as 2,1,1; equal by default")
    source_contrast: float = flag(0.0, "weight of the contrast against other sources")
    contrast_sources: int = flag(1, "how many other sources share that weight")
    contrast_source_file: Optional[str] = flag(None, "text file to draw the other sources from, in place of stand-ins")
    language_contrast: float = flag(0.0, "weight of the contrast against each wrong target language")
    contrast_langs: str = flag("en,src", "the wrong target languages; src is the source language")
    amateur: Optional[str] = flag(None, "a checkpoint, decoder-only, attention-scale:SCALE or early-exit:LAYERS")
    amateur_weight: Optional[float] = flag(None, "a fixed weight for the amateur")
    amateur_beta: Optional[float] = flag(None, f"weigh the amateur by 1 - (max p)^BETA; {DEFAULT_BETA} by default")
    plausibility: Optional[float] = flag(
        None,
        f"rule out tokens below this share of the best one; {AMATEUR_PLAUSIBILITY} with an amateur, else 0",
    )
    contrast_when: str = flag("always", "always, or flagged: only where plain decoding looks wrong")
    detached_below: float = flag(-1.0, "flag a translation whose mean natural log-probability is below this")
    save_soft_targets: Optional[str] = flag(None, "a folder to store the output in, with its top-k distributions")
    soft_targets_k: int = flag(20, "how many words each stored distribution has, or a live teacher's")
    fit_max_len: bool = flag(False, "suit the length limit to the target's script, and give cut output more room")
    any_direction: bool = flag(False, "translate even in a direction that the model is not known to have learnt")
    int8: bool = flag(False, "multiply in 8 bits, on a CPU")
    cuda_graphs: bool = flag(False, "replay the search's steps as CUDA graphs, with the members stacked")
    cpu_workers: int = flag(0, "processes to decode in on a CPU; 0 takes one for each core if the models are small")

    @staticmethod
    def of(config: Any) -> "MethodOptions":
        """The checked options of a task's config."""
        options = MethodOptions(**{item.name: getattr(config, item.name) for item in fields(MethodOptions)})
        options.check()
        return options

    def check(self) -> None:
        if self.ensemble_mode not in ("prob", "logprob"):
            raise InputError(f"--ensemble-mode must be prob or logprob, not {self.ensemble_mode!r}")
        if self.contrast_when not in ("always", "flagged"):
            raise InputError(f"--contrast-when must be always or flagged, not {self.contrast_when!r}")
        if not self.detached_below <= 0:
            raise InputError(f"--detached-below must be 0 or less, not {self.detached_below}")
        for name in ("source_contrast", "language_contrast", "plausibility"):
            check_range(flag_name(name), getattr(self, name), most=1)
        for name in ("amateur_weight", "amateur_beta"):
            check_range(flag_name(name), getattr(self, name))
            if getattr(self, name) is not None and self.amateur is None:
                raise InputError(f"{flag_name(name)} needs --amateur")
        if self.amateur_weight is not None and self.amateur_beta is not None:
            raise InputError("give --amateur-weight (fixed) or --amateur-beta (dynamic), not both")
        for name in ("contrast_sources", "soft_targets_k"):
            if getattr(self, name) < 1:
                raise InputError(f"{flag_name(name)} must be at least 1, not {getattr(self, name)}")
        check_range("--cpu-workers", self.cpu_workers)
        self.weakening()
        self._warn_of_idle_flags()

    def has_contrast(self) -> bool:
        return bool(self.source_contrast or self.language_contrast or self.amateur)

    def without_contrast(self) -> "MethodOptions":
        return replace(self, **{name: getattr(MethodOptions, name) for name in CONTRAST_FIELDS})

    def changed(self) -> dict[str, Any]:
        """What is not at its default."""
        return {item.name: value for item in fields(self) if (value := getattr(self, item.name)) != item.default}

    def as_flags(self) -> list[str]:
        pairs = ([flag_name(name), *([] if value is True else [str(value)])] for name, value in self.changed().items())
        return [word for pair in pairs for word in pair]

    def member_weights(self, members: int) -> list[float]:
        if self.ensemble_weights is None:
            return [1 / members] * members
        weights = [_number("--ensemble-weights", text) for text in self.ensemble_weights.split(",")]
        if len(weights) != members:
            raise InputError(f"--ensemble-weights has {len(weights)} weights for {members} members")
        for weight in weights:
            check_range("each of --ensemble-weights", weight)
        if not any(weights):
            raise InputError("--ensemble-weights are all 0")
        return [weight / sum(weights) for weight in weights]

    def weakening(self) -> Weakening | None:
        """How the members are weakened, if they are their own amateur."""
        kind, _, amount = (self.amateur or "").partition(":")
        if self.amateur == "decoder-only":
            return Weakening(attention_scale=0.0)
        if kind == "attention-scale":
            scale = _number("--amateur attention-scale:SCALE", amount)
            check_range("the scale of --amateur attention-scale", scale, most=1)
            return Weakening(attention_scale=scale)
        if kind == "early-exit":
            if not amount.isdecimal() or int(amount) < 1:
                raise InputError(f"--amateur early-exit:LAYERS needs a whole number from 1, not {amount!r}")
            return Weakening(layers=int(amount))
        return None

    def amateur_checkpoint(self) -> str | None:
        return None if self.weakening() else self.amateur

    def _warn_of_idle_flags(self) -> None:
        needs = {
            "contrast_sources": "source_contrast",
            "contrast_source_file": "source_contrast",
            "contrast_langs": "language_contrast",
        }
        if self.contrast_when == "flagged" and not self.has_contrast():
            needs = {"contrast_langs": "language_contrast"}  # source contrast is one of its own remedies
        elif self.contrast_when == "always" and self.detached_below != MethodOptions.detached_below:
            logger.warning("--detached-below changes no translation without --contrast-when flagged")
        for name, weight in needs.items():
            if getattr(self, name) != getattr(MethodOptions, name) and not getattr(self, weight):
                logger.warning("%s has no effect while %s is 0", flag_name(name), flag_name(weight))


@dataclass(frozen=True)
class SearchOptions:
    """fairseq's own search options, under the names that its generator takes them by."""

    beam_size: int = 5
    max_len_a: float = 0
    max_len_b: int = 200
    min_len: int = 1
    normalize_scores: bool = True
    len_penalty: float = 1.0
    unk_penalty: float = 0.0
    temperature: float = 1.0
    match_source_len: bool = False
    no_repeat_ngram_size: int = 0
    no_early_stop: bool = False
    length_ratio: float = 0  # for --fit-max-len: how many tokens a translation may need for each of its source

    def __post_init__(self) -> None:
        if self.beam_size < 1:
            raise InputError(f"--beam must be at least 1, not {self.beam_size}")
        if not 0 < self.temperature < math.inf:
            raise InputError(f"--temperature must be above 0, not {self.temperature}")
        if self.min_len > self.max_len_b and not self.max_len_a and not self.match_source_len:
            raise InputError(f"--min-len {self.min_len} is above --max-len-b {self.max_len_b}")


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} needs a number, not {text!r}") from None
