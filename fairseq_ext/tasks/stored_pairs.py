"""The training set of distillation: stores, stores read backwards, and real parallel data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from fairseq import utils
from fairseq.data import FairseqDataset, data_utils

from fairseq_ext.backends.base import pad_rows
from fairseq_ext.errors import InputError
from fairseq_ext.soft_targets import Store
from fairseq_ext.text.languages import match_language
from fairseq_ext.text.layouts import Direction, Tokens, strip

if TYPE_CHECKING:
    from fairseq_ext.tasks.base import ExtTask

CPU = torch.device("cpu")


class Pair(NamedTuple):
    source: Tokens
    decoder_input: Tokens
    target: Tokens
    lead: int = 0  # the tags before the first position that has a distribution
    top: tuple[np.ndarray, np.ndarray] | None = None  # tokens and log-probabilities, (positions, k)


class StoredPairs:
    """A store's sentences, framed for the student."""

    def __init__(self, task: "ExtTask", folder: str, *, backwards: bool) -> None:
        self.store, self.backwards = Store(folder), backwards
        manifest = self.store.manifest
        self.direction = Direction(manifest.source_lang, manifest.target_lang)
        theirs = [manifest.fingerprints[side] for side in ("source", "target")]
        if backwards:
            self.direction, theirs = Direction(*reversed(self.direction)), theirs[::-1]
        if theirs != [task.fingerprints[side] for side in ("source", "target")]:
            raise InputError(f"the store {folder} was made with another vocabulary than the student's")
        if own := task.direction():
            self._check_direction(own)
        self.layout, self.continuation = task.data_layout(), task.continuation()
        framed, self.closing = self.layout.frame((), self.direction), self.layout.closing(self.direction)
        self.store.verify()
        self.numbers = self.store.numbers[self.store.target_lengths > 0]
        lengths = [
            self.store.source_lengths[self.numbers],
            self.store.target_lengths[self.numbers] - len(manifest.closing),
        ]
        sources, targets = lengths[::-1] if backwards else lengths
        self.sizes = np.stack([sources + len(framed.source), targets + len(framed.start) - 1 + len(self.closing)], 1)

    def __getitem__(self, index: int) -> Pair:
        stored = self.store[int(self.numbers[index])]
        source, target = tuple(stored.source.tolist()), tuple(stored.target.tolist())
        # One position ends the translation. What a layout has after that, such as mBART's tag, is its own.
        length = max(len(target) - len(self.store.manifest.closing) + 1, 1)
        top = None if self.backwards else (stored.top_tokens[:length], stored.top_log_probs[:length])
        if self.backwards:
            source, target = strip(target[: length - 1], self.layout.frame((), self.direction).source[:1]), source
            target = self.continuation(target) + self.closing
        else:
            target = target[:length] + self.closing[1:]
        framed = self.layout.frame(source, self.direction)
        return Pair(framed.source, framed.start + target[:-1], framed.start[1:] + target, len(framed.start) - 1, top)

    def _check_direction(self, own: Direction) -> None:
        try:
            for ours, theirs in zip(own, self.direction, strict=True):
                match_language(theirs, [ours])
        except InputError:
            raise InputError(
                f"the store {self.store.folder} gives {'-'.join(self.direction)}"
                f"{' when read backwards' * self.backwards}, and the student learns {'-'.join(own)}"
            ) from None
        self.direction = own


class DistillationDataset(FairseqDataset):
    def __init__(self, task: "ExtTask", stores: Sequence[StoredPairs], real: Any, copies: int) -> None:
        self.stores, self.real, self.copies = stores, real, copies
        self.pad, self.left_pad = task.target_dictionary.pad(), utils.eval_bool(task.cfg.left_pad_source)
        self.set_epoch(1)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return self.real is None or self.real.can_reuse_epoch_itr_across_epochs

    def set_epoch(self, epoch: int) -> None:
        parts = [pairs.sizes for pairs in self.stores]
        if self.real is not None:
            self.real.set_epoch(epoch)  # a multilingual set is sampled anew
            parts += [np.asarray(self.real.sizes)] * self.copies
        self.sizes, self.ends = np.concatenate(parts), np.cumsum([len(part) for part in parts])

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        part = int(self.ends.searchsorted(index, side="right"))
        place = index - (self.ends[part - 1] if part else 0)
        return index, (self.stores[part] if part < len(self.stores) else self.real)[place]

    def size(self, index: int) -> tuple[int, ...]:
        return tuple(self.sizes[index])

    def num_tokens(self, index: int) -> int:
        return self.sizes[index].max()

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices].max(1)

    def ordered_indices(self) -> np.ndarray:
        shuffled = np.random.permutation(len(self))
        return shuffled[np.lexsort(self.sizes[shuffled].T[::-1])]

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> Any:
        return data_utils.filter_paired_dataset_indices_by_size(*self.sizes.T, indices, max_sizes)

    def collater(self, items: Sequence[tuple[int, Any]]) -> dict[str, Any]:
        if not items:
            return {}
        numbered = [(index, item if isinstance(item, Pair) else self._real_pair(item)) for index, item in items]
        indices, pairs = zip(*sorted(numbered, key=lambda each: -len(each[1].source)), strict=True)
        target = pad_rows([pair.target for pair in pairs], self.pad, CPU)
        return {
            "id": torch.tensor(indices),
            "nsentences": len(pairs),
            "ntokens": sum(len(pair.target) for pair in pairs),
            "net_input": {
                "src_tokens": pad_rows([pair.source for pair in pairs], self.pad, CPU, left=self.left_pad),
                "src_lengths": torch.tensor([len(pair.source) for pair in pairs]),
                "prev_output_tokens": pad_rows([pair.decoder_input for pair in pairs], self.pad, CPU),
            },
            "target": target,
            **pad_distributions([(pair.lead, pair.top) for pair in pairs], target.size(1)),
        }

    def _real_pair(self, item: Any) -> Pair:
        sample = self.real.collater([item])  # which is where some of fairseq's datasets place their tags
        rows = sample["net_input"]["src_tokens"], sample["net_input"]["prev_output_tokens"], sample["target"]
        source, decoder_input, target = (tuple(token for token in row[0].tolist() if token != self.pad) for row in rows)
        return Pair(source, decoder_input, target)


def pad_distributions(rows: Sequence[tuple[int, Any]], length: int) -> dict[str, torch.Tensor]:
    """Each row's (first position, top k) as two (B, length, k) tensors. No distribution is all -inf."""
    tops = [top for _, top in rows if top]
    if not tops:
        return {}
    shape = (len(rows), length, max(tokens.shape[1] for tokens, _ in tops))
    # fairseq rounds a batch's float32 to the model's precision, and leaves the store's float16 alone.
    tokens, log_probs = np.zeros(shape, np.int64), np.full(shape, -np.inf, tops[0][1].dtype)
    for row, (first, top) in enumerate(rows):
        if top:
            positions, k = top[0].shape
            tokens[row, first : first + positions, :k], log_probs[row, first : first + positions, :k] = top
    return {"top_tokens": torch.from_numpy(tokens), "top_log_probs": torch.from_numpy(log_probs)}
