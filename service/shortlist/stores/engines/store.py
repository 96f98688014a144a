"""The `Store` protocol on any engine."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import orjson
from cachetools import LRUCache

from shortlist.resilience.deadline import Deadline
from shortlist.resilience.turns import in_turns
from shortlist.stores.engines.directory import Directory
from shortlist.stores.engines.engine import BODY, KEY, NAME, TENANT, VECTOR, Index, Record, Row
from shortlist.stores.engines.link import Link
from shortlist.stores.facets import digest, facet_terms, scope_conditions
from shortlist.stores.protocol import Fetched, Listed, Matches, Search, best_matches
from shortlist.stores.records import document_from_json, document_to_json
from shortlist.text.terms import analyse_document
from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import AlreadyExistsError, DependencyError, InvalidArgumentError, quoted
from shortlist.values.filters import AllOf, Filter, OneOf
from shortlist.values.steps import Steps, map_steps
from shortlist.values.vectors import Vector

# A record is a few times the size of its text, and Qdrant takes 32 MiB a request.
_REQUEST_BYTES = 2 * limits.MIB
_FETCHED_CHARACTERS = 4 * limits.MIB
_FIRST_FETCH = 4
_MAX_FETCH = 128
_TENANTS_REMEMBERED = 10_000


class EngineStore:
    in_process = False

    def __init__(self, name: str, link: Link) -> None:
        self.system = link.engine.system
        self._link = link
        self._engine = link.engine
        self._directory = Directory(name, link)
        self._with_vectors: set[str] = set()
        self._fetch_sizes = LRUCache[tuple[str, str], int](_TENANTS_REMEMBERED)

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return await self._directory.all(deadline)

    def last_seen_collections(self) -> list[Collection]:
        return self._directory.last_seen

    async def collection(self, name: str) -> Collection | None:
        return await self._directory.find(name)

    async def create_collection(self, collection: Collection) -> None:
        await self._link.write(partial(self._engine.create_index, self._index(collection)))
        if not await self._directory.add(collection):
            await self._link.write(partial(self._engine.drop_index, self._index(collection)))
            raise AlreadyExistsError(f"{quoted(collection.name)} already exists", field="name")

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        await self._directory.change(collection, change)

    async def delete_collection(self, collection: Collection) -> None:
        # The documents go first: were the settings to, a failure would leave documents that nothing can delete.
        await self._link.write(partial(self._engine.drop_index, self._index(collection)))
        await self._directory.change(collection, lambda _: None)

    async def upsert(self, collection: Collection, tenant: str, documents: Sequence[Document]) -> None:
        await self._directory.change(
            collection, lambda saved: replace(saved, dimensions=saved.dimensions or collection.dimensions)
        )
        await self._ensure_vectors(collection)
        written = 0
        parts = batches(documents, lambda document: document.approximate_bytes, _REQUEST_BYTES)
        for part in [documents] if self._engine.writes_atomically else parts:
            records = await in_turns(_records(tenant, part), tenant)
            try:
                await self._link.write(partial(self._engine.write, self._index(collection), records), tenant)
            except DependencyError as error:
                if self._engine.writes_atomically:
                    raise
                extent = f"{written} of the {len(documents)} documents were written, and others may have been"
                raise DependencyError(error.reason, f"{error}; {extent}, so send the batch again") from None
            written += len(part)

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int:
        return await self._link.write(
            partial(self._engine.delete, self._index(collection), _having(tenant, ids)), tenant
        )

    async def delete_matching(self, collection: Collection, scope: Scope) -> int:
        where = await in_turns(_within(scope), scope.tenant)
        return await self._link.write(partial(self._engine.delete, self._index(collection), where), scope.tenant)

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._link.read("count", partial(self._engine.count, self._index(collection), _of_tenant(tenant)))

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        where = AllOf(tuple(await in_turns(scope_conditions(scope), scope.tenant)))
        found = await self._link.read("tenants", partial(self._engine.tenants, self._index(collection), where))
        return list(map(orjson.loads, found))

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        """An engine cannot end a reply by size, so how many to ask for is judged by the tenant's last ones."""
        tenant, uid = search.scope.tenant, search.collection.uid
        ids = ids[: self._fetch_sizes.get((uid, tenant), _FIRST_FETCH)]
        fields = [NAME, BODY, VECTOR] if vectors else [NAME, BODY]
        select = partial(self._engine.select, self._index(search.collection), _having(tenant, ids), fields, len(ids))
        rows = await self._link.search("get", select, search)
        sizes = [len(row[BODY]) for row in rows]
        if sizes:
            self._fetch_sizes[uid, tenant] = min(max(_FETCHED_CHARACTERS // max(sizes), 1), _MAX_FETCH)
        return Fetched(await in_turns(map_steps(_document, rows), tenant), len(ids), sum(sizes))

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        if not re.fullmatch("([0-9a-f]{32})?", after):
            raise InvalidArgumentError("is not a token from this listing", field="page_token")
        page = partial(self._engine.page, self._index(search.collection), await _where(search), after, search.limit)
        return [Listed(orjson.loads(row[NAME]), row[KEY]) for row in await self._link.search("list", page, search)]

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        snapshot = self._engine.snapshot(self._index(collection))
        with suppress(StopAsyncIteration):
            while True:
                for row in await self._link.write(snapshot.__anext__):
                    yield orjson.loads(row[TENANT]), _document(row)

    async def search_keyword(self, search: Search, query: str) -> Matches:
        index, where = self._index(search.collection), await _where(search)
        find = partial(self._engine.search_text, index, where, query, search.limit)
        return _named(await self._link.search("keyword", find, search, query), search)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        if not search.collection.dimensions:
            return []
        await self._ensure_vectors(search.collection)
        index, where = self._index(search.collection), await _where(search)
        find = partial(self._engine.search_vector, index, where, vector, search.limit)
        return _named(await self._link.search("dense", find, search), search)

    def _index(self, collection: Collection) -> Index:
        return Index(f"{self._link.prefix}_{collection.uid}")

    async def _ensure_vectors(self, collection: Collection) -> None:
        if collection.dimensions and collection.uid not in self._with_vectors:
            await self._link.write(partial(self._engine.add_vectors, self._index(collection), collection.dimensions))
            self._with_vectors.add(collection.uid)


def _encoded(text: str) -> str:
    return orjson.dumps(text).decode()


def _of_tenant(tenant: str) -> Filter:
    return OneOf(TENANT, (_encoded(tenant),))


def _within(scope: Scope) -> Steps[Filter]:
    conditions = yield from scope_conditions(scope)
    return AllOf((_of_tenant(scope.tenant), *conditions))


async def _where(search: Search) -> Filter:
    return await search.prepared_scope(partial(_within, search.scope))


def _key(tenant: str, id_: str) -> str:
    return digest(_encoded(tenant) + id_)


def _having(tenant: str, ids: Sequence[str]) -> Filter:
    return OneOf(KEY, tuple(_key(tenant, id_) for id_ in ids))


def _named(matches: Matches, search: Search) -> Matches:
    return best_matches([(orjson.loads(name), score) for name, score in matches], search.limit)


def _records(tenant: str, documents: Sequence[Document]) -> Steps[list[Record]]:
    records = []
    for document in documents:
        words = yield from analyse_document(document.passage)
        names = (_key(tenant, document.id), _encoded(document.id), _encoded(tenant))
        records.append(Record(*names, document_to_json(document), words, facet_terms(document), document.vector))
        yield None
    return records


def _document(row: Row) -> Document:
    vector = None if row.get(VECTOR) is None else np.asarray(row[VECTOR], np.float32)
    return document_from_json(orjson.loads(row[NAME]), row[BODY], vector)
