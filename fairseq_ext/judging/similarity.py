"""How alike a source and its translation are in meaning, by a multilingual sentence encoder.

The cosine of the two sentences finds wholly detached output (Dale et al. 2023). Matching each token with the nearest
one on the other side, as BERTScore does (Zhang et al. 2020), also finds a part that was lost or invented.
"""

import contextlib
import functools
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.compat.hub_timeouts import cap_hub_timeouts
from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require
from fairseq_ext.text.languages import is_one_language

PAIRS_AT_ONCE = 512  # whose tokens' vectors are in memory
BATCH_SIZE = 32
FEW_TOKENS = 8
WEIGHTS = (0.2, 0.3, 0.5)  # of the sentences' cosine, the output's match in the source, and the source's in the output

# Model-written. Each encoder's scale is set by these, so that one threshold serves all.
ANCHORS = {
    "The council will vote on the new budget next week.": "El consejo votará el nuevo presupuesto la próxima semana.",
    "Two children are building a tower out of sand.": "Zwei Kinder bauen einen Turm aus Sand.",
    "Restart the printer if the light keeps flashing.": "Redémarrez l'imprimante si le voyant continue de clignoter.",
    "I never liked the smell of coffee in the morning.": "Мне никогда не нравился запах кофе по утрам.",
    "Heavy rain closed several roads in the north.": "Wegen starken Regens wurden im Norden mehrere Straßen gesperrt.",
    "The patient should take the tablets after meals.": "Le patient doit prendre les comprimés après les repas.",
    "Our team lost the final in the last minute.": "Nuestro equipo perdió la final en el último minuto.",
    "Why did nobody tell her about the letter?": "为什么没有人告诉她那封信的事？",
}
# An encoder knows a language if it matches enough of these countries' names in it with the English ones.
COUNTRIES = "AR AU BR CA CH CN DE EG ES FR GB GR IN IT JP KE MX NL NO PL RU SE TR US ZA"
LEAST_MATCHED = 0.8


class _Encoded(NamedTuple):
    sentence: np.ndarray  # (width,), of length 1
    tokens: np.ndarray  # (tokens, width), each of length 1


class Encoder:
    def __init__(self, name: str, model: Any) -> None:
        """`model` is a `SentenceTransformer`."""
        self.name, self._model = name, model
        self._known: dict[str, bool] = {}

    def similarities(self, sources: Sequence[str], outputs: Sequence[str]) -> list[float]:
        """0 for an unrelated pair and 1 for a close translation. Each distinct text is encoded once."""
        unrelated, close = self._scale
        return np.clip((self._compare(sources, outputs) - unrelated) / (close - unrelated), 0, 1).tolist()

    def knows(self, language: str) -> bool:
        """Text in a language that it has not learnt would all look detached. True if there is no way to tell."""
        if language not in self._known:
            names = [_countries(code) for code in ("en", language)]
            english, own = (np.stack([each.sentence for each in self._encode(texts)]) for texts in names)
            matched = (own @ english.T).argmax(1) == np.arange(len(own))
            self._known[language] = bool(matched.mean() >= LEAST_MATCHED)
        return self._known[language]

    @functools.cached_property
    def _scale(self) -> tuple[float, float]:
        """The mean for the anchors paired wrongly, and rightly."""
        count = len(ANCHORS)
        sources, outputs = [text for text in ANCHORS for _ in range(count)], [*ANCHORS.values()] * count
        table, is_right = self._compare(sources, outputs).reshape(count, count), np.eye(count, dtype=bool)
        unrelated, close = float(table[~is_right].mean()), float(table[is_right].mean())
        if not close > unrelated:
            raise InputError(f"{self.name} cannot tell a translation from an unrelated sentence: is it multilingual?")
        return unrelated, close

    def _compare(self, sources: Sequence[str], outputs: Sequence[str]) -> np.ndarray:
        pairs = list(zip(sources, outputs, strict=True))
        uses = Counter(text for pair in pairs for text in pair)
        # A source's pairs come together, so that its vectors can soon be dropped.
        order = sorted(range(len(pairs)), key=pairs.__getitem__)
        encoded: dict[str, _Encoded] = {}
        values = np.empty(len(pairs))
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            rows = order[start : start + PAIRS_AT_ONCE]
            texts = list(dict.fromkeys(text for row in rows for text in pairs[row] if text not in encoded))
            encoded.update(zip(texts, self._encode(texts), strict=True))
            for row in rows:
                values[row] = _likeness(*(encoded[text] for text in pairs[row]))
                uses.subtract(pairs[row])
            encoded = {text: vectors for text, vectors in encoded.items() if uses[text]}
        return values

    def _encode(self, texts: Sequence[str]) -> list[_Encoded]:
        if not texts:
            return []
        found = self._model.encode(list(texts), batch_size=BATCH_SIZE, output_value=None, show_progress_bar=False)
        return list(map(_encoded, found))


def load_encoder(name: str) -> Encoder:
    """A name on the hub or a folder, in the layout of sentence-transformers. It runs on a GPU if there is one."""
    require("--similarity-model", "sentence_transformers", "language_data")
    if not name or os.path.isfile(name):
        raise InputError(f"the similarity model must be a name on the hub or a folder, not {name!r}")
    cap_hub_timeouts()
    with _quietly():
        from sentence_transformers import SentenceTransformer

        try:
            model = SentenceTransformer(name, trust_remote_code=False)
        except Exception as error:  # the hub's client, transformers and safetensors each have their own
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(f"cannot load the similarity model {name}: {reason}") from error
    return Encoder(name, model)


def _encoded(features: dict[str, Any]) -> _Encoded:
    tokens = features["token_embeddings"][features["attention_mask"].bool()].float().cpu().numpy()
    # Every token carries the whole sentence's meaning, which would hide its own.
    tokens = tokens - tokens.mean(0)
    inner = tokens[1:-1] if len(tokens) > 2 else tokens  # without the tokenizer's marks of the start and the end
    return _Encoded(_unit(features["sentence_embedding"].float().cpu().numpy()), _unit(inner))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _likeness(source: _Encoded, output: _Encoded) -> float:
    whole, cosines = source.sentence @ output.sentence, source.tokens @ output.tokens.T
    mixed = np.dot(WEIGHTS, [whole, cosines.max(0).mean(), cosines.max(1).mean()])
    # Less their mean, the tokens of a word or two have little left.
    return float(whole + min(max(cosines.shape) / FEW_TOKENS, 1) * (mixed - whole))


def _countries(language: str) -> list[str]:
    """By CLDR, and in English if it lacks the language."""
    import langcodes

    code = language if is_one_language(language) else "en"
    return [langcodes.Language.make(territory=country).territory_name(code) for country in COUNTRIES.split()]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without the libraries' notes and progress bar of loading. Their settings are put back."""
    from transformers.utils import logging as hub_logging

    logger = logging.getLogger("sentence_transformers")
    level, hub_level = logger.level, hub_logging.get_verbosity()
    hook = hub_logging.set_tqdm_hook(lambda make, args, options: make(*args, **{**options, "disable": True}))
    logger.setLevel(logging.ERROR)
    hub_logging.set_verbosity_error()
    try:
        yield
    finally:
        logger.setLevel(level)
        hub_logging.set_verbosity(hub_level)
        hub_logging.set_tqdm_hook(hook)
