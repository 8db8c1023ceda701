"""What a translation keeps of its source's names, numbers and spans, and what it invents."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_ext.text.spans import ANY_KIND, HANDLE, POSITIONAL, WORD, mark_spans

VERBATIM_KINDS = (WORD, POSITIONAL, HANDLE)  # a translator may translate a hashtag, and leave out emphasis or an emoji
_MAY_BE_RESPELT = re.compile(r"\w+\.\w+|&#?\w+;")  # a site's name, as "weather.com", and an entity


class Fidelity(NamedTuple):
    wanted: int = 0  # how many the source has
    lost: tuple[str, ...] = ()  # as the source writes them
    invented: tuple[str, ...] = ()  # as the translation writes them
    is_changed: bool = False  # beyond what a good translator would do

    @property
    def score(self) -> float:
        """1 if all are kept and none is invented, and 0 if none is kept."""
        everything = self.wanted + len(self.invented)
        return (self.wanted - len(self.lost)) / everything if everything else 1.0

    def is_worse_than(self, other: "Fidelity") -> bool:
        """Whether it loses one that the other translation of its source keeps, or invents more."""
        return not set(self.lost) <= set(other.lost) or len(self.invented) > len(other.invented)

    @staticmethod
    def of_all(parts: Sequence["Fidelity"]) -> "Fidelity":
        wanted, lost, invented, is_changed = zip(*parts, strict=True)
        return Fidelity(sum(wanted), sum(lost, ()), sum(invented, ()), any(is_changed))


def compare_spans(source: str, output: str) -> Fidelity:
    """Links, handles, placeholders, markup and emoji should be there as they were."""
    marked = mark_spans(source)
    if not marked.spans:
        return Fidelity()
    kinds = {
        span: kind for span, kind in zip(marked.spans, ANY_KIND.findall(marked.text), strict=False) if span.strip()
    }
    lost = tuple(span for span, kind in kinds.items() if not _is_kept(span, kind, output))
    is_changed = any(kinds[span] in VERBATIM_KINDS and not _MAY_BE_RESPELT.fullmatch(span) for span in lost)
    return Fidelity(len(kinds), lost, (), is_changed)


def _is_kept(span: str, kind: str, output: str) -> bool:
    if kind == HANDLE:  # @anna is not @ann
        return bool(re.search(rf"{re.escape(span)}(?![A-Za-z\d_])", output))
    return span in output
