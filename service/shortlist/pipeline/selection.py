"""Chooses the hits: the order, the threshold, the cap on each source, diversity and top k."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from shortlist.pipeline.candidates import Candidate, settle
from shortlist.pipeline.ranking import FusedRecall, Verdict, foreign_to, rank
from shortlist.pipeline.variety import most_marginally_relevant
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.guard import report_degradation
from shortlist.values.documents import Key
from shortlist.values.errors import Reason
from shortlist.values.requests import RetrieveRequest
from shortlist.values.results import Degradation, Outcome, Report


def select(
    request: RetrieveRequest,
    candidates: Sequence[Candidate],
    verdict: Verdict,
    fused: FusedRecall[Key],
    deadline: Deadline,
    report: Report,
) -> list[Candidate]:
    foreign = foreign_to(request.query, {it.key: it.document.text for it in candidates}) if verdict.prior else ()
    boosts = {candidate.key: candidate.boost for candidate in candidates if candidate.boost}
    ordering = rank([candidate.key for candidate in candidates], verdict, request.top_k, fused, foreign, boosts)
    report.evidence, report.prior = ordering.evidence, verdict.prior
    for place, at in enumerate(ordering.strengths, 1):
        candidates[at].rerank_rank, candidates[at].rerank_score = place, verdict.judgements[at].score
    eligible = within_source_cap([candidates[at] for at in ordering.kept], request.max_hits_per_source)
    hits = eligible[: request.top_k]
    if request.diversity and eligible:
        strengths = {candidates[at]: strength for at, strength in ordering.strengths.items()}
        hits = _diverse(request, eligible, strengths, deadline.extended(budgets.FINISHING_GRACE_S), report)
    if request.explain:
        settle(hits, Outcome.RETURNED)
        settle(eligible[: request.top_k], Outcome.TOO_SIMILAR)
        settle(eligible, Outcome.BELOW_TOP_K)
        settle(candidates, Outcome.BELOW_THRESHOLD)
    return hits


def within_source_cap(candidates: Sequence[Candidate], cap: int) -> list[Candidate]:
    """Those that are among the first `cap` of their source. A cap of 0 is none."""
    if not cap:
        return list(candidates)
    seen: Counter[tuple[str, str]] = Counter()
    within = []
    for candidate in candidates:
        seen[source := (candidate.collection, candidate.document.source)] += 1
        if seen[source] <= cap or not candidate.document.source:
            within.append(candidate)
        else:
            settle([candidate], Outcome.SOURCE_CAP)
    return within


def _diverse(
    request: RetrieveRequest,
    eligible: Sequence[Candidate],
    scored: Mapping[Candidate, float],
    deadline: Deadline,
    report: Report,
) -> list[Candidate]:
    are_all_scored = all(candidate in scored for candidate in eligible)
    strengths = [scored[candidate] if are_all_scored else -place for place, candidate in enumerate(eligible)]
    documents = [candidate.document for candidate in eligible]
    picks = most_marginally_relevant(documents, strengths, request.diversity, request.top_k, deadline)
    if len(picks) < min(len(eligible), request.top_k):
        detail = f"there was time to choose only {len(picks)} hits"
        report_degradation(report, Degradation("diversity", "mmr", Reason.DEADLINE, detail))
    in_order = dict.fromkeys([*picks, *range(len(eligible))])
    return [eligible[pick] for pick in islice(in_order, request.top_k)]
