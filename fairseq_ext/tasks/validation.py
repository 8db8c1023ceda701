"""`--eval-bleu`: BLEU and chrF2 of the validation set, summed over batches and workers."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from fairseq.data import Dictionary, encoders
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks.translation import TranslationConfig
from sacrebleu.metrics import BLEU, CHRF

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.counts import score_of, sentence_counts
from fairseq_ext.tasks.generator import Generator
from fairseq_ext.text.layouts import Tokens

logger = logging.getLogger(__name__)

EVAL_FIELDS = [item for item in fields(TranslationConfig) if item.name.startswith("eval_")]


@dataclass
class Validation:
    config: FairseqDataclass
    dictionary: Dictionary

    def __post_init__(self) -> None:
        self.generation_flags = Namespace(**_parse_json(self.config, "eval_bleu_args"))
        detokenizer_flags = _parse_json(self.config, "eval_bleu_detok_args")
        self.tokenizer = encoders.build_tokenizer(Namespace(tokenizer=self.config.eval_bleu_detok, **detokenizer_flags))
        self.metrics = {
            "bleu": BLEU(tokenize="none" if self.config.eval_tokenized_bleu else None),
            "chrf": CHRF(),
        }

    def statistics(self, generator: Generator, sample: dict[str, Any]) -> dict[str, int]:
        """One number an entry, so that workers can sum them quickly."""
        reader = generator.reader
        directions = [direction for _, direction in reader.sources(sample)]
        outputs = [tuple(found[0]["tokens"].tolist()) for found in generator.generate(None, sample)]
        hypotheses, references = (
            [self._text(reader.bare_target(*pair), unknown) for pair in zip(rows, directions, strict=True)]
            for rows, unknown in (
                (outputs, "UNKNOWNTOKENINHYP"),
                (reader.rows(sample["target"]), "UNKNOWNTOKENINREF"),
            )
        )
        if self.config.eval_bleu_print_samples:
            logger.info("example hypothesis: %s", hypotheses[0])
            logger.info("example reference: %s", references[0])
        return {
            f"_{name}_{index}": int(count)
            for name, metric in self.metrics.items()
            for index, count in enumerate(sentence_counts(hypotheses, references, metric).sum(0))
        }

    def reduce(self, logs: Sequence[dict[str, Any]]) -> None:
        for name, metric in self.metrics.items():
            keys = [key for key in logs[0] if key.startswith(f"_{name}_")]
            for key in keys:
                metrics.log_scalar(key, int(sum(log.get(key, 0) for log in logs)))
            if keys:
                metrics.log_derived(name, _derive(metric, name, len(keys)))

    def _text(self, tokens: Tokens, unknown: str) -> str:
        # Two names for <unk>, so that it never counts as a match.
        text = self.dictionary.string(tokens, self.config.eval_bleu_remove_bpe, unk_string=unknown)
        return self.tokenizer.decode(text) if self.tokenizer else text


def _derive(metric: Any, name: str, count: int) -> Any:
    def score(meters: Any) -> float:
        sums = [meters[f"_{name}_{index}"].sum for index in range(count)]
        return round(score_of(sums, metric), 2)

    return score


def _parse_json(config: Any, name: str) -> dict[str, Any]:
    try:
        return json.loads(getattr(config, name))
    except json.JSONDecodeError as error:
        raise InputError(f"--{name.replace('_', '-')} is not JSON: {error}") from None
