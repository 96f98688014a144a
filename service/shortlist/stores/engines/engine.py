"""What each engine's driver provides. Everything that engines have in common is built on this, once."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from shortlist.stores.engines.settings import SourceSettings
from shortlist.stores.protocol import Matches
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter
from shortlist.values.vectors import Vector

# The fields of an index of our own. Names and tenants are held as JSON, since no engine takes every character.
KEY = "key"
NAME = "name"
TENANT = "tenant"
BODY = "body"
WORDS = "words"
VECTOR = "vector"

Row = Mapping[str, Any]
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


@dataclass(frozen=True, slots=True)
class Index:
    """An index, collection or table. `mapping` is None for one of our own."""

    name: str
    mapping: SourceSettings | None = None

    @property
    def id_field(self) -> str:
        return self.mapping.id if self.mapping else NAME

    @property
    def vector_field(self) -> str:
        return self.mapping.vector or "" if self.mapping else VECTOR


@dataclass(frozen=True, slots=True)
class Shape:
    """What an index says of itself. `types` is None where fields have no schema."""

    types: Mapping[str, str] | None
    dimensions: int | None = None
    metric: Metric = "cosine"
    inexact_fields: frozenset[str] = field(default_factory=frozenset)


class Engine(Protocol):
    """Filters name the index's own fields. Errors are the client library's, for `failure` to translate."""

    system: str
    writes_atomically: bool

    def failure(self, error: Exception) -> DependencyError | None:
        """None for an error that is not the engine's. Engines quote documents in messages, so those are left out."""

    async def version(self) -> str: ...

    async def close(self) -> None: ...

    async def shape(self, index: Index) -> Shape: ...

    async def count(self, index: Index, where: Filter) -> int: ...

    async def select(self, index: Index, where: Filter, fields: Sequence[str], limit: int) -> list[Row]: ...

    async def search_text(self, index: Index, where: Filter, query: str, limit: int) -> Matches: ...

    async def search_vector(self, index: Index, where: Filter, vector: Vector, limit: int) -> Matches: ...

    # The rest is only for indexes of our own.

    async def saved_collections(self) -> dict[str, str]: ...

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        """Saves or removes a collection's settings, unless they are no longer `old`."""

    async def create_index(self, index: Index) -> None: ...

    async def add_vectors(self, index: Index, dimensions: int) -> None:
        """May be called again with the same dimensions."""

    async def drop_index(self, index: Index) -> None: ...

    async def write(self, index: Index, records: Sequence[Record]) -> None:
        """Returns once they can be searched."""

    async def delete(self, index: Index, where: Filter) -> int: ...

    async def page(self, index: Index, where: Filter, after: str, limit: int) -> list[Row]:
        """KEY and NAME, in order of key."""

    async def tenants(self, index: Index, where: Filter) -> list[str]: ...

    def snapshot(self, index: Index) -> AsyncIterator[list[Row]]:
        """NAME, TENANT, BODY and VECTOR of everything, in batches."""


def http_failure(status: int, kind: str = "") -> DependencyError:
    """`kind` is the engine's short name for the error."""
    reasons = {401: Reason.UNAUTHORIZED, 403: Reason.UNAUTHORIZED, 429: Reason.RATE_LIMITED}
    # A missing index or a refused query is one caller's trouble, and must not open the engine's breaker.
    reason = reasons.get(status, Reason.REJECTED if 400 <= status < 500 else Reason.UNAVAILABLE)
    return DependencyError(reason, f"HTTP {status} {kind if kind.isidentifier() else ''}".strip())


def connection_failure(error: Exception) -> DependencyError:
    return DependencyError(Reason.UNAVAILABLE, f"the connection failed ({type(error).__name__})")


def value_at(record: Any, path: str) -> Any:
    """A field whose name has dots in it, or else the nested field that they spell."""
    if isinstance(record, dict) and path in record:
        return record[path]
    if isinstance(record, list):
        found = [value_at(each, path) for each in record]
        return [value for each in found if each is not None for value in (each if isinstance(each, list) else [each])]
    first, dot, rest = path.partition(".")
    return value_at(record.get(first), rest) if dot and isinstance(record, dict) else None
