"""Compares vocabularies that may differ in their language tags and other control tokens."""

import hashlib
import itertools
import re
from collections.abc import Sequence

CONTROL = re.compile(r"__\S+__|\[[a-z]{2,3}(?:[_-]\w+)?\]|<[^<>]+>|>>\S+<<|madeupword\d+")


def fingerprint(symbols: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()[:16]


def differing_controls(one: Sequence[str], other: Sequence[str]) -> list[int] | None:
    """The ids that the two give to different control tokens, or that only one has. None if any word differs."""
    differing = {token: pair for token, pair in enumerate(itertools.zip_longest(one, other)) if pair[0] != pair[1]}
    symbols = (symbol for pair in differing.values() for symbol in pair if symbol is not None)
    return list(differing) if all(map(CONTROL.fullmatch, symbols)) else None
