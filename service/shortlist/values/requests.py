"""Checked requests, as the pipeline takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.values.boosts import Boosts
from shortlist.values.collections import UNSET_FUSION, Fusion, Reading
from shortlist.values.documents import Key, Scope
from shortlist.values.vectors import Vector

DEFAULT_TOP_K = 5
DEFAULT_CANDIDATES = 20
MIN_RECALLED = 50
# Lower than any score, so that it sets aside a threshold of the collection or the reranker.
NO_THRESHOLD = -1e300
_CONTEXT_REACH = 3


@dataclass(frozen=True, slots=True)
class RerankOptions:
    reranker: str = ""
    min_score: float | None = None
    instruction: str = ""
    prior: float | None = None
    checked_only: bool = False
    ignore_thresholds: bool = False
    reading: Reading | None = None


@dataclass(slots=True)
class RetrieveRequest:
    collections: Sequence[str]
    query: str
    scope: Scope
    top_k: int = DEFAULT_TOP_K
    candidates: int | None = None
    rerank: RerankOptions = RerankOptions()
    query_vector: Vector | None = None
    vector_space: str = ""
    query_variants: Sequence[str] = ()
    channels: Sequence[str] = ()
    fusion: Fusion = UNSET_FUSION
    max_hits_per_source: int = 0
    diversity: float = 0
    explain: bool = False
    explain_ids: Sequence[str] = ()
    context_tokens: int | None = None
    excerpt_offsets: bool = False
    neighbors: int | None = None
    boosts: Boosts | None = None

    @property
    def reach(self) -> int:
        """How many passages are wanted on each side of a hit, for the reply or for its context."""
        return (_CONTEXT_REACH if self.context_tokens else 0) if self.neighbors is None else self.neighbors


@dataclass(slots=True)
class Ranking[K: (str, Key)]:
    """Ids, best first and each once, with the scores that ordered them where there are any.

    `spread` is how far the best of such scores usually stands above the last, if that is known.
    """

    ids: Sequence[K]
    weight: float = 1
    scores: Sequence[float] = ()
    spread: float = 0

    @classmethod
    def of(cls, matches: Sequence[tuple[K, float]], weight: float, spread: float = 0) -> Ranking[K]:
        ids, scores = zip(*matches, strict=True) if matches else ((), ())
        return cls(ids, weight, scores, spread)


@dataclass(slots=True)
class RerankRequest:
    query: str
    ids: Sequence[str]
    texts: Sequence[str]
    top_n: int | None = None
    rerank: RerankOptions = RerankOptions()
    rankings: Sequence[Ranking[str]] = ()
    fusion: Fusion = UNSET_FUSION
