"""Dataclass fields that become command-line flags."""

from dataclasses import field
from typing import Any


def flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")
