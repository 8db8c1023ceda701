"""Tells one binarised split from another, so that a store is only continued from its own input."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import utils

from fairseq_ext.data.digests import PREFIX, file_digest
from fairseq_ext.decoding.recording import digest_style
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.vocabularies import fingerprint

SAMPLED_SENTENCES = 1000  # of a dataset, to identify one that was not read from the data folder


def describe_split(
    dataset: Any, folders: str, split: str, direction: Direction, sides: Sequence[str], store: str
) -> dict[str, str]:
    """For the store's manifest. `sides` are those that decoding reads."""
    items = (dataset.collater([dataset[i]]) for i in range(0, len(dataset), len(dataset) // SAMPLED_SENTENCES + 1))
    rows = ({"source": item["net_input"]["src_tokens"], "target": item["target"]} for item in items)
    sampled = fingerprint([str(row[side].tolist()) for row in rows for side in sides if row[side] is not None])
    if not digest_style(store).startswith(PREFIX):
        return {"input": sampled}
    return {"input": sampled, "input_files": file_digest(_files(folders, split, direction, sides))}


def _files(folders: str, split: str, direction: Direction, sides: Sequence[str]) -> list[Path]:
    """A pair's files serve both directions."""
    pairs = "|".join(re.escape("-".join(pair)) for pair in (direction, direction.reversed()))
    languages = "|".join(re.escape(getattr(direction, side)) for side in sides)
    name = re.compile(rf"{re.escape(split)}\d*\.({pairs})\.({languages})(\.bin|\.idx)?")
    files = (file for folder in utils.split_paths(folders) for file in sorted(Path(folder).glob("*")))
    return [file for file in files if name.fullmatch(file.name)]
