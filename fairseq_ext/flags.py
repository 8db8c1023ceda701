"""Dataclass fields that are command-line flags and Python keywords at once."""

import argparse
import math
from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from typing import Any, NoReturn, TypeVar, get_args

from fairseq_ext.errors import InputError

LENGTH_FLAGS = {"max_len_a", "max_len_b", "match_source_len"}  # with one of these, the user sets the length limit
TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "a value"}

Options = TypeVar("Options")


def flag(default: Any, help: str, *aliases: str) -> Any:
    return field(default=default, metadata={"help": help, "aliases": aliases})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def names_in(flags: Sequence[str]) -> set[str]:
    return {word[2:].partition("=")[0].replace("-", "_") for word in flags if word.startswith("--")}


def as_flags(**keywords: Any) -> list[str]:
    """Python keywords as command-line flags."""
    return [
        flag_name(name) if value is True else f"{flag_name(name)}={_as_text(value)}"
        for name, value in keywords.items()
        if is_given(value)
    ]


def is_given(value: Any) -> bool:
    return value is not None and value is not False


def changed(options: Any) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    return {item.name: value for item in fields(options) if (value := getattr(options, item.name)) != item.default}


def from_config(kind: type[Options], config: Any) -> Options:
    """Out of flags that fairseq has parsed. Those that it lacks keep their defaults."""
    return kind(**{item.name: getattr(config, item.name, item.default) for item in fields(kind)})  # type: ignore[arg-type]


def from_keywords(kind: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Out of those keywords that are its fields. Each value is read as a flag's would be."""
    given = (item for item in fields(kind) if is_given(keywords.get(item.name)))  # type: ignore[arg-type]
    return kind(**{item.name: _converted(item.name, keywords[item.name], item.type) for item in given})


def add_flags(parser: argparse.ArgumentParser, kind: Any) -> None:
    """Their values stay text, for `from_keywords`."""
    for item in fields(kind):
        action = "store_true" if item.type is bool else "store"
        parser.add_argument(flag_name(item.name), *item.metadata["aliases"], action=action)


def refuse(message: str) -> NoReturn:
    """For a parser's `error`, which would otherwise end the process."""
    raise InputError(message)


def check_range(name: str, value: float | None, most: float = math.inf) -> None:
    if value is not None and not (0 <= value <= most and math.isfinite(value)):
        allowed = f"between 0 and {most:g}" if math.isfinite(most) else "a finite number, 0 or more"
        raise InputError(f"{name} must be {allowed}, not {value}")


def read_number(name: str, text: str) -> float:
    return _converted(name, text, float)


def _converted(name: str, value: Any, annotation: Any) -> Any:
    kind = (get_args(annotation) or [annotation])[0]  # Optional[int] is an int
    try:
        if (kind is bool) == (value is True):
            return True if kind is bool else kind(_as_text(value))
    except ValueError:
        pass
    shown = name if name.startswith("-") else flag_name(name)
    raise InputError(f"{shown} needs {TYPE_NAMES[kind]}, not {value!r}")


def _as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
