"""A configured store behind its breakers."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager
from time import monotonic

from shortlist.resilience.breaker import BreakerSettings
from shortlist.resilience.guard import Attempt, Guard
from shortlist.stores.protocol import Search, Store
from shortlist.telemetry import signals
from shortlist.values import limits
from shortlist.values.collections import CHANNELS, Collection
from shortlist.values.documents import Document
from shortlist.values.errors import ReplyTooLargeError
from shortlist.values.results import Report

_READ_AT_ONCE = 128
_LONGEST_TURN_S = 0.002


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
        admitted: dict[str, Document] = {}
        size = 0
        for start in range(0, len(ids), _READ_AT_ONCE):
            with self.reading("get", search.collection):
                found = await self.store.get(search, ids[start : start + _READ_AT_ONCE], vectors=vectors)
            size += sum(len(document.text) for document in found)
            if size > limits.READ_CHARACTERS:
                raise ReplyTooLargeError("the documents to read come to over 256 Mi characters; ask for fewer")
            rested_at = monotonic()
            for document in found:
                if search.scope.admits(document):
                    admitted[document.id] = document
                # A large filter over long lists takes long enough to hold up other callers.
                if monotonic() - rested_at > _LONGEST_TURN_S:
                    await asyncio.sleep(0)
                    rested_at = monotonic()
        return {id_: admitted[id_] for id_ in ids if id_ in admitted}

    def _attributes(self, operation: str, collection: Collection) -> signals.Attributes:
        return {
            signals.DB_SYSTEM: self.store.system,
            signals.DB_OPERATION: operation,
            signals.DB_COLLECTION: collection.name,
        }
