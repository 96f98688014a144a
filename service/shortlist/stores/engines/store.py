"""The `Writable` protocol on any engine."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import orjson
from cachetools import LRUCache

from shortlist.resilience.deadline import Deadline
from shortlist.resilience.guard import report_degradation
from shortlist.resilience.work import compute
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.protocol import (
    BODY,
    KEY,
    NAME,
    TENANT,
    VECTOR,
    EncodedRecord,
    Fields,
    Record,
    Transactional,
)
from shortlist.stores.engines.registry import CollectionRegistry
from shortlist.stores.facets import digest, facet_terms, scope_conditions
from shortlist.stores.protocol import Fetched, Listed, Matches, Search, Write, best_matches, get_all, net_effect
from shortlist.stores.records import document_from_json, document_to_json
from shortlist.text.terms import MAX_QUERY_TERMS, Analyzer
from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.collections import ANALYSIS, KEYWORD, Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import (
    AlreadyExistsError,
    DependencyError,
    InvalidArgumentError,
    Reason,
    quoted,
)
from shortlist.values.filters import SOURCE_FIELD, AllOf, Exists, Filter, OneOf, Range, leaves_of
from shortlist.values.instants import instant_of
from shortlist.values.results import Degradation
from shortlist.values.vectors import Vector

# Amazon's smaller OpenSearch instances take 10 MiB a request, and Qdrant 32.
_REQUEST_BYTES = 8 * limits.MIB
_ENCODED_AT_ONCE_BYTES = 2 * limits.MIB
_FETCHED_CHARACTERS = 4 * limits.MIB
_FIRST_FETCH = 4
_MAX_FETCH = 128
_TENANTS_REMEMBERED = 10_000


class EngineStore:
    """The collections that Shortlist owns in one engine."""

    in_process = False

    def __init__(self, name: str, connection: EngineConnection, chain: Sequence[str] | None = None) -> None:
        self.system = connection.client.system
        self._connection = connection
        self._indexes = connection.owned
        self._registry = CollectionRegistry(name, connection, chain)
        self._with_vectors: set[str] = set()
        self._fetch_sizes = LRUCache[tuple[str, str], int](_TENANTS_REMEMBERED)

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return await self._registry.all(deadline)

    def last_seen_collections(self) -> list[Collection]:
        return self._registry.last_seen

    async def collection(self, name: str) -> Collection | None:
        return await self._registry.find(name)

    async def create_collection(self, collection: Collection) -> None:
        await self._connection.write(partial(self._indexes.create_index, self._index(collection)))
        if not await self._registry.add(collection):
            await self._connection.write(partial(self._indexes.drop_index, self._index(collection)))
            raise AlreadyExistsError(f"{quoted(collection.name)} already exists", field="name")

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        await self._registry.change(collection, change)

    async def delete_collection(self, collection: Collection) -> None:
        # The documents go first: were the settings to, a failure would leave documents that nothing can delete.
        await self._connection.write(partial(self._indexes.drop_index, self._index(collection)))
        await self._registry.change(collection, lambda _: None)

    async def upsert(
        self, collection: Collection, tenant: str, documents: Sequence[Document], *, for_a_delete: bool = False
    ) -> None:
        await self._claim_dimensions(collection)
        await self._write(collection, tenant, documents)

    async def commit(self, collection: Collection, writes: Sequence[Write]) -> None:
        await self._claim_dimensions(collection)
        if not isinstance(self._indexes, Transactional):
            for write in writes:
                await self._write(collection, write.tenant, write.documents)
                for start in range(0, len(write.deleted), limits.BATCH):
                    await self.delete(collection, write.tenant, write.deleted[start : start + limits.BATCH])
            return

        def prepare() -> tuple[list[EncodedRecord], Filter]:
            net, analyzer = net_effect(writes), Analyzer(collection.language)
            records = [record for it in net for record in self._encode(analyzer, it.tenant, it.documents)]
            return records, OneOf(KEY, tuple(_key(it.tenant, id_) for it in net for id_ in checkpointed(it.deleted)))

        commit = partial(self._indexes.commit, self._index(collection), *await compute(prepare))
        await self._connection.write(commit, writes[0].tenant)

    async def _write(self, collection: Collection, tenant: str, documents: Sequence[Document]) -> None:
        written = 0
        async for records in self._requests(Analyzer(collection.language), tenant, documents):
            try:
                await self._connection.write(partial(self._indexes.write, self._index(collection), records), tenant)
            except DependencyError as error:
                if isinstance(self._indexes, Transactional):
                    raise
                extent = f"{written} of the {len(documents)} documents were written, and others may have been"
                raise DependencyError(error.reason, f"{error}; {extent}, so send the batch again") from None
            written += len(records)

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int:
        return await self._connection.write(
            partial(self._indexes.delete, self._index(collection), _having(tenant, ids)), tenant
        )

    async def delete_matching(self, collection: Collection, scope: Scope) -> int:
        where = await compute(_within, collection, scope)
        return await self._connection.write(partial(self._indexes.delete, self._index(collection), where), scope.tenant)

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._connection.read(
            "count", partial(self._indexes.count, self._index(collection), _of_tenant(tenant))
        )

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        where = AllOf(tuple(await compute(scope_conditions, scope)))
        found = await self._connection.read("tenants", partial(self._indexes.tenants, self._index(collection), where))
        return list(map(orjson.loads, found))

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        """An engine cannot end a reply by size, so how many to ask for is judged by the tenant's last ones."""
        tenant, uid = search.scope.tenant, search.collection.uid
        ids = ids[: self._fetch_sizes.get((uid, tenant), _FIRST_FETCH)]
        fields = [NAME, BODY, VECTOR] if vectors else [NAME, BODY]
        select = partial(self._indexes.select, self._index(search.collection), _having(tenant, ids), fields, len(ids))
        rows = await self._connection.search("get", select, search)
        sizes = [len(row[BODY]) for row in rows]
        if sizes:
            self._fetch_sizes[uid, tenant] = min(max(_FETCHED_CHARACTERS // max(sizes), 1), _MAX_FETCH)
        return Fetched(await compute(lambda: list(map(_document, checkpointed(rows)))), len(ids), sum(sizes))

    async def find(self, search: Search) -> list[Document]:
        index, where = self._index(search.collection), await _where(search)
        rows = await self._connection.search(
            "find", partial(self._indexes.select, index, where, [NAME], search.limit), search
        )
        return await get_all(self, search, [orjson.loads(row[NAME]) for row in rows])

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        if not re.fullmatch("([0-9a-f]{32})?", after):
            raise InvalidArgumentError("is not a token from this listing", field="page_token")
        page = partial(self._indexes.page, self._index(search.collection), await _where(search), after, search.limit)
        return [
            Listed(orjson.loads(row[NAME]), row[KEY]) for row in await self._connection.search("list", page, search)
        ]

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        snapshot = self._indexes.snapshot(self._index(collection))
        with suppress(StopAsyncIteration):
            while True:
                for row in await self._connection.write(snapshot.__anext__):
                    yield orjson.loads(row[TENANT]), _document(row)

    async def search_keyword(self, search: Search, query: str) -> Matches:
        if search.collection.analysis < ANALYSIS and search.report:
            detail = "some words are missed until `shortlist serve` has built the collection's new index"
            report_degradation(search.report, Degradation("recall", KEYWORD, Reason.LOADING, detail))
        counted = await compute(Analyzer(search.collection.language).query_terms, query)
        if not (terms := dict(counted.most_common(MAX_QUERY_TERMS))):
            return []
        index, where = self._index(search.collection), await _where(search)
        find = partial(self._indexes.search_terms, index, where, terms, search.limit)
        return _named(await self._connection.search("keyword", find, search, query), search)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        if not search.collection.dimensions:
            return []
        await self._ensure_vectors(search.collection)
        index, where = self._index(search.collection), await _where(search)
        find = partial(self._indexes.search_vector, index, where, vector, search.limit)
        return _named(await self._connection.search("dense", find, search), search)

    def _index(self, collection: Collection) -> str:
        return f"{self._connection.prefix}_{collection.uid}"

    async def _claim_dimensions(self, collection: Collection) -> None:
        """Saved first, so that two replicas cannot choose differently, and given up if the engine refuses them."""
        was_unset = False

        def claim(saved: Collection) -> Collection:
            nonlocal was_unset
            was_unset = not saved.dimensions
            return replace(saved, dimensions=saved.dimensions or collection.dimensions)

        await self._registry.change(collection, claim)
        try:
            await self._ensure_vectors(collection)
        except DependencyError as error:
            if was_unset and error.reason is Reason.REJECTED:
                await self._registry.change(collection, lambda saved: replace(saved, dimensions=0))
            raise

    async def _requests(
        self, analyzer: Analyzer, tenant: str, documents: Sequence[Document]
    ) -> AsyncIterator[list[EncodedRecord]]:
        """The records for each write. A record may be many times the size of its document."""
        if isinstance(self._indexes, Transactional):
            yield await compute(self._encode, analyzer, tenant, documents)
            return
        for part in batches(documents, lambda document: document.approximate_bytes, _ENCODED_AT_ONCE_BYTES):
            records = await compute(self._encode, analyzer, tenant, part)
            for request in batches(records, lambda record: record.size, _REQUEST_BYTES):
                yield request

    def _encode(self, analyzer: Analyzer, tenant: str, documents: Sequence[Document]) -> list[EncodedRecord]:
        records = []
        for document in documents:
            words = analyzer.terms(document.passage)
            names = (_key(tenant, document.id), _encoded(document.id), _encoded(tenant))
            record = Record(*names, document_to_json(document), words, facet_terms(document), document.vector)
            records.append(self._indexes.encode(record))
            checkpoint()
        return records

    async def _ensure_vectors(self, collection: Collection) -> None:
        if collection.dimensions and collection.uid not in self._with_vectors:
            await self._connection.write(
                partial(self._indexes.add_vectors, self._index(collection), collection.dimensions)
            )
            self._with_vectors.add(collection.uid)


def _encoded(text: str) -> str:
    return orjson.dumps(text).decode()


def _of_tenant(tenant: str) -> Filter:
    return OneOf(TENANT, (_encoded(tenant),))


def _within(collection: Collection, scope: Scope) -> Filter:
    if collection.analysis < ANALYSIS and scope.filter and any(map(_has_new_terms, leaves_of(scope.filter))):
        detail = "this filter needs the collection's new index, which `shortlist serve` is building"
        raise DependencyError(Reason.LOADING, detail)
    conditions = scope_conditions(scope)
    return AllOf((_of_tenant(scope.tenant), *conditions))


def _has_new_terms(test: OneOf | Range | Exists) -> bool:
    """An index from 925953f has no terms for sources, and holds a date as any other text."""
    values = test.values if isinstance(test, OneOf) else ()
    return test.field == SOURCE_FIELD or any(instant_of(value) is not None for value in values)


async def _where(search: Search) -> Filter:
    return await search.prepared_scope(partial(_within, search.collection, search.scope))


def _key(tenant: str, id_: str) -> str:
    return digest(_encoded(tenant) + id_)


def _having(tenant: str, ids: Sequence[str]) -> Filter:
    return OneOf(KEY, tuple(_key(tenant, id_) for id_ in ids))


def _named(matches: Matches, search: Search) -> Matches:
    return best_matches([orjson.loads(name) for name, _ in matches], [score for _, score in matches], search.limit)


def _document(row: Fields) -> Document:
    vector = None if row.get(VECTOR) is None else np.asarray(row[VECTOR], np.float32)
    return document_from_json(orjson.loads(row[NAME]), row[BODY], vector)
