"""The decoding options, and the checks that need no model."""

import logging
import math
from dataclasses import dataclass, fields, replace
from typing import Optional, TypeVar

from typing_extensions import Self

from fairseq_ext.decoding.contrast import TERMS, ContrastFlags
from fairseq_ext.decoding.contrast.amateurs import AMATEUR_PLAUSIBILITY
from fairseq_ext.errors import InputError
from fairseq_ext.flags import changed, check_range, flag, flag_name, read_number

logger = logging.getLogger(__name__)

Totals = TypeVar("Totals")
# A search flag that does nothing without another one.
COMPANIONS = {"lm_path": "lm_weight", "lm_weight": "lm_path", "diverse_beam_strength": "diverse_beam_groups"}


@dataclass
class EnsembleFlags:
    ensemble_mode: str = flag("prob", "average the members' probabilities (prob) or their logarithms (logprob)")
    ensemble_weights: Optional[str] = flag(None, "one weight for each member, such as 2,1,1; equal by default")

    def member_weights(self, members: int) -> list[float]:
        if self.ensemble_weights is None:
            return [1 / members] * members
        weights = [read_number("--ensemble-weights", text) for text in self.ensemble_weights.split(",")]
        if len(weights) != members:
            raise InputError(f"--ensemble-weights has {len(weights)} weights for {members} members")
        for weight in weights:
            check_range("each of --ensemble-weights", weight)
        if not any(weights):
            raise InputError("--ensemble-weights are all 0")
        return [weight / sum(weights) for weight in weights]


@dataclass
class MethodOptions(ContrastFlags, EnsembleFlags):
    """What is added to fairseq's decoding. Each field is a flag of every task."""

    plausibility: Optional[float] = flag(
        None,
        f"rule out tokens below this share of the best one; {AMATEUR_PLAUSIBILITY} with an amateur, else 0",
    )
    contrast_when: str = flag("always", "always, or flagged: decode plainly, and repair what looks wrong")
    detached_below: Optional[float] = flag(
        None, "call a translation detached if its mean log-probability is below this, not by its source's support"
    )
    save_soft_targets: Optional[str] = flag(None, "a folder to store the output in, with its top-k distributions")
    soft_targets_k: int = flag(20, "how many tokens each stored distribution has, or a live teacher's")
    fit_max_len: bool = flag(False, "suit the length limit to the target's script, and give cut output more room")
    any_direction: bool = flag(False, "translate even in a direction that the model is not known to have learnt")
    fast: bool = flag(False, "on a CPU, multiply in 8 bits and drop hopeless hypotheses; the default of translate")
    no_fast: bool = flag(False, "compute exactly; the default of fairseq's commands")
    int8: bool = flag(False, "multiply in 8 bits, on a CPU")
    cuda_graphs: bool = flag(False, "replay steps as CUDA graphs even for a large model, or else refuse")
    no_cuda_graphs: bool = flag(False, "launch each kernel by itself on a GPU")
    cpu_workers: int = flag(0, "processes to decode in on a CPU; 0 takes one for each core if the models are small")

    def check(self) -> None:
        if self.ensemble_mode not in ("prob", "logprob"):
            raise InputError(f"--ensemble-mode must be prob or logprob, not {self.ensemble_mode!r}")
        if self.contrast_when not in ("always", "flagged"):
            raise InputError(f"--contrast-when must be always or flagged, not {self.contrast_when!r}")
        if self.detached_below is not None and not self.detached_below <= 0:
            raise InputError(f"--detached-below must be 0 or less, not {self.detached_below}")
        if self.fast and self.no_fast:
            raise InputError("give only one of --fast and --no-fast")
        for term in TERMS:
            term.check(self)
        check_range("--plausibility", self.plausibility, most=1)
        if self.soft_targets_k < 1:
            raise InputError(f"--soft-targets-k must be at least 1, not {self.soft_targets_k}")
        check_range("--cpu-workers", self.cpu_workers)
        self._warn_of_idle_flags()

    def has_contrast(self) -> bool:
        return any(getattr(self, term.switches[0]) for term in TERMS)

    def without_contrast(self) -> Self:
        defaults = {name: getattr(MethodOptions, name) for term in TERMS for name in term.switches}
        return replace(self, plausibility=None, **defaults)

    def as_flags(self) -> list[str]:
        pairs = ([flag_name(name), *([] if value is True else [str(value)])] for name, value in changed(self).items())
        return [word for pair in pairs for word in pair]

    def _warn_of_idle_flags(self) -> None:
        if self.contrast_when == "always" and self.detached_below is not None:
            logger.warning("--detached-below changes no translation without --contrast-when flagged")
        chooses_terms = self.contrast_when == "flagged" and not self.has_contrast()  # and keeps their other flags
        for term in TERMS:
            switch = term.switches[0]
            idle = term.switches if chooses_terms else [item.name for item in fields(term.flags)]
            for name in idle:
                if name in changed(self) and not getattr(self, switch):
                    logger.warning("%s has no effect while %s is 0", flag_name(name), flag_name(switch))


