"""A configured store behind its breakers."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from shortlist.resilience.breaker import BreakerSettings
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.resilience.guard import Attempt, Guard
from shortlist.resilience.memory import claim_for_documents
from shortlist.resilience.racing import uninterrupted
from shortlist.resilience.work import compute
from shortlist.stores.protocol import Listed, Matches, Search, Searchable, Writable, Write
from shortlist.telemetry import signals
from shortlist.values import limits
from shortlist.values.collections import CHANNELS, DENSE, KEYWORD, Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import AttachedError, quoted
from shortlist.values.vectors import Vector


class GuardedStore:
    """The only way to a store. Each channel has its own breaker, as do reads and writes, since one may fail alone.

    A store answers for its collections from memory where it can, and guards the calls that refresh them itself.
    """

    def __init__(self, name: str, store: Searchable, breaker: BreakerSettings) -> None:
        self.name = name
        self.in_process = store.in_process
        self.is_owned = isinstance(store, Writable)
        self._store = store
        self._writable = store if isinstance(store, Writable) else None
        self.channel_guards = {
            channel: Guard("recall", channel, breaker, in_process=store.in_process, owner=name) for channel in CHANNELS
        }
        self._reads = Guard("read", name, breaker, in_process=store.in_process)
        self._writes = Guard("write", name, breaker, in_process=store.in_process)

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return await self._store.collections(deadline)

    def last_seen_collections(self) -> list[Collection]:
        return self._store.last_seen_collections()

    async def saved(self, collection: Collection) -> Collection | None:
        """As it is now."""
        return next((other for other in await self.collections(NO_DEADLINE) if other.uid == collection.uid), None)

    async def collection(self, name: str) -> Collection | None:
        return await self._store.collection(name)

    async def search(self, search: Search, wanted: str | Vector) -> Matches:
        """By keywords for a text, and by cosine for a vector."""
        channel = KEYWORD if isinstance(wanted, str) else DENSE
        guard, operation = self.channel_guards[channel], f"{channel}_search"
        with self._attempt(guard, operation, search.collection, search.deadline) as attempt:
            attempt.span.set_attribute(signals.OPENINFERENCE_KIND, "RETRIEVER")
            if isinstance(wanted, str):
                matches = await self._store.search_keyword(search, wanted)
            else:
                matches = await self._store.search_dense(search, wanted)
            attempt.span.set_attribute(signals.CANDIDATES, len(matches))
            return matches

    async def documents(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> dict[str, Document]:
        """Those in scope, in the order of `ids`."""
        admitted: dict[str, Document] = {}
        async for documents in self.read(search, ids, vectors=vectors):
            admitted |= {document.id: document for document in documents}
        return admitted

    async def read(
        self, search: Search, ids: Sequence[str], *, vectors: bool = False, keeps: bool = True
    ) -> AsyncIterator[list[Document]]:
        """Those in scope, in the order of `ids`, a few MiB at a time. They count as memory while the call `keeps` them.

        All text leaves the store through here or `documents_within`, where it is held against the scope as it now
        stands. So no index, however stale, can show a caller what they may not read.
        """
        while ids:
            with self._attempt(self._reads, "get", search.collection, search.deadline):
                fetched = await self._store.get(search, ids, vectors=vectors)
            claim_for_documents(fetched.characters)
            search.is_overtaken |= self.is_owned and len(fetched.documents) < fetched.count
            in_scope = await compute(_admitted, fetched.documents, search.scope)
            admitted = {document.id: document for document in in_scope}
            yield [admitted[id_] for id_ in ids[: fetched.count] if id_ in admitted]
            claim_for_documents(0 if keeps else -fetched.characters)
            ids = ids[fetched.count :]

    async def documents_within(self, search: Search) -> list[Document]:
        """Those in scope, up to the limit."""
        with self._attempt(self._reads, "find", search.collection, search.deadline):
            found = await self._store.find(search)
        return await compute(_admitted, found, search.scope)

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        with self._attempt(self._reads, "list", search.collection):
            return await self._owned(search.collection).list_ids(search, after)

    async def all_ids(self, collection: Collection, scope: Scope) -> list[str]:
        """Of every document that is there from start to end, and perhaps of others."""
        search, ids, after = Search(collection, scope, limits.PAGE), list[str](), ""
        while True:
            listed = await self.list_ids(replace(search), after)
            ids += [entry.id for entry in listed if entry.id]
            if len(listed) < search.limit:
                return ids
            after = listed[-1].cursor

    async def count(self, collection: Collection, tenant: str) -> int:
        with self._attempt(self._reads, "count", collection):
            return await self._store.count(collection, tenant)

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        with self._attempt(self._reads, "tenants", collection):
            return await self._owned(collection).tenants(collection, scope)

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        """The breaker hears how the first read went. A permit held for a whole export could keep it half open."""
        rows = self._owned(collection).export(collection)
        with self._attempt(self._reads, "export", collection):
            first = await anext(rows, None)
        if first:
            yield first
            async for row in rows:
                yield row

    async def create_collection(self, collection: Collection) -> None:
        with self._attempt(self._writes, "create_collection", collection):
            await self._owned(collection).create_collection(collection)

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        with self._attempt(self._writes, "update_collection", collection):
            await self._owned(collection).change_collection(
                collection, lambda it: replace(change(it), is_unsaved=False)
            )

    async def delete_collection(self, collection: Collection) -> None:
        with self._attempt(self._writes, "delete_collection", collection):
            await self._owned(collection).delete_collection(collection)

    async def upsert(
        self, collection: Collection, tenant: str, documents: Sequence[Document], *, for_a_delete: bool = False
    ) -> None:
        with self._attempt(self._writes, "upsert", collection) as attempt:
            attempt.span.set_attribute(signals.DB_BATCH_SIZE, len(documents))
            await self._owned(collection).upsert(collection, tenant, documents, for_a_delete=for_a_delete)

    async def commit(self, collection: Collection, writes: Sequence[Write]) -> None:
        """It is seen through even if its caller leaves, or it could land after the next write to the same file."""
        with self._attempt(self._writes, "commit", collection) as attempt:
            attempt.span.set_attribute(signals.DB_BATCH_SIZE, sum(len(write.documents) for write in writes))
            await uninterrupted(self._owned(collection).commit(collection, writes))

    async def delete(self, collection: Collection, scope: Scope, ids: Sequence[str]) -> int:
        """By `ids`, or by the scope's filter when there are none."""
        with self._attempt(self._writes, "delete", collection):
            if ids:
                return await self._owned(collection).delete(collection, scope.tenant, ids)
            return await self._owned(collection).delete_matching(collection, scope)

    def require_owned(self, collection: Collection) -> None:
        self._owned(collection)

    def _owned(self, collection: Collection) -> Writable:
        if self._writable is None:
            raise AttachedError(
                f"{quoted(collection.name)} is attached: it can be searched, but not changed, listed or exported. "
                "Its ranking settings are in the configuration, under [attached.NAME.ranking]"
            )
        return self._writable

    def _attempt(
        self,
        guard: Guard,
        operation: str,
        collection: Collection,
        deadline: Deadline = NO_DEADLINE,
    ) -> AbstractContextManager[Attempt]:
        attributes = {
            signals.DB_SYSTEM: self._store.system,
            signals.DB_OPERATION: operation,
            signals.DB_COLLECTION: collection.name,
        }
        return guard.attempt(f"{operation} {collection.name}", attributes, None, deadline)


def _admitted(documents: Sequence[Document], scope: Scope) -> list[Document]:
    return list(filter(scope.admits, documents))
