"""A training set of several parts: stores, and real parallel data of one or more directions."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from fairseq.data import FairseqDataset, data_utils

from fairseq_ext.backends.base import pad_rows
from fairseq_ext.text.layouts import Direction, Tokens
from fairseq_ext.training.student import Student

CPU = torch.device("cpu")


class Pair(NamedTuple):
    source: Tokens
    decoder_input: Tokens
    target: Tokens
    lead: int = 0  # the tags before the first position that has a distribution
    top: tuple[np.ndarray, np.ndarray] | None = None  # tokens and log-probabilities, (positions, k)
    direction: Direction | None = None  # None: the task's own


class Pairs(Protocol):
    sizes: np.ndarray  # of each source and target, (N, 2)

    def pair(self, index: int, epoch: int) -> Pair: ...


class RealPairs:
    """One of fairseq's datasets, for a model that is told each sentence's direction."""

    def __init__(self, dataset: Any, direction: Direction) -> None:
        self.dataset, self.direction, self.sizes = dataset, direction, np.asarray(dataset.sizes)

    def pair(self, index: int, epoch: int) -> Pair:
        return pair_of(self.dataset, self.dataset[index], self.dataset.tgt_dict.pad())._replace(
            direction=self.direction
        )


class PairDataset(FairseqDataset):
    """The `parts`, then `copies` of a task's own dataset."""

    def __init__(self, student: Student, parts: Sequence[Pairs], real: Any = None, copies: int = 0) -> None:
        self.parts, self.real, self.copies = parts, real, copies
        self.pad, self.left_pad = cast(int, student.tokenizer.special.pad), student.left_pad
        self.names_directions = student.is_told_directions
        self.set_epoch(1)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return self.real is None or self.real.can_reuse_epoch_itr_across_epochs

    def set_epoch(self, epoch: int) -> None:
        self.epoch, sizes = epoch, [pairs.sizes for pairs in self.parts]
        if self.real is not None:
            self.real.set_epoch(epoch)  # a multilingual set is sampled anew
            sizes += [np.asarray(self.real.sizes)] * self.copies
        self.sizes, self.ends = np.concatenate(sizes), np.cumsum([len(part) for part in sizes])

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        part = int(self.ends.searchsorted(index, side="right"))
        place = index - (self.ends[part - 1] if part else 0)
        return index, self.parts[part].pair(int(place), self.epoch) if part < len(self.parts) else self.real[place]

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
        numbered = [
            (index, item if isinstance(item, Pair) else pair_of(self.real, item, self.pad)) for index, item in items
        ]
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
                **({"directions": [pair.direction for pair in pairs]} if self.names_directions else {}),
            },
            "target": target,
            **pad_distributions([(pair.lead, pair.top) for pair in pairs], target.size(1)),
        }


def pair_of(dataset: Any, item: Any, pad: int) -> Pair:
    sample = dataset.collater([item])  # which is where some of fairseq's datasets place their tags
    inputs = sample["net_input"]
    rows = inputs["src_tokens"], inputs["prev_output_tokens"], sample["target"]
    source, decoder_input, target = (tuple(token for token in row[0].tolist() if token != pad) for row in rows)
    return Pair(source, decoder_input, target, direction=inputs.get("directions", [None])[0])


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
