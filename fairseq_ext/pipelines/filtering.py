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
from fairseq_ext.judging.judge import Judge, load_judge
from fairseq_ext.text.outputs import atomic_folder
from fairseq_ext.text.tokenizer import Tokenizer

PIECE = 10_000  # sentences in memory at one time


def filter_store(
    store: Store,
    tokenizer: Tokenizer,
    output: str | Path,
    detached_below: float | None,
    similarity_model: str | None = None,
) -> Counter[str]:
    """Returns how many were dropped for each reason. They keep their numbers, as skipped sentences do."""
    for side, symbols in tokenizer.symbols.items():
        store.foreign_tokens(side, symbols)
    with atomic_folder(output) as folder:
        judge = load_judge(store.manifest.source_lang, store.manifest.target_lang, similarity_model)
        reasons = dict(_faults(store, tokenizer, judge, detached_below))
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


def _faults(
    store: Store, tokenizer: Tokenizer, judge: Judge, detached_below: float | None
) -> Iterator[tuple[int, str]]:
    """The number and the worst flag of each sentence that has any."""
    manifest, present = store.manifest, store.numbers[store.target_lengths > 0]
    cut = store.cut_off()
    for start in range(0, len(present), PIECE):
        sentences = {number: store[number] for number in present[start : start + PIECE].tolist()}
        sources = [tokenizer.readable(each.source.tolist(), source=True) for each in sentences.values()]
        outputs = [tokenizer.readable(each.target.tolist(), manifest.closing) for each in sentences.values()]
        for (number, sentence), verdict in zip(sentences.items(), judge.assess(sources, outputs), strict=True):
            if detached_below is not None and sentence.token_scores[len(manifest.lead) :].mean() < detached_below:
                verdict = verdict.with_evidence(["detached"])
            if number in cut:
                verdict = verdict.with_evidence(["cut"])
            if verdict.flags:
                yield number, verdict.flags[0]
