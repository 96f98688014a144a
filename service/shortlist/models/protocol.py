"""What the pipeline needs of a model. Every method returns or raises `DependencyError` by the caller's deadline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from shortlist.resilience.deadline import Caller
from shortlist.text.tokens import LETTERS_PER_TOKEN, estimate_tokens
from shortlist.values.errors import DependencyError
from shortlist.values.vectors import Matrix


@dataclass(frozen=True, slots=True)
class Embeddings:
    """A row of unit length for each text."""

    vectors: Matrix
    tokens: int


@dataclass(slots=True)
class Score:
    """It is `clipped` when the model's window left out a part, and `shortened` when an excerpt did."""

    value: float
    clipped: bool = False
    shortened: bool = False


class Text:
    """What a reranker is asked about. A subclass may make what is read from `whole`, but only once `read` is called."""

    # Equal texts of one `edition` are read alike.
    edition = ""
    is_shortened = False

    def __init__(self, whole: str) -> None:
        self.whole = whole

    def estimate(self, most: int) -> int:
        """The tokens that will be read, up to `most`."""
        return min(estimate_tokens(self.whole[: most * LETTERS_PER_TOKEN]), most)

    def read(self) -> str:
        return self.whole


@dataclass(slots=True)
class Scores:
    """One entry for each text, in input order. `shortfall` says why some are None."""

    scores: Sequence[Score | None]
    tokens: int
    shortfall: DependencyError | None = None


class Model(Protocol):
    """What embedders and rerankers have in common."""

    @property
    def model(self) -> str:
        """The model's own name, as opposed to its name in the configuration."""

    async def warm_up(self) -> None:
        """Does whatever the first call would otherwise wait for."""

    async def close(self) -> None: ...


class Embedder(Model, Protocol):
    @property
    def vector_space(self) -> str:
        """Equal for two embedders only when their vectors can be compared."""

    async def dimensions(self, caller: Caller) -> int: ...

    async def embed_query(self, query: str, caller: Caller) -> Embeddings: ...

    async def embed_passages(self, texts: Sequence[str], caller: Caller) -> Embeddings:
        """All of the texts or an error. Gives way to queries."""


class Reranker(Model, Protocol):
    @property
    def independent(self) -> bool:
        """Whether a text's score is the same whatever else is in the call."""

    def fair_time(self, query: str, texts: Sequence[Text]) -> float | None:
        """Seconds after which silence means a fault; None when that is not known yet."""

    async def has_time_for(self, query: str, texts: Sequence[Text], caller: Caller) -> bool:
        """False when it would score only some of the texts by the deadline, and should be given shorter ones."""

    async def score(self, query: str, texts: Sequence[Text], instruction: str, caller: Caller) -> Scores:
        """Scores as many texts as time allows, starting with the first. None is blank, and none is read in vain."""


def vector_space(model: str, passage_prefix: str | None) -> str:
    """Collections store this, so its form cannot change."""
    return f"{model} with prefix {passage_prefix!r}" if passage_prefix else model
