"""chrF2, BLEU and spBLEU, and the paired bootstrap test, all by sacreBLEU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import estimate_ci
from sacrebleu.utils import SACREBLEU_DIR

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation import significance
from fairseq_ext.evaluation.counts import score_of
from fairseq_ext.libraries import require
from fairseq_ext.text.languages import nearest_language

BLEU_TOKENIZERS = ("13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab")
SPBLEU_TOKENIZERS = ("flores101", "flores200")
_OWN_TOKENIZER = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}


@dataclass(frozen=True)
class Measure:
    score: float
    signature: str
    p_value: float | None = None  # against the first system
    interval: float | None = None  # half the width of the 95% confidence interval


class Metrics:
    """Tokenizers load here, so that a missing one is reported before any scoring."""

    def __init__(self, target_lang: str, bleu_tokenizer: str | None = None, spbleu: str | None = None) -> None:
        require("scoring", "sacrebleu")
        tokenizer = bleu_tokenizer or _usual_tokenizer(target_lang)
        self.by_key: dict[str, Any] = {"chrf": CHRF(), "bleu": _bleu(tokenizer)}
        self.for_sentences = {"chrf": self.by_key["chrf"], "bleu": _bleu(tokenizer, effective_order=True)}
        if spbleu:
            self.by_key["spbleu"] = _spbleu(spbleu)

    def measure(self, counts: Mapping[str, np.ndarray], resamples: int, *, progress: bool) -> dict[str, list[Measure]]:
        """Each system's corpus score. Given resamples and several systems, each is tested against the first."""
        systems = [(own, self.by_key[key]) for key, each in counts.items() for own in each]
        scores = np.reshape([score_of(own.sum(0), metric) for own, metric in systems], (len(counts), -1)).tolist()
        if len(systems) == len(counts) or not resamples:
            return {
                key: [Measure(x, self._signature(key)) for x in own] for key, own in zip(counts, scores, strict=True)
            }
        resampled = significance.resampled_scores(systems, resamples, progress=progress).reshape(
            len(counts), -1, resamples
        )
        return {
            key: [
                Measure(
                    score,
                    self._signature(key, bs=resamples, seed=str(significance.seed()).lower()),
                    significance.p_value(score - own[0], draws[place] - draws[0]) if place else None,
                    float(estimate_ci(draws[place])[1]),
                )
                for place, score in enumerate(own)
            ]
            for key, own, draws in zip(counts, scores, resampled, strict=True)
        }

    def _signature(self, key: str, **test: object) -> str:
        self.by_key[key].num_refs = 1  # which it learns from references that it reads in this process
        signature = self.by_key[key].get_signature()
        for name, value in test.items():
            signature.update(name, value)
        return str(signature)


def _usual_tokenizer(target_lang: str) -> str:
    """The one that `sacrebleu -l SRC-TGT` takes."""
    try:
        return _OWN_TOKENIZER[nearest_language(target_lang, _OWN_TOKENIZER)]
    except InputError:
        return "13a"


def _bleu(tokenizer: str, effective_order: bool = False) -> BLEU:
    try:
        return BLEU(tokenize=tokenizer, effective_order=effective_order)
    except RuntimeError:
        raise InputError(
            f"BLEU's tokenizer {tokenizer} is not installed: run pip install 'sacrebleu[{tokenizer[:2]}]', "
            "or add --bleu-tokenizer char"
        ) from None


def _spbleu(tokenizer: str) -> BLEU:
    try:
        return BLEU(tokenize=tokenizer)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"sacreBLEU could not download or load the {tokenizer} model ({error}). "
            f"Copy {SACREBLEU_DIR}/models from a machine where it works, or leave out --spbleu"
        ) from None
