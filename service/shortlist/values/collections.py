"""Collections and their ranking defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

KEYWORD = "keyword"
DENSE = "dense"
CHANNELS = (KEYWORD, DENSE)

NOOP = "noop"
NO_EMBEDDER = "none"
EMBEDDED_STORE = "embedded"
ENGLISH_MODELS = "english"
MULTILINGUAL_MODELS = "multilingual"

FusionMethod = Literal["rrf", "min_max", "distribution", "margin"]


@dataclass(frozen=True, slots=True)
class Fusion:
    """With no `method`, only the weights are set, and `over` completes it."""

    method: FusionMethod | None = "rrf"
    k: float = 60
    weights: Mapping[str, float] = field(default_factory=dict)

    def over(self, default: "Fusion") -> "Fusion":
        return self if self.method else Fusion(default.method, default.k, {**default.weights, **self.weights})

    def weight(self, name: str) -> float:
        return self.weights.get(name, 1.0)


UNSET_FUSION = Fusion(method=None)


@dataclass(frozen=True, slots=True)
class RankingSettings:
    fusion: Fusion = UNSET_FUSION
    candidates: int | None = None
    prior: float | None = None
    min_rerank_score: float | None = None
    skip_rerank_when_few: bool | None = None
    skip_rerank_when_agreed: int | None = None


@dataclass(frozen=True, slots=True)
class Collection:
    """`uid` is random: it names files and indexes, and tells a collection from an earlier one of the same name."""

    name: str
    uid: str
    store: str
    language: str = ""
    embedder: str = NO_EMBEDDER
    vector_space: str = ""
    dimensions: int = 0
    ranking: RankingSettings = RankingSettings()


def built_in_models(language: str) -> str:
    is_english = language.lower().replace("_", "-").partition("-")[0] == "en"
    return ENGLISH_MODELS if is_english else MULTILINGUAL_MODELS
