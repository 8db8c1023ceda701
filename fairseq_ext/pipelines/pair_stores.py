"""Writes pairs of raw text as a store, so that training reads them as it reads any other labels.

The store is for `--reversed-soft-targets`, so its sources are the learner's targets. Read in that way, a store gives
hard labels, and the learner frames both sides itself, whatever its tags or prompt.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.data.soft_targets.layout import INDEX, SKIPPED, Manifest, Sentence
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.data.subwords import Encoder
from fairseq_ext.errors import ModelError
from fairseq_ext.pipelines.filtering import listed
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import plain_line
from fairseq_ext.text.vocabularies import fingerprint

SENTENCES_IN_MEMORY = 10_000
MOST_TOKENS = np.iinfo(INDEX["source_length"]).max


def write_pair_store(
    folder: Path,
    pairs: Iterable[tuple[str, ...]],
    encoders: Sequence[Encoder],
    direction: Direction,
    made_with: Mapping[str, Any],
) -> None:
    """`pairs`, `encoders` and `direction` have the learner's source first. A blank pair was dropped before."""
    (reads, _), (writes, _) = encoders
    manifest = Manifest(
        k=1,
        words=max(len(reads), len(writes)),
        fingerprints={"source": fingerprint(writes.symbols), "target": fingerprint(reads.symbols)},
        source_lang=direction.target,
        target_lang=direction.source,
        lead=[],
        closing=[reads.eos()],
        made_with={},
    )
    writer = StoreWriter(folder, manifest, [writes.symbols, reads.symbols])
    dropped, sentences = Counter(made_with["dropped"]), 0
    numbered = enumerate(_sentence(pair, encoders, dropped) if all(pair) else SKIPPED for pair in pairs)
    while part := dict(itertools.islice(numbered, SENTENCES_IN_MEMORY)):
        writer.add(part)
        sentences += len(part)
    if dropped.total() == sentences:
        raise ModelError(f"no translation is fit to learn from in the learner's vocabulary: {listed(dropped)}")
    replace(manifest, sentences=sentences, made_with={**made_with, "dropped": dict(dropped)}).write(folder)


def _sentence(pair: Sequence[str], encoders: Sequence[Encoder], dropped: Counter[str]) -> Sentence:
    read, written = (
        words.encode_line(split(plain_line(text)), add_if_not_exist=False).numpy()
        for text, (words, split) in zip(pair, encoders, strict=True)
    )
    is_too_long = max(len(read), len(written)) > MOST_TOKENS
    if is_too_long or encoders[1][0].unk() in written[:-1]:  # it would learn to write <unk>
        dropped["too-long" if is_too_long else "unwritable"] += 1
        return SKIPPED
    certain = np.zeros(len(read))
    return Sentence(written[:-1], read, read[:, None], certain[:, None], certain, 0.0)
