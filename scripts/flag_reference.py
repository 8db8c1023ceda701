"""Prints docs/flags.md from the flags' own help."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import fields
from unittest import mock

from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig

from fairseq_ext.cli.main import COMMANDS, run_command
from fairseq_ext.criterions.topk_distillation import TopkDistillationConfig
from fairseq_ext.decoding.options import MethodOptions, SearchOptions
from fairseq_ext.flags import flag_name
from fairseq_ext.loading.options import DeviceOptions, FileOptions
from fairseq_ext.tasks.bilingual import ExtTranslationConfig
from fairseq_ext.tasks.hub import ExtHubConfig
from fairseq_ext.translation.options import TextMethod, TextOptions

OPENING = """# Flags

`scripts/flag_reference.py` writes this page from the flags' own help. Every stock flag keeps its meaning. The settings
of `self-train` and `cycle` are [on their page](self-training.md#settings)."""
GROUPS = {
    "Every `ext_` task, `translate`, `tune` and Python": (MethodOptions, None),
    "`translate`, `tune` and Python: choosing among candidates": (TextMethod, MethodOptions),
    "`translate`, `tune` and Python: text and batches": (TextOptions, None),
    "`translate`, `tune` and Python: a fairseq checkpoint's files": (FileOptions, None),
    "`translate`, `tune` and Python: the search, as in fairseq": (SearchOptions, None),
    "`translate`, `tune` and Python: the device, as in fairseq": (DeviceOptions, None),
    "`--task ext_hub`": (ExtHubConfig, ExtTranslationConfig),
    "`--criterion topk_distillation`": (TopkDistillationConfig, LabelSmoothedCrossEntropyCriterionConfig),
}


def table(title: str, rows: list[tuple[str, object, str]]) -> str:
    lines = [
        f"| `{name}` | {'' if default in (None, '', ()) or default is False else default} | {meaning} |"
        for name, default, meaning in rows
    ]
    return "\n".join([f"## {title}\n", "| flag | default | meaning |", "|---|---|---|", *lines])


def parser_of(command: str) -> argparse.ArgumentParser:
    stop = mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True)
    with stop as printing, contextlib.suppress(SystemExit):
        run_command(command, ["--help"])
    return printing.call_args.args[0]


def sections() -> Iterator[str]:
    yield OPENING
    for title, (kind, parent) in GROUPS.items():
        inherited = {item.name for item in fields(parent)} if parent else set()
        own = [item for item in fields(kind) if item.name not in inherited]
        yield table(title, [(flag_name(item.name), item.default, item.metadata["help"]) for item in own])
    for command, (_, summary) in COMMANDS.items():
        actions = [action for action in parser_of(command)._actions if action.dest != "help"]
        names = [(action.option_strings or [action.dest.upper()]) for action in actions]
        rows = [("`, `".join(name), each.default, each.help or "") for name, each in zip(names, actions, strict=True)]
        yield table(f"`fairseq-ext {command}`: {summary}", rows)


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    print(page(), end="")
