"""What each engine's package provides. Everything that engines have in common is built on this, once.

Filters name an index's own fields. Errors are the client library's, for `EngineClient.failure` to translate.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from shortlist.stores.engines.settings import SourceSettings
from shortlist.stores.protocol import Matches
from shortlist.values.errors import DependencyError
from shortlist.values.filters import Filter, Range
from shortlist.values.vectors import Vector

# The fields of an index of our own. Names and tenants are held as JSON, since no engine takes every character.
KEY = "key"
NAME = "name"
TENANT = "tenant"
BODY = "body"
WORDS = "words"
VECTOR = "vector"

# As Lucene sets them, for the engines that have no BM25 of their own.
BM25_K1, BM25_B = 1.2, 0.75

Fields = Mapping[str, Any]
ScoredFields = list[tuple[Fields, float]]
Metric = Literal["cosine", "dot", "l2", "other"]


@dataclass(frozen=True, slots=True)
class Record:
    """A document as an index of our own holds it. `key` is 32 hexadecimal digits, from its tenant and id."""

    key: str
    name: str
    tenant: str
    body: str
    words: Sequence[str]
    facets: Sequence[str]
    vector: Vector | None


class EncodedRecord(NamedTuple):
    """A record in an engine's own form, and the bytes that it takes in a request."""

    payload: Any
    size: int


@dataclass(frozen=True, slots=True)
class IndexSchema:
    """What an attached index says of itself. `types` is None where fields have no schema."""

    types: Mapping[str, str] | None
    dimensions: int | None = None
    metric: Metric = "cosine"
    inexact_fields: frozenset[str] = frozenset()


class StaleSchemaError(Exception):
    """An attached index is no longer the one whose schema was read."""


class EngineClient(Protocol):
    """The connections to one engine."""

    system: str

    def failure(self, error: Exception) -> DependencyError | None:
        """None for an error that is not the engine's. Engines quote documents in messages, so those are left out."""

    async def version(self) -> str: ...

    async def close(self) -> None: ...


class OwnedIndexes(Protocol):
    """The indexes, collections or tables that Shortlist made in one engine, each known by its name."""

    async def saved_collections(self) -> dict[str, str]: ...

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        """Saves or removes a collection's settings, unless they are no longer `old`."""

    async def create_index(self, index: str) -> None: ...

    async def add_vectors(self, index: str, dimensions: int) -> None:
        """May be called again with the same dimensions."""

    async def drop_index(self, index: str) -> None: ...

    def encode(self, record: Record) -> EncodedRecord: ...

    async def write(self, index: str, records: Sequence[EncodedRecord]) -> None:
        """Returns once they can be searched."""

    async def delete(self, index: str, where: Filter) -> int: ...

    async def count(self, index: str, where: Filter) -> int: ...

    async def select(self, index: str, where: Filter, fields: Sequence[str], limit: int) -> list[Fields]:
        """For a filter that few records pass, such as one on their keys or places."""

    async def page(self, index: str, where: Filter, after: str, limit: int) -> list[Fields]:
        """KEY and NAME, in order of key."""

    async def tenants(self, index: str, where: Filter) -> list[str]: ...

    def snapshot(self, index: str) -> AsyncIterator[list[Fields]]:
        """NAME, TENANT, BODY and VECTOR of everything, in batches."""

    async def search_terms(self, index: str, where: Filter, terms: Mapping[str, int], limit: int) -> Matches:
        """`terms` has how often the query repeats each, and is not empty."""

    async def search_vector(self, index: str, where: Filter, vector: Vector, limit: int) -> Matches: ...


@runtime_checkable
class Transactional(Protocol):
    """Owned indexes that make each write whole or not at all."""

    async def commit(self, index: str, records: Sequence[EncodedRecord], deleted: Filter) -> None: ...


class AttachedIndex(Protocol):
    """An index that something else fills, as it was when attached. Records come with all their mapped fields."""

    schema: IndexSchema

    async def count(self, where: Filter) -> int: ...

    async def select(self, where: Filter, limit: int) -> list[Fields]: ...

    async def search_text(self, where: Filter, query: str, limit: int) -> ScoredFields: ...

    async def search_vector(self, where: Filter, vector: Vector, limit: int) -> ScoredFields:
        """Scores are cosines, if the index measures cosine or holds unit vectors."""


@dataclass(frozen=True, slots=True)
class Engine:
    client: EngineClient
    owned: OwnedIndexes
    attach: Callable[[SourceSettings], Awaitable[AttachedIndex]]


def named_bounds(condition: Range) -> dict[str, Any]:
    """A range's bounds as `gt`, `gte`, `lt` and `lte`, the names that most engines give them."""
    bounds = {}
    if lower := condition.lower:
        bounds["gte" if lower.inclusive else "gt"] = lower.value
    if upper := condition.upper:
        bounds["lte" if upper.inclusive else "lt"] = upper.value
    return bounds


def value_at(record: Any, path: str) -> Any:
    """A field whose name has dots in it, or else the nested field that they spell."""
    if isinstance(record, dict) and path in record:
        return record[path]
    if isinstance(record, list):
        found = [value for item in record if (value := value_at(item, path)) is not None]
        return [item for value in found for item in (value if isinstance(value, list) else [value])]
    first, dot, rest = path.partition(".")
    return value_at(record.get(first), rest) if dot and isinstance(record, dict) else None
