"""Writes, reads and lists a collection's documents."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.journal import SOME_DELETED
from shortlist.indexing.reindex.writes import write_through
from shortlist.indexing.vectors import add_vectors, check_own_vectors, sized_for
from shortlist.resilience.deadline import Caller
from shortlist.resilience.work import compute
from shortlist.stores.neighbors import neighbors_of, read_surroundings
from shortlist.stores.protocol import OVERTAKEN_PAUSES_S, Search, Write
from shortlist.values import limits
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import AccessHistory, Collection, RankingSettings
from shortlist.values.documents import Document, Scope, is_blank
from shortlist.values.errors import DependencyError, InvalidArgumentError, ReplyTooLargeError
from shortlist.values.files import holds_records
from shortlist.values.results import Report


@dataclass(frozen=True, slots=True)
class Page:
    documents: Sequence[Document]
    next_token: str


class Indexer:
    """Writes, reads, lists and deletes documents, embedding those that need it."""

    def __init__(self, catalog: Catalog, largest_reply: int) -> None:
        self._largest_reply = largest_reply
        self._catalog = catalog

    async def upsert(
        self, name: str, documents: Sequence[Document], vector_space: str, caller: Caller
    ) -> tuple[int, int]:
        """Returns how many documents were written, and how many of them were embedded."""
        addressed = await self._catalog.find(name)

        async def write(collection: Collection) -> tuple[int, int]:
            # A reindex may switch models meanwhile, and the caller's own vectors were meant for the old one.
            keeps_vectors = collection.shares_vectors_with(addressed)
            given = documents if keeps_vectors else [replace(document, vector=None) for document in documents]
            collection = await check_own_vectors(self._catalog, collection, given, vector_space, caller)
            batch = {document.id: document for document in given}
            embedded = await add_vectors(self._catalog, collection, caller.tenant, batch, caller)
            if written := list(batch.values()):
                collection = sized_for(collection, written)
                await self._extend_access_history(collection, _history_of([Write(caller.tenant, written)]))
                await self._catalog.store_of(collection).upsert(collection, caller.tenant, written)
            return len(batch), embedded

        ids = [document.id for document in documents]
        return await write_through(self._catalog, addressed, write, [(caller.tenant, ids)] if ids else [])

    async def commit(self, addressed: Collection, writes: Sequence[Write], caller: Caller) -> None:
        """The documents have their vectors already. They get others if a reindex has changed the model since."""

        async def write(collection: Collection) -> None:
            given = writes
            if not collection.shares_vectors_with(addressed):
                given = [await self._embedded_again(collection, it, caller) for it in writes]
            collection = sized_for(collection, (document for it in given for document in it.documents))
            await self._extend_access_history(collection, _history_of(given))
            await self._catalog.store_of(collection).commit(collection, given)

        if writes := [it for it in writes if it.documents or it.deleted]:
            changed = [(it.tenant, [*(document.id for document in it.documents), *it.deleted]) for it in writes]
            await write_through(self._catalog, addressed, write, changed, is_delete=not writes[-1].documents)

    async def delete(self, name: str, scope: Scope, ids: Sequence[str]) -> int:
        """By `ids`, or by the scope's filter when there are none."""
        counts = []

        async def write(collection: Collection) -> None:
            await self._extend_access_history(collection, AccessHistory())
            counts.append(await self._catalog.store_of(collection).delete(collection, scope, ids))

        collection = await self._catalog.find(name)
        await write_through(self._catalog, collection, write, [(scope.tenant, ids or [SOME_DELETED])], is_delete=True)
        return max(counts)

    async def set_ranking(self, collection: Collection, ranking: RankingSettings) -> Collection:
        async def write(collection: Collection) -> Collection:
            store = self._catalog.store_of(collection)
            await store.change_collection(collection, lambda saved: replace(saved, ranking=ranking))
            return replace(collection, ranking=ranking)

        return await write_through(self._catalog, collection, write)

    async def count(self, collection: Collection, tenant: str) -> int:
        return await self._catalog.store_of(collection).count(collection, tenant)

    async def tenants(self, name: str, scope: Scope) -> tuple[list[str], AccessHistory]:
        async def read(collection: Collection) -> tuple[list[str], AccessHistory]:
            store = self._catalog.store_of(collection)
            tenants = sorted(filterfalse(holds_records, await store.tenants(collection, scope)))
            # Afresh: another replica may have restricted something a moment ago.
            return tenants, await self.access_history(await store.saved(collection) or collection)

        return await self._catalog.read(name, read)

    async def get(self, name: str, scope: Scope, ids: Sequence[str], *, text: bool = True) -> list[Document]:
        async def read(collection: Collection) -> list[Document]:
            documents, total = [], 0
            async for document, size in self._read(Search(collection, scope, len(ids)), list(dict.fromkeys(ids)), text):
                documents.append(document)
                if (total := total + size) > self._largest_reply:
                    raise ReplyTooLargeError("the documents are too large for one reply; ask for fewer", field="ids")
            return documents

        return await self._catalog.read(name, read)

    async def neighbors(self, name: str, scope: Scope, documents: Sequence[Document], reach: int) -> list[Document]:
        """Each once, in the order of `documents` and then of position."""

        async def read(collection: Collection) -> list[Document]:
            store, report = self._catalog.store_of(collection), Report()
            surroundings = await read_surroundings(store, Search(collection, scope, 0), documents, reach, report)
            for failure in report.degradations:
                raise DependencyError(failure.reason, failure.detail)
            around = (near for document in documents for near in neighbors_of(document, surroundings, reach))
            return list({near.place: near for near in around}.values())

        return await self._catalog.read(name, read)

    async def page(self, name: str, scope: Scope, size: int, token: str, *, text: bool = True) -> Page:
        async def read(collection: Collection) -> Page:
            for pause in (*OVERTAKEN_PAUSES_S, 0):
                page = await self._page(search := Search(collection, scope, size + 1), size, token, text)
                if not search.is_overtaken:
                    break
                await asyncio.sleep(pause)
            return page

        return await self._catalog.read(name, read)

    async def _page(self, search: Search, size: int, token: str, text: bool) -> Page:
        prefix = f"{search.collection.uid}:"
        listed = await self._catalog.store_of(search.collection).list_ids(search, cursor_in(token, search.collection))
        cursors = {entry.id: prefix + entry.cursor for entry in listed[:size]}
        documents: list[Document] = []
        page_bytes = 0
        async for document, document_bytes in self._read(search, list(cursors), text):
            page_bytes += document_bytes
            if documents and page_bytes > limits.PAGE_BYTES:
                return Page(documents, cursors[documents[-1].id])
            documents.append(document)
        return Page(documents, prefix + listed[size - 1].cursor if len(listed) > size else "")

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
        async for documents in self._catalog.store_of(search.collection).read(search, ids, keeps=text):
            for pair in await compute(_sized, documents, text):
                yield pair

    async def _embedded_again(self, collection: Collection, write: Write, caller: Caller) -> Write:
        batch = {document.id: replace(document, vector=None) for document in write.documents}
        await add_vectors(self._catalog, collection, write.tenant, batch, caller)
        return replace(write, documents=list(batch.values()))

    async def access_history(self, collection: Collection) -> AccessHistory:
        if collection.access_history:
            return collection.access_history
        store = self._catalog.store_of(collection)
        restricted = await store.tenants(collection, Scope("", None, restricted_only=True))
        return AccessHistory(bool(restricted), any(await store.tenants(collection, Scope("", None))))

    async def _extend_access_history(self, collection: Collection, more: AccessHistory) -> None:
        """Saved ahead of the write, so that the history is never behind the documents."""
        history = await self.access_history(collection) | more
        if history != collection.access_history:
            await self._catalog.store_of(collection).change_collection(
                collection, lambda saved: replace(saved, access_history=history | (saved.access_history or history))
            )


def cursor_in(token: str, collection: Collection) -> str:
    """A cursor means nothing in another index, where it could skip documents."""
    if token and not token.startswith(f"{collection.uid}:"):
        problem = "is not a token from this listing, or the collection has been reindexed since; start again"
        raise InvalidArgumentError(problem, field="page_token")
    return token.partition(":")[2]


def _history_of(writes: Sequence[Write]) -> AccessHistory:
    added = [write for write in writes if write.documents and not holds_records(write.tenant)]
    restricted = (it for write in added for it in write.documents if it.allowed_principals)
    return AccessHistory(any(not is_blank(it.passage) for it in restricted), any(write.tenant for write in added))


def _sized(documents: Sequence[Document], text: bool) -> list[tuple[Document, int]]:
    if not text:
        documents = [
            Document(it.id, "", source=it.source, origin=it.origin, allowed_principals=it.allowed_principals)
            for it in documents
        ]
    return [(document, document.approximate_bytes) for document in checkpointed(documents)]
