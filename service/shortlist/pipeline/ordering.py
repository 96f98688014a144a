"""Turns a reranker's verdict into an order, and holds it against the threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.pipeline.rerank_chain import Verdict
from shortlist.values.results import Evidence

_SMALLEST_SHARE = 1e-3


@dataclass(frozen=True, slots=True)
class Ordering:
    """Candidates are named by position. `strengths` has the scored ones, best first, whether kept or not."""

    kept: list[int]
    strengths: dict[int, float]
    evidence: Evidence


def recall_bonus(fusion_scores: Sequence[float], prior: float) -> list[float]:
    """What is added to each candidate's logit: nothing for the best fused, and less than nothing for the others."""
    best = max(fusion_scores, default=0) or 1
    return [prior * math.log(max(score / best, _SMALLEST_SHARE)) for score in fusion_scores]


def order(count: int, verdict: Verdict, fusion_scores: Sequence[float] = ()) -> Ordering:
    """Scored candidates first, then the rest as they were. The prior applies only where there are `fusion_scores`."""
    judged = verdict.judgements
    strengths = {position: judgement.score for position, judgement in judged.items()}
    tie_breaks = {position: judgement.strength for position, judgement in judged.items()}
    if fusion_scores and verdict.prior:
        bonus = recall_bonus(fusion_scores, verdict.prior)
        strengths = {position: strength + bonus[position] for position, strength in tie_breaks.items()}
    scored = sorted(judged, key=lambda position: (-strengths[position], -tie_breaks[position], position))
    strengths = {position: strengths[position] for position in scored}
    if verdict.min_score is None:
        return Ordering(scored + [each for each in range(count) if each not in judged], strengths, Evidence.UNCHECKED)
    if passed := [position for position in scored if judged[position].score >= verdict.min_score]:
        return Ordering(passed, strengths, Evidence.SUFFICIENT)
    if verdict.is_complete:
        return Ordering([], strengths, Evidence.INSUFFICIENT)
    return Ordering(list(range(count)), strengths, Evidence.UNCHECKED)
