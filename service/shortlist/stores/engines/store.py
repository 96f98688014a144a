"""The `Store` protocol on any engine."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import orjson

from shortlist.resilience.deadline import Caller
from shortlist.stores.engines.directory import Directory
from shortlist.stores.engines.engine import BODY, KEY, NAME, TENANT, VECTOR, Index, Record, Row
from shortlist.stores.engines.link import Link
from shortlist.stores.facets import digest, facet_terms, scope_conditions
from shortlist.stores.protocol import Listed, Matches, Search, best_matches
from shortlist.stores.records import document_from_json, document_to_json
from shortlist.text.terms import document_terms
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import AlreadyExistsError, DependencyError, InvalidArgumentError, quoted
from shortlist.values.filters import AllOf, Filter, OneOf
from shortlist.values.vectors import Vector

# A record is a few times the size of its text, and Qdrant takes 32 MiB a request.
_REQUEST_BYTES = 2 * limits.MIB


class EngineStore:
    in_process = False

    def __init__(self, name: str, link: Link) -> None:
        self.system = link.engine.system
        self._link = link
        self._engine = link.engine
        self._directory = Directory(name, link)
        self._with_vectors: set[str] = set()

    async def collections(self) -> list[Collection]:
        return list((await self._directory.all()).values())

    async def collection(self, name: str) -> Collection | None:
        return await self._directory.find(name)

    async def create_collection(self, collection: Collection) -> None:
        await self._link.write(partial(self._engine.create_index, self._index(collection)))
        if not await self._directory.add(collection):
            await self._link.write(partial(self._engine.drop_index, self._index(collection)))
            raise AlreadyExistsError(f"{quoted(collection.name)} already exists", field="name")

    async def update_ranking(self, collection: Collection) -> None:
        await self._directory.change(collection, lambda saved: replace(saved, ranking=collection.ranking))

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
        for part in [documents] if self._engine.writes_atomically else _parts(documents):
            records = await asyncio.to_thread(_records, tenant, part)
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
        return await self._link.write(
            partial(self._engine.delete, self._index(collection), _within(scope)), scope.tenant
        )

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._link.read(
            "count", partial(self._engine.count, self._index(collection), _within(Scope(tenant, None)))
        )

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        where = AllOf(tuple(scope_conditions(scope)))
        found = await self._link.read("tenants", partial(self._engine.tenants, self._index(collection), where))
        return list(map(orjson.loads, found))

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> list[Document]:
        fields = [NAME, BODY, VECTOR] if vectors else [NAME, BODY]
        where = _having(search.scope.tenant, ids)
        select = partial(self._engine.select, self._index(search.collection), where, fields, len(ids))
        return list(map(_document, await self._link.read("get", select, _caller(search))))

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        if not re.fullmatch("([0-9a-f]{32})?", after):
            raise InvalidArgumentError("is not a token from this listing", field="page_token")
        page = partial(self._engine.page, self._index(search.collection), _within(search.scope), after, search.limit)
        return [
            Listed(orjson.loads(row[NAME]), row[KEY]) for row in await self._link.read("list", page, _caller(search))
        ]

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        batches = self._engine.snapshot(self._index(collection))
        with suppress(StopAsyncIteration):
            while True:
                for row in await self._link.write(batches.__anext__):
                    yield orjson.loads(row[TENANT]), _document(row)

    async def search_keyword(self, search: Search, query: str) -> Matches:
        find = partial(
            self._engine.search_text, self._index(search.collection), _within(search.scope), query, search.limit
        )
        return _named(await self._link.read("keyword", find, _caller(search)), search)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        if not search.collection.dimensions:
            return []
        await self._ensure_vectors(search.collection)
        find = partial(
            self._engine.search_vector, self._index(search.collection), _within(search.scope), vector, search.limit
        )
        return _named(await self._link.read("dense", find, _caller(search)), search)

    def _index(self, collection: Collection) -> Index:
        return Index(f"{self._link.prefix}_{collection.uid}")

    async def _ensure_vectors(self, collection: Collection) -> None:
        if collection.dimensions and collection.uid not in self._with_vectors:
            await self._link.write(partial(self._engine.add_vectors, self._index(collection), collection.dimensions))
            self._with_vectors.add(collection.uid)


def _encoded(text: str) -> str:
    return orjson.dumps(text).decode()


def _within(scope: Scope) -> Filter:
    return AllOf((OneOf(TENANT, (_encoded(scope.tenant),)), *scope_conditions(scope)))


def _key(tenant: str, id_: str) -> str:
    return digest(_encoded(tenant) + id_)


def _having(tenant: str, ids: Sequence[str]) -> Filter:
    return OneOf(KEY, tuple(_key(tenant, id_) for id_ in ids))


def _caller(search: Search) -> Caller:
    return Caller(search.scope.tenant, search.deadline)


def _named(matches: Matches, search: Search) -> Matches:
    return best_matches([(orjson.loads(name), score) for name, score in matches], search.limit)


def _parts(documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    start, size = 0, 0
    for at, document in enumerate(documents):
        if at > start and size + document.approximate_bytes > _REQUEST_BYTES:
            yield documents[start:at]
            start, size = at, 0
        size += document.approximate_bytes
    yield documents[start:]


def _records(tenant: str, documents: Sequence[Document]) -> list[Record]:
    return [
        Record(
            _key(tenant, each.id),
            _encoded(each.id),
            _encoded(tenant),
            document_to_json(each),
            document_terms(each.passage),
            facet_terms(each),
            each.vector,
        )
        for each in documents
    ]


def _document(row: Row) -> Document:
    vector = None if row.get(VECTOR) is None else np.asarray(row[VECTOR], np.float32)
    return document_from_json(orjson.loads(row[NAME]), row[BODY], vector)
