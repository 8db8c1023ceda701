"""Dataclass fields that become command-line flags."""

import math
from dataclasses import field
from typing import Any

from fairseq_ext.errors import InputError


def flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_range(name: str, value: float | None, most: float = math.inf) -> None:
    if value is not None and not (0 <= value <= most and math.isfinite(value)):
        allowed = f"between 0 and {most:g}" if math.isfinite(most) else "a finite number, 0 or more"
        raise InputError(f"{name} must be {allowed}, not {value}")
