"""The recalled documents that a Retrieve has read, and what became of each."""

from collections.abc import Iterable
from dataclasses import dataclass

from shortlist.values.documents import Document, Key
from shortlist.values.results import Outcome


@dataclass(slots=True, eq=False)
class Candidate:
    key: Key
    collection: str
    document: Document
    boost: float = 0
    rerank_rank: int | None = None
    rerank_score: float | None = None
    outcome: Outcome | None = None


def settle(candidates: Iterable[Candidate], outcome: Outcome) -> None:
    """The first thing to drop a candidate is what counts."""
    for candidate in candidates:
        candidate.outcome = candidate.outcome or outcome
