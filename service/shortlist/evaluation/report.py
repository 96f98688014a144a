"""An evaluation as one HTML page that needs nothing else: its plots are inline SVG."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from shortlist.evaluation import wording
from shortlist.evaluation.advice import Advice
from shortlist.evaluation.evaluate import Evaluation

_TICKS = 5


@dataclass(frozen=True, slots=True)
class _Plot:
    """Positions are shares of the plot's width and height."""

    title: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    mark: float | None


def render(evaluation: Evaluation, command: Callable[[Advice], str]) -> str:
    """`command` gives the line that applies a piece of advice."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files("shortlist.evaluation") / "report.html").read_text("utf-8"))
    return template.render(evaluation=evaluation, wording=wording, plots=_plots, command=command)


def _plots(advice: Advice) -> list[_Plot]:
    depths, thresholds, chosen = advice.sweep.curve, advice.calibration.curve, advice.calibration.held_out
    by_depth = {
        "tuning half": [(point.depth, point.tuning) for point in depths],
        "held-out half": [(point.depth, point.held_out) for point in depths],
    }
    by_threshold: dict[str, Sequence[tuple[float, float | None]]] = {
        "precision": [(point.threshold, point.precision) for point in thresholds],
        "share answered": [(point.threshold, point.answered) for point in thresholds],
    }
    return [
        _plot("nDCG@10 by rerank depth", by_depth, advice.sweep.knee.depth),
        _plot("Precision by min_rerank_score (tuning half)", by_threshold, chosen.threshold if chosen else None),
    ]


def _plot(title: str, series: Mapping[str, Sequence[tuple[float, float | None]]], mark: float | None) -> _Plot:
    lines = {name: [(x, y) for x, y in points if y is not None] for name, points in series.items()}
    xs, ys = zip(*[point for points in lines.values() for point in points] or [(0, 0)], strict=True)
    left, width = min(xs), max(xs) - min(xs) or 1
    bottom = max(min(ys) - 0.01, 0)
    height = min(max(ys) + 0.01, 1) - bottom
    shares = [tick / (_TICKS - 1) for tick in range(_TICKS)]
    return _Plot(
        title,
        {name: [((x - left) / width, (y - bottom) / height) for x, y in points] for name, points in lines.items()},
        [(share, f"{left + share * width:.3g}") for share in shares],
        [(share, f"{bottom + share * height:.3f}") for share in shares],
        None if mark is None else (mark - left) / width,
    )
