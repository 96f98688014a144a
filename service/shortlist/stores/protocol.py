"""What the pipeline needs of a store. `tests/contract` holds every store to it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.resilience.memory import claim_for_documents
from shortlist.resilience.work import compute
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.results import Report
from shortlist.values.vectors import Vector


@dataclass(slots=True)
class Search:
    """What one request reads from a collection. The scope applies before the limit.

    A remote store gives up at the deadline. `searches` is how many the request makes, over its channels and variants.
    A store may answer in a degraded way only where there is a `report` to say so in. It may keep in `found` what a
    search has read, for the `get` that follows. It `is_overtaken` once a write has removed a document that it found.
    """

    collection: Collection
    scope: Scope
    limit: int
    deadline: Deadline = NO_DEADLINE
    searches: int = 1
    report: Report | None = None
    found: dict[Any, Any] = field(default_factory=dict)
    is_overtaken: bool = False
    _prepared: list[Any] = field(default_factory=list, init=False)
    _preparing: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def prepared_scope[T](self, prepare: Callable[[], T]) -> T:
        """The store's own form of the scope, made by the first search to need it and shared with the rest."""
        if not self._prepared:
            async with self._preparing:
                if not self._prepared:
                    self._prepared.append(await compute(prepare))
        prepared: T = self._prepared[0]
        return prepared


@dataclass(slots=True)
class Fetched:
    """The documents that exist among the first `count` ids asked for, and about how many characters they hold."""

    documents: Sequence[Document]
    count: int
    characters: int


@dataclass(frozen=True, slots=True)
class Listed:
    """`cursor` resumes a listing just after this document."""

    id: str
    cursor: str


@dataclass(frozen=True, slots=True)
class Write:
    """One step of a commit: it writes the `documents`, and then deletes the ids in `deleted`."""

    tenant: str
    documents: Sequence[Document] = ()
    deleted: Sequence[str] = ()


# A read that a write overtook is made again, after each of these pauses. Else a file could seem to have no passages.
OVERTAKEN_PAUSES_S = (0.002, 0.01, 0.03)
# (id, score), best first, equal scores by id.
Matches = list[tuple[str, float]]
# Scores this close may come out equal in `best_matches`, so a store must not cut between them first.
_TIES_IN_ONE = 100_000
TIE = 1 / _TIES_IN_ONE


class Searchable(Protocol):
    """A store that can answer queries. A failure of the store itself is a `DependencyError`."""

    @property
    def system(self) -> str:
        """Its `db.system.name` in traces."""

    @property
    def in_process(self) -> bool: ...

    async def collections(self, deadline: Deadline) -> list[Collection]:
        """As they are now, hidden ones included."""

    def last_seen_collections(self) -> list[Collection]:
        """Without asking, for when it does not answer."""

    async def collection(self, name: str) -> Collection | None: ...

    async def count(self, collection: Collection, tenant: str) -> int: ...

    async def search_keyword(self, search: Search, query: str) -> Matches: ...

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        """Scores are cosines."""

    async def find(self, search: Search) -> list[Document]:
        """Documents within the scope, up to the limit and in any order. The caller holds each against it again."""

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        """As many as make a short read, and at least one.

        Only the scope's tenant need be applied: the caller holds each document against the rest.
        """


@runtime_checkable
class Writable(Searchable, Protocol):
    """A store whose collections are Shortlist's own, to change, list and export."""

    async def create_collection(self, collection: Collection) -> None: ...

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        """Applies `change` to the settings as they now are."""

    async def delete_collection(self, collection: Collection) -> None: ...

    async def upsert(
        self, collection: Collection, tenant: str, documents: Sequence[Document], *, for_a_delete: bool = False
    ) -> None:
        """Ids are distinct and vectors have unit length. The first vectors fix `collection.dimensions` for good.

        One that is `for_a_delete` may use any room that the store keeps for deleting on a full disk.
        """

    async def commit(self, collection: Collection, writes: Sequence[Write]) -> None:
        """All or none of them where the store has transactions, and elsewhere one after another."""

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int: ...

    async def delete_matching(self, collection: Collection, scope: Scope) -> int: ...

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        """Those that have a document within the scope, whatever tenant it names."""

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        """In an order that writes do not disturb, from the start when `after` is empty."""

    def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        """Every tenant's documents, with their vectors."""


async def get_all(store: Searchable, search: Search, ids: Sequence[str]) -> list[Document]:
    documents = list[Document]()
    while ids:
        fetched = await store.get(search, ids)
        documents, ids = [*documents, *fetched.documents], ids[fetched.count :]
        claim_for_documents(fetched.characters)
    return documents


def net_effect(writes: Iterable[Write]) -> list[Write]:
    """One write for each tenant, in which no id comes twice."""
    last: dict[str, dict[str, Document | None]] = {}
    for write in writes:
        by_id = last.setdefault(write.tenant, {})
        by_id.update((document.id, document) for document in write.documents)
        by_id.update(dict.fromkeys(write.deleted))
    return [
        Write(tenant, list(filter(None, by_id.values())), [id_ for id_, left in by_id.items() if not left])
        for tenant, by_id in last.items()
        if by_id
    ]


def best_matches(ids: Iterable[str | None], scores: ArrayLike, limit: int) -> Matches:
    """Rounds away the noise of summing in a different order, so that equal documents tie and go by id."""
    falling = (np.rint(np.asarray(scores, np.float64) * _TIES_IN_ONE) / -_TIES_IN_ONE).tolist()
    ordered = sorted([(score, id_) for score, id_ in zip(falling, ids, strict=True) if id_ and isfinite(score)])
    return [(id_, -score) for score, id_ in ordered[:limit]]
