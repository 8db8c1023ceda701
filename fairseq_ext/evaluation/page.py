"""One HTML page that needs no other file and runs no script."""

from collections.abc import Sequence
from html import escape

import regex

from fairseq_ext.evaluation.corpus import Corpus
from fairseq_ext.evaluation.plots import chrf_plot, findings_plot, swatch
from fairseq_ext.evaluation.results import Result
from fairseq_ext.evaluation.table import signature_lines, summary_rows

MOST_LINES = 2000  # browsers lay out longer tables slowly

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>TITLE</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 90rem; padding: 0 1.5rem }
table { border-collapse: collapse }
th, td { border-bottom: 1px solid #8884; padding: .3rem .7rem; text-align: start; vertical-align: top }
.summary :is(td, thead th + th) { font-variant-numeric: tabular-nums; text-align: end }
.summary .detail { font-weight: normal; padding-left: 1.8rem }
.signatures, small { font-size: .8rem; opacity: .75 }
.swatch { display: inline-block; height: .7em; margin-right: .4em; width: .7em }
.plots { display: flex; flex-wrap: wrap; gap: 2rem }
figure, .panel { flex: 0 1 36rem; margin: 1rem 0 }
figcaption { font-weight: 600 }
svg text { fill: currentColor; font-size: 12px }
.grid { stroke: #8884 } .limit { stroke: #888; stroke-dasharray: 4 }
.sentences { overflow-wrap: anywhere; table-layout: fixed; width: 100% }
.sentences thead th { background: Canvas; position: sticky; top: 0; z-index: 1 }
.sentences th:first-child { width: 4em }
.sentences p { margin: 0; max-height: 14em; overflow-y: auto }
.flagged { background: #d55e0018 }
mark { background: #b34700; border-radius: 3px; color: white; font-size: .75rem; padding: 0 .4em; white-space: nowrap }
</style></head><body><h1>TITLE</h1>"""


def format_page(corpus: Corpus, results: Sequence[Result]) -> str:
    plots = findings_plot(results) + (chrf_plot(results) if corpus.reference else "")
    signatures = "<br>".join(map(escape, signature_lines(results)))
    parts = [_summary(results), f'<p class="signatures">{signatures}</p>', f'<div class="plots">{plots}</div>']
    return page_of("Translation scores", [*parts, _flagged_sentences(corpus, results)])


def page_of(title: str, parts: Sequence[str]) -> str:
    return "\n".join([_HEAD.replace("TITLE", escape(title)), *parts, "</body></html>\n"])


def _summary(results: Sequence[Result]) -> str:
    header, *body = summary_rows(results)
    rows = [
        f'<tr><th class="{"detail" if label.startswith(" ") else "measure"}">{escape(label)}</th>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in body
    ]
    return _table("summary", header[:1], results, rows)


def _flagged_sentences(corpus: Corpus, results: Sequence[Result]) -> str:
    flagged = [result.flagged() for result in results]
    numbers = sorted(set().union(*flagged))
    heading = f"<h2>Flagged lines: {len(numbers)}</h2>"
    if not numbers:
        return heading
    if len(numbers) > MOST_LINES:
        heading += f"<p>The first {MOST_LINES} are shown. The JSON output lists them all.</p>"
    given = {name: text for name, text in {"source": corpus.source, "reference": corpus.reference}.items() if text}
    rows = []
    for number in numbers[:MOST_LINES]:
        cells = [f"<td>{_sentence(text.lines[number - 1])}</td>" for text in given.values()]
        for system, result, reasons in zip(corpus.systems, results, flagged, strict=True):
            cells.append(_translation(system.lines[number - 1], number, result, reasons.get(number, [])))
        rows.append(f"<tr><th>{number}</th>{''.join(cells)}</tr>")
    return heading + _table("sentences", ["line", *given], results, rows)


def _translation(line: str, number: int, result: Result, reasons: Sequence[str]) -> str:
    labels = [f"{reason}: {result.off_target[number]}" if reason == "off-target" else reason for reason in reasons]
    notes = [f"<mark>{escape(label)}</mark>" for label in labels]
    if result.sentence_chrf:
        notes.append(f"<small>chrF2 {result.sentence_chrf[number - 1]:.1f}</small>")
    return f'<td class="{"flagged" if reasons else "clean"}">{_sentence(line)}{" ".join(notes)}</td>'


def _sentence(line: str) -> str:
    # By most letters: dir="auto" goes by the first, and an Urdu sentence may open with a Latin name.
    direction = "rtl" if len(_RIGHT_TO_LEFT.findall(line)) > len(_LEFT_TO_RIGHT.findall(line)) else "ltr"
    return f'<p dir="{direction}">{escape(line)}</p>'


def _table(kind: str, labels: Sequence[str], results: Sequence[Result], rows: Sequence[str]) -> str:
    header = [f"<th>{escape(label)}</th>" for label in labels] + [
        f"<th>{swatch(index)}{escape(result.name)}</th>" for index, result in enumerate(results)
    ]
    body = "\n".join(rows)
    return f'<table class="{kind}"><thead><tr>{"".join(header)}</tr></thead><tbody>\n{body}\n</tbody></table>'
