"""Collections and their ranking defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from shortlist.values.boosts import NO_BOOSTS, Boosts
from shortlist.values.errors import EmbedderMismatchError, quoted

KEYWORD = "keyword"
DENSE = "dense"
CHANNELS = (KEYWORD, DENSE)

NOOP = "noop"
NO_EMBEDDER = "none"
EMBEDDED_STORE = "embedded"
ENGLISH_MODELS = "english"
MULTILINGUAL_MODELS = "multilingual"
GRANITE_ENGLISH = "granite-english"
GRANITE_MULTILINGUAL = "granite-multilingual"

# The version of `text/terms.py`.
ANALYSIS = 2

Reading = Literal["whole", "excerpt"]
SynonymGroups = tuple[tuple[str, ...], ...]
FusionMethod = Literal["rrf", "min_max", "distribution", "margin"]


@dataclass(frozen=True, slots=True)
class Fusion:
    """With no `method`, only the weights are set, and `over` completes it.

    `dense_spread` describes the embedder, so it carries over to any method. It is 0 when unknown.
    """

    method: FusionMethod | None = "rrf"
    k: float = 60
    weights: Mapping[str, float] = field(default_factory=dict)
    by_lead: bool = False
    dense_spread: float = 0

    def over(self, default: Fusion) -> Fusion:
        if self == UNSET_FUSION:
            return default
        chosen = self if self.method else replace(default, weights={**default.weights, **self.weights})
        return replace(chosen, dense_spread=self.dense_spread or default.dense_spread)

    def weight(self, name: str) -> float:
        return self.weights.get(name, 1.0)


UNSET_FUSION = Fusion(method=None)


@dataclass(frozen=True, slots=True)
class Calibration:
    """The settings that depend on one reranker's scale."""

    prior: float | None = None
    min_rerank_score: float | None = None

    def over(self, default: Calibration) -> Calibration:
        return Calibration(
            default.prior if self.prior is None else self.prior,
            default.min_rerank_score if self.min_rerank_score is None else self.min_rerank_score,
        )


@dataclass(frozen=True, slots=True)
class RankingSettings:
    """A threshold or prior is on one reranker's scale, so each is kept under that reranker's name."""

    fusion: Fusion = UNSET_FUSION
    candidates: int | None = None
    skip_rerank_when_few: bool | None = None
    skip_rerank_when_agreed: int | None = None
    rerankers: Mapping[str, Calibration] = field(default_factory=dict)
    reading: Reading | None = None
    boosts: Boosts = NO_BOOSTS
    synonyms: SynonymGroups = ()

    def calibrated(self, reranker: str, calibration: Calibration) -> RankingSettings:
        if calibration == Calibration():
            return self
        merged = calibration.over(self.rerankers.get(reranker, Calibration()))
        return replace(self, rerankers={**self.rerankers, reranker: merged})


@dataclass(frozen=True, slots=True)
class AccessHistory:
    """Whether a collection has ever held documents that not every caller may read."""

    restricted: bool = False
    other_tenants: bool = False

    def __or__(self, other: AccessHistory) -> AccessHistory:
        return AccessHistory(self.restricted or other.restricted, self.other_tenants or other.other_tenants)


@dataclass(frozen=True, slots=True)
class Reindex:
    """The work of building a collection's successor, saved with the collection. `indexing/reindex` has the phases.

    `runner` is the server process that does it, which raises `beat` to show that it is alive. `abandoned` has the
    fullest earlier attempt at the successor, if any, which is kept for its vectors.
    """

    successor: str
    journal: str
    phase: Literal["preparing", "copying", "switching", "switched", "cancelled"]
    runner: str
    beat: int = 0
    copied: int = 0
    total: int = 0
    error: str = ""
    abandoned: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        """The uids of the hidden collections that it has made."""
        return self.successor, *self.abandoned, self.journal


@dataclass(frozen=True, slots=True)
class Collection:
    """A set of documents that are embedded and ranked alike.

    `uid` is random: it names files and indexes, and tells a collection from an earlier one of the same name.
    `access_history` is None in one saved by format 1, until it has been worked out from the documents.
    `analysis` is how an engine's terms were made. The embedded store always has the latest, as it can rebuild them.
    It `requires_vector_space` once a reindex has changed the model, and `is_unsaved` while the store still has its
    settings in an earlier form.

    A reindex makes a successor with a new `uid` and the same `lineage`. That is `hidden` while it is built, and then
    `read_only` until its predecessor is gone.
    """

    name: str
    uid: str
    store: str
    language: str = ""
    embedder: str = NO_EMBEDDER
    vector_space: str = ""
    dimensions: int = 0
    ranking: RankingSettings = RankingSettings()
    access_history: AccessHistory | None = None
    channels: tuple[str, ...] = CHANNELS
    analysis: int = ANALYSIS
    lineage: str = ""
    state: Literal["open", "hidden", "read_only"] = "open"
    reindex: Reindex | None = None
    requires_vector_space: bool = False
    is_unsaved: bool = False

    @property
    def key(self) -> str:
        """What a store saves it under. A successor cannot take the name, which its predecessor has meanwhile."""
        return f"@{self.uid}" if self.lineage else self.name

    @property
    def phase(self) -> str:
        return self.reindex.phase if self.reindex else ""

    def shares_vectors_with(self, other: Collection) -> bool:
        """Collections with no embedder are taken to be in one space, which is the caller's."""
        sizes = {self.dimensions, other.dimensions} - {0}
        return self.vector_space == other.vector_space and len(sizes) <= 1

    def check_vector_space(self, named: str) -> None:
        """Of vectors that a caller brings. Those of another model would fit, and would give nonsense."""
        own = self.vector_space or NO_EMBEDDER
        if named != own and (named or self.requires_vector_space):
            why = f"not {quoted(named)}" if named else "since a reindex changed its model"
            raise EmbedderMismatchError(
                f"{quoted(self.name)} takes only vectors that are named as {own!r}, {why}", field="vector_space"
            )

    @property
    def line(self) -> str:
        """The same for a collection and all its successors."""
        return self.lineage or self.uid

    @property
    def is_serving(self) -> bool:
        return self.state != "hidden" and self.phase != "switched"


def primary_language(tag: str) -> str:
    return tag.lower().replace("_", "-").partition("-")[0]


def default_reranker(language: str) -> str:
    return ENGLISH_MODELS if primary_language(language) == "en" else MULTILINGUAL_MODELS


def first_reranker(chain: Sequence[str] | None, language: str) -> str:
    """Whom a threshold or prior is for when it names no reranker. With no chain, it waits for the built-in one."""
    return next((name for name in chain or () if name != NOOP), default_reranker(language))


def default_embedder(language: str) -> str:
    return GRANITE_ENGLISH if primary_language(language) == "en" else GRANITE_MULTILINGUAL
