"""Scores for clients that expect one from 0 to 1 for everything, and that sort by it again."""

from collections.abc import Sequence
from itertools import accumulate

from shortlist.pipeline.ranking import judge
from shortlist.v1 import report_pb2
from shortlist.v1.retrieval_pb2 import RerankResponse, RetrieveResponse

DEGRADED_HEADER = "Shortlist-Degraded"

# Where nothing was scored, the first gets just under this: no claim that it is relevant, nor that it is not.
_UNKNOWN = 0.5
_SMALLEST = 1e-12
_STEP_DOWN = 1 - 1e-6


def falling_scores(scores: Sequence[float | None]) -> list[float]:
    """Unscored ones, which come last, share the room below the lowest real score. None is above an earlier one."""
    real = [score for score in scores if score is not None]
    if not all(0 <= score <= 1 for score in real):
        real = [judge(score, "logit").score for score in real]
    falling = list(accumulate((max(score, _SMALLEST) for score in real), _no_higher))
    ceiling, unscored = falling[-1] if falling else _UNKNOWN, len(scores) - len(real)
    return falling + [ceiling * (unscored - at) / (unscored + 1) for at in range(unscored)]


def warnings_of(response: RerankResponse | RetrieveResponse) -> list[str]:
    report = response.rerank_report
    warnings = [f"{it.stage} {it.dependency}: {it.detail}" for it in response.degradations]
    if report.scored < report.candidates:
        unscored = report.candidates - report.scored
        warnings.append(f"{unscored} of {report.candidates} documents were not scored; their scores only keep an order")
    return warnings


def headers_of(response: RerankResponse | RetrieveResponse) -> dict[str, str]:
    report = response.rerank_report
    headers = {"Shortlist-Scored": f"{report.scored}/{report.candidates}", "Shortlist-Trace-Id": response.trace_id}
    reasons = (report_pb2.DegradationReason.Name(degradation.reason) for degradation in response.degradations)
    if degraded := ", ".join(dict.fromkeys(reason.removeprefix("DEGRADATION_REASON_").lower() for reason in reasons)):
        headers[DEGRADED_HEADER] = degraded
    return headers


def _no_higher(earlier: float, score: float) -> float:
    return score if score <= earlier else earlier * _STEP_DOWN
