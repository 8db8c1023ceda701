"""A run's report for a reader: as text, and as one HTML page that needs no other file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from fairseq_ext.evaluation.page import page_of
from fairseq_ext.evaluation.plots import curves_plot, swatch
from fairseq_ext.evaluation.table import aligned
from fairseq_ext.pipelines.filtering import listed

Rows = Sequence[Sequence[str]]  # the header, then the body
SPLITS = {"valid": "validation chrF2", "test": "test chrF2", "round-trip": "round-trip chrF2"}


def format_text(report: Mapping[str, Any], folder: str) -> str:
    tables = [*(_curve_rows(report, direction) for direction in report["curves"]), _comparison_rows(report)]
    if report["side_by_side"]:
        tables.append(_side_by_side_rows(report))
    delivered = [f"{folder}/{link}/model.pt is {title}." for link, title in report["delivered"].items()]
    closing = [*report["notes"], *delivered, f"The report is {folder}/report.html."]
    return "\n\n".join("\n".join(lines) for lines in [*map(aligned, tables), closing])


def format_page(report: Mapping[str, Any]) -> str:
    parts = [f"<p>{escape(note)}</p>" for note in report["notes"]]
    if report["finished"]:
        links = [["delivered", "model"], *([f"{link}/model.pt", title] for link, title in report["delivered"].items())]
        if report["side_by_side"]:
            parts += ["<h2>Teacher and student</h2>", _table(_side_by_side_rows(report))]
        parts += ["<h2>Before and after</h2>", _table(_comparison_rows(report)), "<p></p>", _table(links)]
    else:
        parts.insert(0, "<p>The run has not finished.</p>")
    parts.append('<h2>By round</h2><div class="plots">')
    for direction, curves in report["curves"].items():
        plot = curves_plot(f"{direction}: {SPLITS[report['chosen_on']]}", list(curves.values()), "round")
        parts.append(f'<div class="panel">{plot}{_table(_curve_rows(report, direction), legend=True)}</div>')
    parts.append("</div>")
    if report["labels"]:
        rows = [
            [str(store["round"]), store["direction"], f"{store['sentences']:,}", listed(Counter(store["dropped"]))]
            for store in report["labels"]
        ]
        parts += ["<h2>Labels</h2>", _table([["round", "direction", "sentences", "dropped"], *rows])]
    return page_of(f"fairseq-ext {report['command']}", parts)


def _curve_rows(report: Mapping[str, Any], direction: str) -> Rows:
    curves = report["curves"][direction]
    header = [f"{SPLITS[report['chosen_on']]}, {direction}", *map(str, range(max(map(len, curves.values()))))]
    return [header, *([name, *(f"{score:.2f}" for score in scores)] for name, scores in curves.items())]


def _comparison_rows(report: Mapping[str, Any]) -> Rows:
    rows = [[SPLITS[report["compared_on"]], "before", "after", "gain", "p"]]
    for comparison in report["comparisons"]:
        before, after = comparison["before"], comparison["after"]
        numbers = f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}", f"{comparison['p_value']:.3f}"
        rows.append([f"{comparison['direction']}, {comparison['name']}", *numbers])
    return rows


def _side_by_side_rows(report: Mapping[str, Any]) -> Rows:
    teacher, student = systems = report["side_by_side"]
    layouts = {
        "chrf": (SPLITS[report["compared_on"]], "{:.2f}"),
        "lines_per_second": (f"lines a second on {teacher['device']}", "{:,.1f}"),
        "parameters": ("parameters", "{:,}"),
        "beam": ("beam", "{}"),
    }
    contrasts = {"chrf": f"{student['chrf'] - teacher['chrf']:+.2f}", "beam": ""}
    rows = [["", *(system["name"] for system in systems), "change"]]
    for key, (label, layout) in layouts.items():
        change = contrasts[key] if key in contrasts else f"{student[key] / teacher[key]:.3g}×"
        rows.append([label, *(layout.format(system[key]) for system in systems), change])
    return rows


def _table(rows: Rows, *, legend: bool = False) -> str:
    header, *body = ([escape(cell) for cell in row] for row in rows)
    lines = [
        f"<tr><th>{swatch(index) * legend}{label}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for index, (label, *cells) in enumerate(body)
    ]
    top = "".join(f"<th>{cell}</th>" for cell in header)
    return f'<table class="summary"><thead><tr>{top}</tr></thead><tbody>{"".join(lines)}</tbody></table>'
