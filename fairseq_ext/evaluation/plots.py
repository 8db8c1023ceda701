"""The pages' plots, as inline SVG."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from html import escape

from fairseq_ext.evaluation.results import Result

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999", "#f0e442")
_WIDTH = 520


def colour(system: int) -> str:
    return _COLOURS[system % len(_COLOURS)]


def swatch(system: int) -> str:
    return f'<span class="swatch" style="background: {colour(system)}"></span>'


def findings_plot(results: Sequence[Result]) -> str:
    """A group of bars for each check: the share of lines that it picked."""
    shares = [{name: len(lines) / result.lines for name, lines in result.findings().items()} for result in results]
    names = [name for name in shares[0] if name != "off-target" or results[0].target_known]
    largest = max(share for system in shares for share in system.values()) or 1
    left, longest, bar = 110, 350, 16
    shapes, top = [], 8
    for name in names:
        shapes.append(_label(left - 8, top + bar * len(results) / 2 + 4, name, "end"))
        for index, system in enumerate(shares):
            length = max(system[name] / largest * longest, 1)
            shapes.append(
                f'<rect x="{left}" y="{top}" width="{length:.1f}" height="{bar - 2}" fill="{colour(index)}"/>'
            )
            shapes.append(_label(left + length + 6, top + 12, f"{system[name]:.1%}", "start"))
            top += bar
        top += 14
    return _figure("Share of lines that each check picks", shapes, top)


def chrf_plot(results: Sequence[Result]) -> str:
    """A curve for each system. Hallucinations are its rise at the far left."""

    def x(chrf: float) -> float:
        return 50 + chrf * 4.5

    def y(percent: float) -> float:
        return 220 - percent * 2.1

    shapes = []
    for tick in range(0, 101, 25):
        shapes.append(f'<path class="grid" d="M{x(0)},{y(tick)}H{x(100)}"/>')
        shapes += [_label(x(0) - 6, y(tick) + 4, f"{tick}%", "end"), _label(x(tick), y(0) + 18, str(tick), "middle")]
    shapes += [f'<path class="limit" d="M{x(limit)},{y(0)}V{y(100)}"/>' for limit in results[0].chrf_below]
    for index, result in enumerate(results):
        scores = sorted(result.sentence_chrf)
        points = " ".join(f"{x(at)},{y(100 * bisect_right(scores, at) / len(scores)):.1f}" for at in range(101))
        shapes.append(_curve(points, index))
    shapes.append(_label(x(50), y(0) + 36, "sentence chrF2", "middle"))
    return _figure("Share of lines at or under a chrF2 (lower is better)", shapes, 265)


def curves_plot(caption: str, curves: Sequence[Sequence[float]], axis: str) -> str:
    """Each curve has a value for 0, 1, 2 and so on."""
    lowest, highest, last = min(map(min, curves)), max(map(max, curves)), max(map(len, curves)) - 1
    step = max(math.ceil((highest - lowest) / 5), 1)
    ticks = range(math.floor(lowest / step) * step, math.floor(highest / step + 1) * step + 1, step)

    def x(number: int) -> float:
        return 50 + 450 * number / max(last, 1)

    def y(value: float) -> float:
        return round(220 - 210 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    shapes = [_label(x(number), 238, str(number), "middle") for number in range(0, last + 1, last // 12 + 1)]
    for tick in ticks:
        shapes += [f'<path class="grid" d="M50,{y(tick)}H500"/>', _label(44, y(tick) + 4, str(tick), "end")]
    for index, curve in enumerate(curves):
        points = [(x(number), y(value)) for number, value in enumerate(curve)]
        shapes.append(_curve(" ".join(f"{a:.1f},{b}" for a, b in points), index))
        shapes += [f'<circle cx="{a:.1f}" cy="{b}" r="3" fill="{colour(index)}"/>' for a, b in points]
    return _figure(escape(caption), [*shapes, _label(275, 256, axis, "middle")], 265)


def _curve(points: str, system: int) -> str:
    return f'<polyline points="{points}" fill="none" stroke="{colour(system)}" stroke-width="2"/>'


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _figure(caption: str, shapes: Sequence[str], height: int) -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{caption}">{"".join(shapes)}</svg>'
    return f"<figure><figcaption>{caption}</figcaption>{svg}</figure>"