@dataclass(frozen=True)
class SearchOptions:
    """fairseq's own generation flags, with its names and defaults."""

    beam: int = flag(5, "the beam size")
    max_len_a: float = flag(0, "a translation has at most A * source tokens + B tokens")
    max_len_b: int = flag(200, "that B")
    min_len: int = flag(1, "the fewest tokens of a translation")
    match_source_len: bool = flag(False, "make each translation as long as its source")
    unnormalized: bool = flag(False, "rank hypotheses by their total score, not by the mean")
    no_early_stop: bool = flag(False, "search on while a live hypothesis beats the worst finished one")
    lenpen: float = flag(1, "a total is divided by the length to this power")
    unkpen: float = flag(0, "subtracted from the score of <unk>")
    no_repeat_ngram_size: int = flag(0, "never repeat an n-gram of this many tokens")
    temperature: float = flag(1.0, "divides each model's logits")
    sampling: bool = flag(False, "sample, in place of a beam search")
    sampling_topk: int = flag(-1, "sample from this many of the best tokens")
    sampling_topp: float = flag(-1.0, "sample from the best tokens that have this much probability")
    diverse_beam_groups: int = flag(-1, "the groups of a diverse beam search")
    diverse_beam_strength: float = flag(0.5, "the penalty for agreeing with an earlier group")
    diversity_rate: float = flag(-1.0, "the penalty of a diverse siblings search")
    lm_path: Optional[str] = flag(None, "a fairseq language model, for shallow fusion")
    lm_weight: float = flag(0.0, "its weight")
    retain_dropout: bool = flag(False, "decode fairseq checkpoints with their dropout on")

    @property
    def is_random(self) -> bool:
        return self.sampling or self.retain_dropout

    @property
    def is_diverse(self) -> bool:
        return self.diverse_beam_groups > 0 or self.diversity_rate > -1

    def widened(self, hypotheses: int) -> "SearchOptions":
        groups = max(self.diverse_beam_groups, 1)
        return replace(self, beam=math.ceil(hypotheses / groups) * groups)

    def normalised(self, totals: Totals, length: int) -> Totals:
        """The scores that finished hypotheses are ranked by."""
        return totals if self.unnormalized else totals / length**self.lenpen

    def check(self) -> None:
        if self.beam < 1:
            raise InputError(f"--beam must be at least 1, not {self.beam}")
        if not 0 < self.temperature < math.inf:
            raise InputError(f"--temperature must be above 0, not {self.temperature}")
        if self.min_len > self.max_len_b and not self.max_len_a and not self.match_source_len:
            raise InputError(f"--min-len {self.min_len} is above --max-len-b {self.max_len_b}")
        if self.diverse_beam_groups > 0 and self.beam % self.diverse_beam_groups:
            raise InputError("--beam must be a multiple of --diverse-beam-groups")
        if sum([self.sampling, self.diverse_beam_groups > 0, self.match_source_len, self.diversity_rate > 0]) > 1:
            raise InputError("give only one of --sampling, --diverse-beam-groups, --diversity-rate, --match-source-len")
        if (self.sampling_topk >= 0 or self.sampling_topp >= 0) and not self.sampling:
            raise InputError("--sampling-topk and --sampling-topp need --sampling")
        given = changed(self)
        for name, companion in COMPANIONS.items():
            if name in given and companion not in given:
                logger.warning("%s has no effect without %s", flag_name(name), flag_name(companion))
