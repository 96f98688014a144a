"""Turns a reranker's verdict into an order, and holds it against the threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shortlist.models.settings import Scale
from shortlist.values.results import Evidence

_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True, slots=True)
class Judgement:
    """`score` is what callers see. `strength` orders alike, on a scale to which a prior can be added."""

    score: float
    strength: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """Judgements by candidate position. `is_complete` when every candidate that has any text was judged."""

    judgements: Mapping[int, Judgement]
    is_complete: bool = False
    min_score: float | None = None
    prior: float = 0


@dataclass(frozen=True, slots=True)
class Ordering:
    """Candidates are named by position. `strengths` has the scored ones, best first, whether kept or not."""

    kept: list[int]
    strengths: dict[int, float]
    evidence: Evidence


def judge(value: float, scale: Scale) -> Judgement:
    if scale == "logit":
        return Judgement(math.exp(min(value, 0)) / (1 + math.exp(-abs(value))), value)
    if scale == "probability" and 0 <= value <= 1:
        return Judgement(value, math.log(max(value, _SMALLEST_PROBABILITY) / max(1 - value, _SMALLEST_PROBABILITY)))
    return Judgement(value, value)


def order(count: int, verdict: Verdict, support: Sequence[float] = ()) -> Ordering:
    """Scored candidates first, then the rest as they were. The prior applies only where recall gave `support`."""
    judged = verdict.judgements
    strengths = {position: judgement.score for position, judgement in judged.items()}
    tie_breaks = {position: judgement.strength for position, judgement in judged.items()}
    if support and verdict.prior:
        strengths = {
            position: strength + verdict.prior * support[position] for position, strength in tie_breaks.items()
        }
    scored = sorted(judged, key=lambda position: (-strengths[position], -tie_breaks[position], position))
    strengths = {position: strengths[position] for position in scored}
    if verdict.min_score is None:
        return Ordering(scored + [each for each in range(count) if each not in judged], strengths, Evidence.UNCHECKED)
    if passed := [position for position in scored if judged[position].score >= verdict.min_score]:
        return Ordering(passed, strengths, Evidence.SUFFICIENT)
    if verdict.is_complete:
        return Ordering([], strengths, Evidence.INSUFFICIENT)
    return Ordering(list(range(count)), strengths, Evidence.UNCHECKED)
