"""Hydra composes a config for every fairseq command, and most of that work is the same each time."""

import copy

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser


def spare_repeated_work(monkeypatch):
    """The configs stay as they are. Commands that run in processes of their own get the ordinary Hydra."""
    parse, parsed = OverridesParser.parse_rule, {}

    def parse_once(parser, *rule):
        if rule not in parsed:
            parsed[rule] = parse(parser, *rule)
        return copy.deepcopy(parsed[rule])

    monkeypatch.setattr(OverridesParser, "parse_rule", parse_once)
    # Hydra copies the whole store, although it copies each config again as it loads it.
    monkeypatch.setattr(ConfigStore, "__deepcopy__", lambda store, memo: store, raising=False)
