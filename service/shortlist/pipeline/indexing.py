"""Writes, reads and lists a collection's documents."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from shortlist.pipeline.catalog import Catalog
from shortlist.resilience.deadline import Caller
from shortlist.stores.protocol import Search
from shortlist.telemetry import signals
from shortlist.values import limits
from shortlist.values.collections import NO_EMBEDDER, Collection
from shortlist.values.documents import Document, Scope, is_blank
from shortlist.values.errors import InvalidArgumentError, ReplyTooLargeError

# Documents are read this many at a time, so that a page's size limit is a limit on memory too.
_READ_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Page:
    documents: Sequence[Document]
    next_token: str


class Indexer:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def upsert(self, name: str, documents: Sequence[Document], caller: Caller) -> tuple[int, int]:
        """Returns how many documents were written, and how many of them were embedded."""
        collection = await self._with_dimensions(await self._catalog.find(name), documents, caller)
        batch = {document.id: document for document in documents}
        embedded = 0
        if collection.embedder != NO_EMBEDDER:
            embedded = await self._add_vectors(collection, batch, caller)
        vectors = (document.vector for document in batch.values() if document.vector is not None)
        collection = replace(collection, dimensions=collection.dimensions or len(next(vectors, ())))
        guarded = self._catalog.store_of(collection)
        if batch:
            with guarded.writing("upsert", collection) as attempt:
                attempt.span.set_attribute(signals.DB_BATCH_SIZE, len(batch))
                await guarded.store.upsert(collection, caller.tenant, list(batch.values()))
        return len(batch), embedded

    async def delete(self, name: str, scope: Scope, ids: Sequence[str]) -> int:
        """By `ids`, or by the scope's filter when there are none."""
        collection = await self._catalog.find(name)
        guarded = self._catalog.store_of(collection)
        with guarded.writing("delete", collection):
            if ids:
                return await guarded.store.delete(collection, scope.tenant, ids)
            return await guarded.store.delete_matching(collection, scope)

    async def count(self, collection: Collection, tenant: str) -> int:
        guarded = self._catalog.store_of(collection)
        with guarded.reading("count", collection):
            return await guarded.store.count(collection, tenant)

    async def tenants(self, name: str, scope: Scope) -> list[str]:
        collection = await self._catalog.find(name)
        guarded = self._catalog.store_of(collection)
        with guarded.reading("tenants", collection):
            return sorted(await guarded.store.tenants(collection, scope))

    async def get(self, name: str, scope: Scope, ids: Sequence[str], *, text: bool = True) -> list[Document]:
        search = Search(await self._catalog.find(name), scope, len(ids))
        documents, size = [], 0
        async for document in self._read(search, list(dict.fromkeys(ids)), text):
            documents.append(document)
            size += document.approximate_bytes
            if size > limits.MESSAGE_BYTES:
                raise ReplyTooLargeError("the documents come to over 64 MiB; ask for fewer at a time", field="ids")
        return documents

    async def page(self, name: str, scope: Scope, size: int, token: str, *, text: bool = True) -> Page:
        search = Search(await self._catalog.find(name), scope, size + 1)
        guarded = self._catalog.store_of(search.collection)
        with guarded.reading("list", search.collection):
            listed = await guarded.store.list_ids(search, token)
        cursors = {each.id: each.cursor for each in listed[:size]}
        documents: list[Document] = []
        page_bytes = 0
        async for document in self._read(search, list(cursors), text):
            page_bytes += document.approximate_bytes
            if documents and page_bytes > limits.PAGE_BYTES:
                return Page(documents, cursors[documents[-1].id])
            documents.append(document)
        return Page(documents, listed[size - 1].cursor if len(listed) > size else "")

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, list[Document]]]:
        """Batches of one tenant each, small enough for any client's default limit on messages."""
        tenant, batch, size = "", list[Document](), 0
        async for owner, document in self._catalog.store_of(collection).store.export(collection):
            if batch and (owner != tenant or size + document.approximate_bytes > limits.MIB):
                yield tenant, batch
                batch, size = [], 0
            tenant = owner
            batch.append(document)
            size += document.approximate_bytes
        if batch:
            yield tenant, batch

    async def _read(self, search: Search, ids: Sequence[str], text: bool) -> AsyncIterator[Document]:
        guarded = self._catalog.store_of(search.collection)
        for start in range(0, len(ids), _READ_AT_ONCE):
            for each in (await guarded.documents(search, ids[start : start + _READ_AT_ONCE])).values():
                yield (
                    each
                    if text
                    else Document(each.id, "", origin=each.origin, allowed_principals=each.allowed_principals)
                )

    async def _with_dimensions(
        self, collection: Collection, documents: Sequence[Document], caller: Caller
    ) -> Collection:
        """Checks the vectors that the caller brought."""
        lengths = {index: len(each.vector) for index, each in enumerate(documents) if each.vector is not None}
        if not lengths:
            return collection
        dimensions = collection.dimensions
        if not dimensions and collection.embedder != NO_EMBEDDER:
            dimensions = await self._catalog.embedder_of(collection).embedder.dimensions(caller)
        dimensions = dimensions or next(iter(lengths.values()))
        for index, length in lengths.items():
            if length != dimensions:
                hint = "" if collection.embedder == NO_EMBEDDER else "; for your own vectors, use the embedder 'none'"
                raise InvalidArgumentError(
                    f"has {length} dimensions, but the collection has {dimensions}{hint}",
                    field=f"documents[{index}].vector",
                )
        return replace(collection, dimensions=dimensions)

    async def _add_vectors(self, collection: Collection, batch: dict[str, Document], caller: Caller) -> int:
        lacking = [each for each in batch.values() if each.vector is None and not is_blank(each.passage)]
        if not lacking:
            return 0
        embedder = self._catalog.embedder_of(collection)
        search = Search(collection, Scope(caller.tenant, principals=None), len(lacking), caller.deadline)
        stored = await self._catalog.store_of(collection).documents(search, [each.id for each in lacking], vectors=True)
        vectors = {each.passage: each.vector for each in stored.values() if each.vector is not None}
        changed = [each.passage for each in lacking if each.passage not in vectors]
        if texts := list(dict.fromkeys(changed)):
            vectors.update(zip(texts, await embedder.embed_passages(collection, texts, caller), strict=True))
        batch.update((each.id, replace(each, vector=vectors[each.passage])) for each in lacking)
        return len(changed)
