"""Draws the overload drill's results as SVG."""

from itertools import groupby
from math import log10

_COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"]
_WIDTH, _HEIGHT, _MARGIN = 200, 150, 50
# Each panel's value, and the range and form of its axis.
_PANELS = {
    "Calls answered in time": (lambda row: row["in time"], (0, 1), "{:.0%}"),
    "Candidates reranked": (lambda row: row["reranked"], (0, 1), "{:.0%}"),
    "nDCG@10, less the fused order's": (lambda row: row["nDCG@10"] - row["fused nDCG@10"], (-0.2, 0.2), "{:+.1f}"),
}


def write_plot(path, rows):
    lines = {label: list(line) for label, line in groupby(rows, key=lambda row: row["set and models"])}
    width, parts = len(_PANELS) * (_WIDTH + _MARGIN) + _MARGIN // 2, []
    for number, (title, panel) in enumerate(_PANELS.items()):
        left = _MARGIN + number * (_WIDTH + _MARGIN)
        parts += [
            f'<g transform="translate({left} 35)">',
            _text(_WIDTH / 2, -15, title),
            *_panel(lines, *panel),
            "</g>",
        ]
    parts.append(_text(width / 2, _HEIGHT + 75, "Calls a second, as a multiple of the rate that can be fully reranked"))
    for number, (label, colour) in enumerate(zip(lines, _COLOURS, strict=False)):
        parts.append(_text(width * (number + 0.5) / len(lines), _HEIGHT + 100, label, colour=colour))
    style = 'font-family="sans-serif" font-size="12"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {_HEIGHT + 115}" {style}>'
    path.write_text("\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"]))


def _panel(lines, value_of, bounds, form):
    multiples, (low, high) = [row["× capacity"] for row in next(iter(lines.values()))], bounds

    def x(multiple):
        return log10(multiple) / log10(multiples[-1]) * _WIDTH

    def y(value):
        return (high - max(value, low)) / (high - low) * _HEIGHT

    for tick in (low, (low + high) / 2, high):
        yield f'<path d="M0 {y(tick):.0f}h{_WIDTH}" stroke="#ddd"/>'
        yield _text(-6, y(tick) + 4, form.format(tick), "end")
    yield from (_text(x(multiple), _HEIGHT + 18, multiple) for multiple in multiples)
    for line, colour in zip(lines.values(), _COLOURS, strict=False):
        points = " ".join(f"{x(row['× capacity']):.0f},{y(value_of(row)):.0f}" for row in line)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'


def _text(x, y, words, anchor="middle", colour="#222"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'
