"""Reads and checks the flags that only fairseq knows."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from fairseq import options
from fairseq.dataclass.configs import GenerationConfig

from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name, refuse

logger = logging.getLogger(__name__)

NON_AUTOREGRESSIVE_FLAGS = (
    *("print_step", "retain_iter_history", "decoding_format", "iter_decode_eos_penalty", "iter_decode_max_iter"),
    *("iter_decode_force_max_iter", "iter_decode_with_beam", "iter_decode_with_external_reranker"),
)
SEARCH_FLAGS = (
    *("max_len_a", "max_len_b", "min_len", "match_source_len", "unnormalized", "lenpen", "unkpen"),
    *("prefix_size", "no_repeat_ngram_size", "sampling", "temperature", "diverse_beam_groups"),
    *("diversity_rate", "constraints", "lm_path", "no_early_stop"),
)
NOT_WITH_CONSTRAINTS = {"sampling", "diverse_beam_groups", "diversity_rate", "match_source_len"}


def parse(parser: Any, flags: Sequence[str]) -> argparse.Namespace:
    """By one of fairseq's parsers, whose errors become ours."""
    parser.error, parser.allow_abbrev = refuse, False
    return options.parse_args_and_arch(parser, list(flags))


def parse_for_text(flags: Sequence[str]) -> argparse.Namespace:
    """As fairseq-interactive would. The first is the data folder."""
    parsed = parse(options.get_generation_parser(interactive=True), flags)
    check_generation_flags(parsed, has_dataset=False)
    if parsed.num_shards > 1:
        raise InputError("--num-shards needs a dataset: use fairseq-generate")
    return parsed


def changed_flags(flags: Any) -> dict[str, Any]:
    """The generation flags that are not at their defaults."""
    defaults = vars(GenerationConfig()).items()
    given = ((name, getattr(flags, name, default), default) for name, default in defaults if name != "_name")
    return {name: value for name, value, default in given if value != default}


def check_generation_flags(flags: Any, *, has_dataset: bool) -> None:
    """Refuse, or warn of, those that `SearchOptions` lacks and that would otherwise be ignored."""
    given = changed_flags(flags)
    for name in given:
        if name in NON_AUTOREGRESSIVE_FLAGS:
            raise InputError(f"{flag_name(name)} is for non-autoregressive models, which this task does not run")
        if name in ("prefix_size", "score_reference") and not has_dataset:
            raise InputError(f"{flag_name(name)} needs references: use fairseq-generate")
        if name == "eos_token":
            logger.warning("%s has no effect on translation, as in fairseq", flag_name(name))
        elif name in SEARCH_FLAGS and "score_reference" in given:
            logger.warning("%s has no effect with --score-reference, as in fairseq", flag_name(name))
        elif name == "retain_dropout_modules" and "retain_dropout" not in given:
            logger.warning("--retain-dropout-modules has no effect without --retain-dropout")
    if "constraints" in given and NOT_WITH_CONSTRAINTS & {*given}:
        raise InputError("--constraints cannot be combined with sampling, diverse search or --match-source-len")
    if given.get("nbest", 1) > given.get("beam", GenerationConfig.beam):
        logger.warning("--nbest is above --beam, which limits the number of hypotheses")
