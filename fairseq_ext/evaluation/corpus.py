"""Sources, references and the systems' translations, line for line."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.fairseq_log import FairseqLog, is_log
from fairseq_ext.text.corpora import refuse_table
from fairseq_ext.text.lines import read_lines, read_raw_lines
from fairseq_ext.text.packed_lines import PackedLines


@dataclass(frozen=True)
class Text:
    name: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Corpus:
    """The first system is the baseline."""

    source: Text
    systems: Sequence[Text]
    reference: Text | None = None

    def __post_init__(self) -> None:
        count = len(self.source.lines)
        for text in filter(None, [*self.systems, self.reference]):
            if len(text.lines) != count:
                raise InputError(
                    f"{text.name} has {len(text.lines)} lines but {self.source.name} has {count}: "
                    "they must match line for line"
                )
        if not count:
            raise InputError(f"{self.source.name} is empty")


def read_corpus(
    hypotheses: Sequence[str], source: str | None = None, reference: str | None = None, *, as_written: bool = False
) -> Corpus:
    """Each file is plain text or a fairseq log. A log as first hypothesis stands in for the files not given.

    Lines are stripped and put in Unicode's NFC form, unless they are wanted `as_written`.
    """
    # Each is read once, since it may be a pipe.
    paths = dict.fromkeys([*hypotheses, source, reference])
    files = {path: _read(path, as_written) for path in paths if path is not None}
    first = files[hypotheses[0]]
    if source is None:
        if not isinstance(first, FairseqLog):
            raise InputError(f"--src is needed, since {hypotheses[0]} is not a fairseq log with translations")
        source = hypotheses[0]
    if reference is None and isinstance(first, FairseqLog) and first.has("T"):
        reference = hypotheses[0]

    def text(path: str, kind: str) -> Text:
        file = files[path]
        return Text(path, file.sentences(kind) if isinstance(file, FairseqLog) else file)

    return aligned(
        text(source, "S"), [text(path, "D") for path in hypotheses], None if reference is None else text(reference, "T")
    )


def aligned(source: Text, systems: Sequence[Text], reference: Text | None) -> Corpus:
    """Drops the blank lines that an editor left at the end of some files, where the others have ended."""
    texts = [source, *systems, *filter(None, [reference])]
    for text in texts:
        refuse_table(text.name, map(str.strip, text.lines))
    count = min(len(text.lines) for text in texts)
    if any(line.strip() for text in texts for line in text.lines[count:]):
        return Corpus(source, systems, reference)  # which refuses them, with their true lengths

    def cut(text: Text) -> Text:
        return text if len(text.lines) == count else Text(text.name, PackedLines(itertools.islice(text.lines, count)))

    return Corpus(cut(source), list(map(cut, systems)), reference and cut(reference))


def _read(path: str, as_written: bool) -> Sequence[str] | FairseqLog:
    lines = PackedLines(read_raw_lines(path) if as_written else read_lines(path))
    return FairseqLog(path, lines) if is_log(lines) else lines
