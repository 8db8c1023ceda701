"""chrF2, BLEU and spBLEU, and the paired bootstrap test, all by sacreBLEU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest
from sacrebleu.utils import SACREBLEU_DIR

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.corpus import Text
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
        tokenizer = bleu_tokenizer or _usual_tokenizer(target_lang)
        self._chrf = CHRF()
        self._sentence_bleu = _bleu(tokenizer, effective_order=True)
        self.by_key: dict[str, Metric] = {"chrf": self._chrf, "bleu": _bleu(tokenizer)}
        if spbleu:
            self.by_key["spbleu"] = _spbleu(spbleu)

    def sentence_chrf(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
        return _sentence_scores(self._chrf, hypotheses, references)

    def sentence_bleu(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
        return _sentence_scores(self._sentence_bleu, hypotheses, references)


def measure(metric: Metric, systems: Sequence[Text], references: Sequence[str], resamples: int) -> list[Measure]:
    """Each system's corpus score. Given resamples and several systems, each is tested against the first."""
    if len(systems) == 1 or not resamples:
        scores = [metric.corpus_score(system.lines, [references]).score for system in systems]
        return [Measure(score, str(metric.get_signature())) for score in scores]
    named = [(system.name, system.lines) for system in systems]
    signatures, results = PairedTest(named, {"": metric}, [references], test_type="bs", n_samples=resamples)()
    ((name, signature),) = signatures.items()
    tested: list[Any] = results[name]
    baseline = tested[0]
    return [
        Measure(
            result.score,
            str(signature),
            # For no difference at all sacreBLEU gives its smallest p, which would read as significant.
            1.0 if result is not baseline and result.score == baseline.score else result.p_value,
            float(result.ci),
        )
        for result in tested
    ]


def _sentence_scores(metric: Metric, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
    return [metric.sentence_score(line, [wanted]).score for line, wanted in zip(hypotheses, references, strict=True)]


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
