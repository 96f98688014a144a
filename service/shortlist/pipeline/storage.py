"""A configured store behind its breakers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from shortlist.resilience.breaker import BreakerSettings
from shortlist.resilience.guard import Attempt, Guard
from shortlist.stores.protocol import Search, Store
from shortlist.telemetry import signals
from shortlist.values.collections import CHANNELS, Collection
from shortlist.values.documents import Document
from shortlist.values.results import Report


class GuardedStore:
    """Each channel has its own breaker, as do reads and writes: one may fail while the others work."""

    def __init__(self, name: str, store: Store, breaker: BreakerSettings) -> None:
        self.name = name
        self.store = store
        self.channel_guards = {
            channel: Guard("recall", channel, breaker, in_process=store.in_process, owner=name) for channel in CHANNELS
        }
        self._guards = {stage: Guard(stage, name, breaker, in_process=store.in_process) for stage in ("read", "write")}

    def recalling(self, channel: str, collection: Collection, report: Report) -> AbstractContextManager[Attempt]:
        operation = f"{channel}_search"
        attributes = {**self._attributes(operation, collection), signals.OPENINFERENCE_KIND: "RETRIEVER"}
        return self.channel_guards[channel].attempt(f"{operation} {collection.name}", attributes, report)

    def reading(self, operation: str, collection: Collection) -> AbstractContextManager[Attempt]:
        return self._guards["read"].attempt(f"{operation} {collection.name}", self._attributes(operation, collection))

    def writing(self, operation: str, collection: Collection) -> AbstractContextManager[Attempt]:
        return self._guards["write"].attempt(f"{operation} {collection.name}", self._attributes(operation, collection))

    async def documents(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> dict[str, Document]:
        """Those in scope, in the order of `ids`.

        All text leaves the store through here, where it is held against the scope as it now stands. So no index,
        however stale, can show a caller what they may not read.
        """
        if not ids:
            return {}
        with self.reading("get", search.collection):
            found = {document.id: document for document in await self.store.get(search, ids, vectors=vectors)}
        return {id_: found[id_] for id_ in ids if id_ in found and search.scope.admits(found[id_])}

    def _attributes(self, operation: str, collection: Collection) -> signals.Attributes:
        return {
            signals.DB_SYSTEM: self.store.system,
            signals.DB_OPERATION: operation,
            signals.DB_COLLECTION: collection.name,
        }
