"""Dataclass fields that become command-line flags."""

import math
import os
from collections.abc import Sequence
from dataclasses import field
from typing import Any

from fairseq_ext.errors import InputError

LENGTH_FLAGS = {"max_len_a", "max_len_b", "match_source_len"}  # with one of these, the user sets the length limit


def flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def names_in(flags: Sequence[str]) -> set[str]:
    return {word[2:].partition("=")[0].replace("-", "_") for word in flags if word.startswith("--")}


def as_flags(**keywords: Any) -> list[str]:
    """Python keywords as command-line flags."""
    flags = []
    for name, value in keywords.items():
        if isinstance(value, list | tuple):
            value = (os.pathsep if name == "path" else ",").join(map(str, value))
        if value is not None and value is not False:
            flags.append(flag_name(name) if value is True else f"{flag_name(name)}={value}")
    return flags


def check_range(name: str, value: float | None, most: float = math.inf) -> None:
    if value is not None and not (0 <= value <= most and math.isfinite(value)):
        allowed = f"between 0 and {most:g}" if math.isfinite(most) else "a finite number, 0 or more"
        raise InputError(f"{name} must be {allowed}, not {value}")
