"""Finds the `min_rerank_score` at which a wanted share of the answered questions are answered rightly.

A question is answered when a hit passes the threshold, and rightly when a relevant one is among those that do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.values.requests import DEFAULT_TOP_K

# A precision measured on fewer answers than this is luck.
_MIN_ANSWERED = 5

# A question's candidates in their final order, as (rerank score, is relevant).
Judged = Sequence[tuple[float, bool]]


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    threshold: float
    answered: float
    precision: float | None


@dataclass(frozen=True, slots=True)
class Calibration:
    """`held_out` is None when no threshold reached the wanted precision."""

    wanted_precision: float
    curve: Sequence[OperatingPoint]
    held_out: OperatingPoint | None


def calibrate(tuning: Sequence[Judged], held_out: Sequence[Judged], wanted: float) -> Calibration:
    # The best score of each question decides whether it is answered, and a relevant one's whether rightly.
    edges = {max(score for score, _ in judged) for judged in tuning if judged}
    edges |= {score for judged in tuning for score, is_relevant in judged if is_relevant}
    curve = [_operating_point(tuning, threshold) for threshold in sorted(set(map(_rounded_down, edges)))]
    for point in curve:
        if (point.precision or 0) >= wanted and round(point.answered * len(tuning)) >= _MIN_ANSWERED:
            return Calibration(wanted, curve, _operating_point(held_out, point.threshold))
    return Calibration(wanted, curve, None)


def _operating_point(questions: Sequence[Judged], threshold: float) -> OperatingPoint:
    hits = [
        [is_relevant for score, is_relevant in question if score >= threshold][:DEFAULT_TOP_K] for question in questions
    ]
    answered = sum(map(bool, hits))
    return OperatingPoint(threshold, answered / max(len(hits), 1), sum(map(any, hits)) / answered if answered else None)


def _rounded_down(score: float) -> float:
    return math.floor(score * 10_000) / 10_000
