"""Answers, and the account of how they were made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from shortlist.values.collections import NOOP, Reading
from shortlist.values.documents import Document, Key, Span
from shortlist.values.errors import Reason


class Evidence(Enum):
    SUFFICIENT = auto()
    INSUFFICIENT = auto()
    UNCHECKED = auto()
    INCONCLUSIVE = auto()


class SkipReason(Enum):
    NOOP_REQUESTED = auto()
    NOTHING_TO_RERANK = auto()
    DEGRADED = auto()
    FEW_CANDIDATES = auto()
    CHANNELS_AGREE = auto()


class Outcome(Enum):
    RETURNED = auto()
    NOT_FOUND = auto()
    FILTERED_OUT = auto()
    NOT_RECALLED = auto()
    BELOW_CANDIDATES = auto()
    BELOW_THRESHOLD = auto()
    SOURCE_CAP = auto()
    TOO_SIMILAR = auto()
    BELOW_TOP_K = auto()


@dataclass(frozen=True, slots=True)
class Degradation:
    stage: str
    dependency: str
    reason: Reason
    detail: str


@dataclass(slots=True)
class Report:
    """Filled in by each stage as one request passes through it."""

    degradations: list[Degradation] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    reranker: str = NOOP
    evidence: Evidence = Evidence.UNCHECKED
    candidates: int = 0
    scored: int = 0
    clipped_ids: Sequence[str] = ()
    reading: Reading | None = None
    skip_reason: SkipReason | None = None
    prior: float = 0
    embed_tokens: int = 0
    rerank_tokens: int = 0
    cached_scores: int = 0
    expanded_query: str = ""


@dataclass(slots=True)
class Recalled[K: (str, Key)]:
    """What one channel found for one variant of the query: (id, score), best first."""

    channel: str
    variant: int
    matches: Sequence[tuple[K, float]]


class Recall(NamedTuple):
    channel: str
    rank: int
    score: float
    variant: int


@dataclass(slots=True)
class Hit:
    collection: str
    document: Document
    recall: Sequence[Recall]
    fusion_score: float
    rerank_score: float | None
    excerpt: Sequence[Span] = ()
    neighbors: Sequence[Document] = ()


@dataclass(frozen=True, slots=True)
class Explanation:
    collection: str
    id: str
    outcome: Outcome
    recall: Sequence[Recall] = ()
    fusion_rank: int | None = None
    fusion_score: float | None = None
    rerank_rank: int | None = None
    rerank_score: float | None = None
    boost: float = 0


@dataclass(frozen=True, slots=True)
class Citation:
    number: int
    collection: str
    document: Document
    truncated: bool
    passage_ids: Sequence[str]


@dataclass(frozen=True, slots=True)
class Context:
    text: str
    citations: Sequence[Citation]
    tokens: int


@dataclass(slots=True)
class Retrieved:
    """It `has_shared_scores` when those of recall depend on documents that the caller may not read."""

    hits: Sequence[Hit]
    report: Report
    has_shared_scores: bool
    context: Context | None = None
    explanations: Sequence[Explanation] = ()


@dataclass(slots=True)
class RerankResult:
    index: int
    rerank_score: float | None
    rerank_logit: float | None
    fusion_score: float | None


@dataclass(slots=True)
class Reranked:
    results: Sequence[RerankResult]
    report: Report
