"""Traces each document through the stages of one Retrieve."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from shortlist.pipeline.candidates import Candidate
from shortlist.values.checkpoints import checkpointed
from shortlist.values.documents import Document, Key, Scope
from shortlist.values.filters import check
from shortlist.values.results import Explanation, Outcome, Recall, Recalled


def recall_places(recalled: Sequence[Recalled[Key]], keys: Container[Key]) -> Mapping[Key, list[Recall]]:
    places: defaultdict[Key, list[Recall]] = defaultdict(list)
    for ranked in recalled:
        for rank, (key, score) in enumerate(ranked.matches, 1):
            if key in keys:
                places[key].append(Recall(ranked.channel, rank, score, ranked.variant))
    return places


def explain(
    read: Sequence[Candidate], recalled: Sequence[Recalled[Key]], fused: Mapping[Key, float]
) -> list[Explanation]:
    """Only documents that were read, and so checked against the scope, are listed."""
    by_key = {candidate.key: candidate for candidate in read}
    places = recall_places(recalled, by_key)
    return [
        Explanation(
            candidate.collection,
            candidate.document.id,
            candidate.outcome or Outcome.BELOW_CANDIDATES,
            places[candidate.key],
            rank,
            fused[candidate.key],
            candidate.rerank_rank,
            candidate.rerank_score,
            candidate.boost,
        )
        for rank, candidate in enumerate((by_key[key] for key in checkpointed(fused) if key in by_key), 1)
    ]


def why_not_recalled(readable: Document | None, scope: Scope) -> Outcome:
    if readable is None:
        return Outcome.NOT_FOUND
    return (
        Outcome.NOT_RECALLED
        if scope.filter is None or check(scope.filter, readable.filterable)
        else Outcome.FILTERED_OUT
    )
