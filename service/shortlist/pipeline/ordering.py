"""Turns a reranker's verdict into an order, and holds it against the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.pipeline.rerank_chain import Verdict
from shortlist.values.results import Evidence


@dataclass(frozen=True, slots=True)
class Ordering:
    """Candidates are named by position. `strengths` has the scored ones, best first, whether kept or not."""

    kept: list[int]
    strengths: dict[int, float]
    evidence: Evidence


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
