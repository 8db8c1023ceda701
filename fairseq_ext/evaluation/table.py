"""The summary: a row for each measure and a column for each system."""

from collections.abc import Sequence

from fairseq_ext.evaluation.results import METRIC_NAMES, Result
from fairseq_ext.judging.language_id import KINDS


def format_table(results: Sequence[Result]) -> str:
    return "\n".join([*aligned(summary_rows(results)), "", *signature_lines(results)]).rstrip()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Labels to the left, and all else to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def summary_rows(results: Sequence[Result]) -> list[list[str]]:
    """The header, then the body. A label that starts with spaces details the row above."""
    columns = [_column(result) for result in results]
    labels = [label for label, _ in columns[0]]
    return [list(row) for row in zip(labels, *([cell for _, cell in column] for column in columns), strict=True)]


def signature_lines(results: Sequence[Result]) -> list[str]:
    return [f"{METRIC_NAMES[key]}: {measure.signature}" for key, measure in results[0].measures.items()]


def _column(result: Result) -> list[tuple[str, str]]:
    def count(lines: Sequence[int]) -> str:
        return f"{len(lines)} ({len(lines) / result.lines:.1%})"

    cells = [(f"{result.lines} lines", result.name)]
    for key, measure in result.measures.items():
        value = f"{measure.score:.{4 if key == 'comet' else 2}f}"
        if measure.interval is None:
            cells.append((METRIC_NAMES[key], value))
        else:
            cells.append((METRIC_NAMES[key], f"{value} ± {measure.interval:.2f}"))
            cells.append(("  p", "baseline" if measure.p_value is None else f"{measure.p_value:.4f}"))
    for name, lines in result.findings().items():
        if name != "off-target":
            cells.append((name, count(lines)))
        elif result.target_known:
            cells += [(name, count(lines)), *((f"  {kind}", count(result.off_target_lines(kind))) for kind in KINDS)]
        else:
            cells.append((name, "unknown"))
    return cells
