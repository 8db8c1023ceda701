"""Copies a store without the translations that no student should learn."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_ext.data.soft_targets import Store
from fairseq_ext.data.soft_targets.layout import SKIPPED
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.errors import ModelError
from fairseq_ext.judging.faults import fault_of
from fairseq_ext.judging.language_id import OffTargetDetector
from fairseq_ext.text.outputs import atomic_folder
from fairseq_ext.text.tokenizer import Tokenizer

LENGTH_FACTOR = 2  # how far a translation's length may stray from what is usual for its source's
LENGTH_SLACK = 5  # tokens, so that short sentences may stray further
PIECE = 10_000  # sentences in memory at one time


def filter_store(store: Store, tokenizer: Tokenizer, output: str | Path, detached_below: float | None) -> Counter[str]:
    """Returns how many were dropped for each reason. They keep their numbers, as skipped sentences do."""
    for side, symbols in tokenizer.symbols.items():
        store.foreign_tokens(side, symbols)
    with atomic_folder(output) as folder:
        reasons = dict(_faults(store, tokenizer, detached_below))
        dropped = Counter(reasons.values())
        if len(reasons) == np.count_nonzero(store.target_lengths):
            raise ModelError(f"no translation in {store.folder} is fit to learn from: {listed(dropped)}")
        manifest = replace(store.manifest, made_with={**store.manifest.made_with, "dropped": dict(dropped)})
        writer = StoreWriter(folder, manifest, store.symbols())
        for start in range(0, len(store), PIECE):
            numbers = store.numbers[start : start + PIECE].tolist()
            writer.add({number: SKIPPED if number in reasons else store[number] for number in numbers})
    return dropped


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common()) or "none"


def _faults(store: Store, tokenizer: Tokenizer, detached_below: float | None) -> Iterator[tuple[int, str]]:
    manifest, present = store.manifest, store.target_lengths > 0
    detector = OffTargetDetector(manifest.source_lang, manifest.target_lang)
    ratios = np.log((store.target_lengths + LENGTH_SLACK) / (store.source_lengths + LENGTH_SLACK))[present]
    strays = np.abs(ratios - np.median(ratios)) > np.log(LENGTH_FACTOR) if len(ratios) else ratios
    for number, stray in zip(store.numbers[present].tolist(), strays, strict=True):
        sentence = store[number]
        source = tokenizer.readable(sentence.source.tolist(), source=True)
        output = tokenizer.readable(sentence.target.tolist(), manifest.closing)
        unsure = detached_below is not None and sentence.token_scores[len(manifest.lead) :].mean() < detached_below
        if reason := fault_of(source, output, detector) or (stray and "of odd length") or (unsure and "detached"):
            yield number, reason
