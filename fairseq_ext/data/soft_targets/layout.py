"""The store's files, byte by byte. docs/formats.md describes them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.text.outputs import atomic_text

FORMAT, VERSION = "fairseq-ext soft targets", 1
MANIFEST, SYMBOLS = "store.json", "symbols.json.gz"
# What `made_with` calls the input of `translate`: its lines as they were, or their sentences.
WHOLE_LINES, SPLIT_TEXT = "text", "sentences"
NUMBER = np.dtype("<u4")  # of a sentence
INDEX = np.dtype([("sentence", NUMBER), ("source_length", "<u2"), ("target_length", "<u2"), ("crc32", "<u4")])
TOKEN, HALF, SINGLE = np.dtype("<u4"), np.dtype("<f2"), np.dtype("<f4")


class Sentence(NamedTuple):
    """S source tokens and T target tokens. A sentence that was skipped for its length has none of either."""

    source: np.ndarray  # (S,), without tags or special tokens
    target: np.ndarray  # (T,), without leading tags, with its end token
    top_tokens: np.ndarray  # (T, k), best first
    top_log_probs: np.ndarray  # (T, k); -inf where fewer than k tokens were possible
    token_scores: np.ndarray  # of the leading tags and the target, as the P- line prints them
    score: float


_NOTHING = np.empty(0)
SKIPPED = Sentence(_NOTHING, _NOTHING, _NOTHING, _NOTHING, _NOTHING, 0.0)


@dataclass(frozen=True)
class Manifest:
    k: int
    words: int  # the size of the larger vocabulary
    fingerprints: dict[str, str]  # of the source and the target dictionary
    source_lang: str
    target_lang: str
    lead: list[int]  # the tags that the teacher had before each translation
    closing: list[int]  # the tokens that the teacher ended each translation with
    made_with: dict[str, Any]
    sentences: int | None = None  # how many a whole store has; not known while a stream is read

    @staticmethod
    def read(folder: Path) -> "Manifest":
        try:
            saved = json.loads((folder / MANIFEST).read_bytes())
            if saved.pop("format") != FORMAT:
                raise ValueError
            if (version := saved.pop("version")) <= VERSION:
                return Manifest(**saved)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{folder} is not a store of soft targets: it has no {MANIFEST}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"the store {folder} is damaged: {MANIFEST} cannot be read") from None
        raise InputError(f"the store {folder} has format {version}, from a newer fairseq-ext: upgrade to read it")

    def write(self, folder: Path) -> None:
        with atomic_text(folder / MANIFEST) as file:
            print(json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1), file=file)

    @property
    def token_bytes(self) -> int:
        return 2 if self.words <= 2**16 else 3 if self.words <= 2**24 else 4

    def record_sizes(self, index: np.ndarray) -> np.ndarray:
        lengths = (index[name].astype(np.int64) for name in ("source_length", "target_length"))
        tokens, halves = self._counts(*lengths)
        return tokens * self.token_bytes + halves * HALF.itemsize + SINGLE.itemsize

    def pack(self, sentence: Sentence) -> bytes:
        tokens = np.concatenate([np.ravel(part) for part in sentence[:3]]).astype(TOKEN)
        halves = np.concatenate([np.ravel(sentence.top_log_probs), sentence.token_scores]).astype(HALF)
        low_bytes = tokens.view(np.uint8).reshape(-1, TOKEN.itemsize)[:, : self.token_bytes]
        return low_bytes.tobytes() + halves.tobytes() + np.array(sentence.score, SINGLE).tobytes()

    def unpack(self, record: memoryview, source_length: int, target_length: int) -> Sentence:
        count, half_count = self._counts(source_length, target_length)
        wide = np.zeros((count, TOKEN.itemsize), np.uint8)
        wide[:, : self.token_bytes] = np.frombuffer(record, np.uint8, count * self.token_bytes).reshape(
            count, self.token_bytes
        )
        tokens, halves = wide.view(TOKEN).ravel(), np.frombuffer(record, HALF, half_count, count * self.token_bytes)
        written, shape = source_length + target_length, (target_length, self.k)
        return Sentence(
            tokens[:source_length],
            tokens[source_length:written],
            tokens[written:].reshape(shape),
            halves[: target_length * self.k].reshape(shape),
            halves[target_length * self.k :],
            float(np.frombuffer(record[-SINGLE.itemsize :], SINGLE)[0]),
        )

    def _counts(self, source_length: Any, target_length: Any) -> tuple[Any, Any]:
        """How many token ids and how many float16 numbers a record has."""
        per_target = target_length * (self.k + 1)
        return source_length + per_target, per_target + len(self.lead) * (target_length > 0)
