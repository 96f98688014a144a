"""The collections that an engine holds. Their settings live in the engine, so replicas share nothing else."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

import orjson

from shortlist.resilience.deadline import NO_DEADLINE, Caller, Deadline
from shortlist.resilience.guard import Guard
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.records import collection_from_json, collection_to_json, known_as, still_current
from shortlist.telemetry import signals
from shortlist.values.collections import Collection
from shortlist.values.errors import DependencyError, Reason

FORMAT_VERSION = 3

# Another replica's change of settings is seen within this time.
_FRESH_S = 1.0
# A query waits only this long for fresher settings than it has.
_BRIEF_WAIT_S = 0.02


class CollectionRegistry:
    """The settings of one engine's collections, and a copy of them that is kept fresh."""

    def __init__(self, store: str, connection: EngineConnection, chain: Sequence[str] | None) -> None:
        self._chain = chain
        self._store = store
        self._connection = connection
        self._guard = Guard("catalog", store, connection.breaker, in_process=False)
        self._known: dict[str, Collection] = {}
        self._parsed: dict[str, Collection] = {}
        self._asked_at = -_FRESH_S
        self._reads_started = 0
        self._newest_read = 0
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def last_seen(self) -> list[Collection]:
        return list(self._known.values())

    async def all(self, deadline: Deadline) -> list[Collection]:
        await self._read(deadline)
        return self.last_seen

    async def find(self, name: str) -> Collection | None:
        if not known_as(name, self._known):
            await self._read()
        elif monotonic() - self._asked_at > _FRESH_S and (self._refreshing is None or self._refreshing.done()):
            self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.wait([self._refreshing], timeout=_BRIEF_WAIT_S)
        return known_as(name, self._known)

    async def add(self, collection: Collection) -> bool:
        """False when the name is taken."""
        await self._read()
        if not collection.lineage and known_as(collection.name, self._known):
            return False
        return await self._swap(collection.key, None, collection)

    async def change(self, collection: Collection, change: Callable[[Collection], Collection | None]) -> None:
        """Applies `change` to the settings as they now are, again if another replica got there first. None removes."""
        while True:
            saved = (await self._read()).get(collection.key)
            current = still_current(self._parse(saved) if saved else None, collection)
            changed = change(current)
            if changed == current or await self._swap(collection.key, saved, changed):
                return

    async def _swap(self, key: str, old: str | None, new: Collection | None) -> bool:
        saved = (
            orjson.dumps({"format": FORMAT_VERSION, "collection": collection_to_json(new)}).decode() if new else None
        )
        swapped = await self._connection.write(lambda: self._connection.owned.swap_collection(key, old, saved))
        await self._read()
        return swapped

    async def _refresh(self) -> None:
        with suppress(DependencyError):
            await self._read()

    async def _read(self, deadline: Deadline = NO_DEADLINE) -> dict[str, str]:
        self._asked_at = monotonic()
        self._reads_started += 1
        number = self._reads_started
        attributes = {signals.DB_SYSTEM: self._connection.client.system, signals.DB_OPERATION: "list_collections"}
        with self._guard.attempt("list_collections", attributes, deadline=deadline):
            saved = await self._connection.read(
                "collections", self._connection.owned.saved_collections, Caller("", deadline)
            )
        # A slow read must not undo a later one.
        if number > self._newest_read:
            self._parsed = {text: self._parsed.get(text) or self._parse(text) for text in saved.values()}
            self._known, self._newest_read = {key: self._parsed[text] for key, text in saved.items()}, number
        return saved

    def _parse(self, saved: str) -> Collection:
        record = orjson.loads(saved)
        if record["format"] > FORMAT_VERSION:
            raise DependencyError(
                Reason.REJECTED, f"it holds format version {record['format']}, from a newer Shortlist"
            )
        return collection_from_json(record["collection"], self._store, self._chain)
