"""Writes, reads and lists a collection's documents."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from shortlist.pipeline.catalog import Catalog
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.turns import in_turns
from shortlist.stores.protocol import Search
from shortlist.values import limits
from shortlist.values.collections import NO_EMBEDDER, AccessHistory, Collection
from shortlist.values.documents import Document, Scope, is_blank
from shortlist.values.errors import InvalidArgumentError, ReplyTooLargeError
from shortlist.values.steps import map_steps
from shortlist.values.vectors import Vector


@dataclass(frozen=True, slots=True)
class Page:
    documents: Sequence[Document]
    next_token: str


class Indexer:
    """Writes, reads, lists and deletes documents, embedding those that need it."""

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
        if batch:
            is_restricted = any(
                document.allowed_principals and not is_blank(document.passage) for document in batch.values()
            )
            await self._extend_access_history(collection, AccessHistory(is_restricted, caller.tenant != ""))
            await self._catalog.store_of(collection).upsert(collection, caller.tenant, list(batch.values()))
        return len(batch), embedded

    async def delete(self, name: str, scope: Scope, ids: Sequence[str]) -> int:
        """By `ids`, or by the scope's filter when there are none."""
        collection = await self._catalog.find(name)
        await self._extend_access_history(collection, AccessHistory())
        return await self._catalog.store_of(collection).delete(collection, scope, ids)

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._catalog.store_of(collection).count(collection, tenant)

    async def tenants(self, name: str, scope: Scope) -> tuple[list[str], AccessHistory]:
        collection = await self._catalog.find(name)
        store = self._catalog.store_of(collection)
        tenants = sorted(await store.tenants(collection, scope))
        # Afresh: another replica may have restricted something a moment ago.
        saved = next((other for other in await store.collections(NO_DEADLINE) if other.uid == collection.uid), None)
        return tenants, await self._access_history(saved or collection)

    async def get(self, name: str, scope: Scope, ids: Sequence[str], *, text: bool = True) -> list[Document]:
        search = Search(await self._catalog.find(name), scope, len(ids))
        documents, total = [], 0
        async for document, size in self._read(search, list(dict.fromkeys(ids)), text):
            documents.append(document)
            total += size
            if total > limits.MESSAGE_BYTES:
                raise ReplyTooLargeError("the documents come to over 64 MiB; ask for fewer at a time", field="ids")
        return documents

    async def page(self, name: str, scope: Scope, size: int, token: str, *, text: bool = True) -> Page:
        search = Search(await self._catalog.find(name), scope, size + 1)
        listed = await self._catalog.store_of(search.collection).list_ids(search, token)
        cursors = {entry.id: entry.cursor for entry in listed[:size]}
        documents: list[Document] = []
        page_bytes = 0
        async for document, document_bytes in self._read(search, list(cursors), text):
            page_bytes += document_bytes
            if documents and page_bytes > limits.PAGE_BYTES:
                return Page(documents, cursors[documents[-1].id])
            documents.append(document)
        return Page(documents, listed[size - 1].cursor if len(listed) > size else "")

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, list[Document]]]:
        """Batches of one tenant each, small enough for any client's default limit on messages."""
        tenant, batch, size = "", list[Document](), 0
        async for owner, document in self._catalog.store_of(collection).export(collection):
            document_bytes = document.approximate_bytes
            if batch and (owner != tenant or size + document_bytes > limits.MIB):
                yield tenant, batch
                batch, size = [], 0
            tenant = owner
            batch.append(document)
            size += document_bytes
        if batch:
            yield tenant, batch

    async def _read(self, search: Search, ids: Sequence[str], text: bool) -> AsyncIterator[tuple[Document, int]]:
        """Each document with its size in bytes."""

        def sized(document: Document) -> tuple[Document, int]:
            if not text:
                document = Document(
                    document.id,
                    "",
                    source=document.source,
                    origin=document.origin,
                    allowed_principals=document.allowed_principals,
                )
            return document, document.approximate_bytes

        async for documents, _ in self._catalog.store_of(search.collection).read(search, ids):
            for pair in await in_turns(map_steps(sized, documents), search.scope.tenant):
                yield pair

    async def _access_history(self, collection: Collection) -> AccessHistory:
        if collection.access_history:
            return collection.access_history
        store = self._catalog.store_of(collection)
        restricted = await store.tenants(collection, Scope("", None, restricted_only=True))
        return AccessHistory(bool(restricted), any(await store.tenants(collection, Scope("", None))))

    async def _extend_access_history(self, collection: Collection, more: AccessHistory) -> None:
        """Saved ahead of the write, so that the history is never behind the documents."""
        history = await self._access_history(collection) | more
        if history != collection.access_history:
            await self._catalog.store_of(collection).change_collection(
                collection, lambda saved: replace(saved, access_history=history | (saved.access_history or history))
            )

    async def _with_dimensions(
        self, collection: Collection, documents: Sequence[Document], caller: Caller
    ) -> Collection:
        """Checks the vectors that the caller brought."""
        lengths = {
            index: len(document.vector) for index, document in enumerate(documents) if document.vector is not None
        }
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
        """Returns how many documents could not keep the vector that they had."""
        lacking = [document for document in batch.values() if document.vector is None]
        texts = await in_turns(map_steps(lambda document: document.passage, lacking), caller.tenant)
        passages = {document.id: text for document, text in zip(lacking, texts, strict=True) if not is_blank(text)}
        if not passages:
            return 0
        embedder = self._catalog.embedder_of(collection)
        search = Search(collection, Scope(caller.tenant, principals=None), len(passages), caller.deadline)
        wanted = set(passages.values())
        vectors: dict[str, Vector] = {}
        async for stored, _ in self._catalog.store_of(collection).read(search, list(passages), vectors=True):
            kept = ((document.passage, document.vector) for document in stored)
            vectors |= {passage: vector for passage, vector in kept if vector is not None and passage in wanted}
        changed = [passage for passage in passages.values() if passage not in vectors]
        if texts := list(dict.fromkeys(changed)):
            vectors.update(zip(texts, await embedder.embed_passages(collection, texts, caller), strict=True))
        with_vectors = map_steps(lambda id_: replace(batch[id_], vector=vectors[passages[id_]]), passages)
        batch.update(zip(passages, await in_turns(with_vectors, caller.tenant), strict=True))
        return len(changed)
