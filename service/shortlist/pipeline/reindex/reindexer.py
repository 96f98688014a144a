"""Starts, cancels and finishes reindexes, and takes up those whose server has stopped."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.reindex.job import BEAT_S, Job, describe
from shortlist.pipeline.reindex.journal import Journal
from shortlist.pipeline.reindex.pacing import Pacer
from shortlist.pipeline.reindex.writes import once_writable
from shortlist.resilience.admission import Admission
from shortlist.values.collections import Collection, Reindex
from shortlist.values.errors import DependencyError, NotFoundError, ReindexError, ShortlistError, TakenAwayError, quoted

log = logging.getLogger(__name__)

# A runner that has been silent for this long is taken for dead.
_SILENCE_S = 10 * BEAT_S
_LOOK_EVERY_S = 0.25
_RETRY_S = 2.0
# After the switch, for queries in progress to end and other servers to hear of it. Any that do not will ask again.
_GRACE_S = 1.5


class Reindexer:
    """A server that does not `resume`, such as a command's own, copies only what it is asked to."""

    def __init__(self, catalog: Catalog, queries: Admission, *, resume: bool) -> None:
        self._catalog = catalog
        self._queries = queries
        self._resume = resume
        self._runner = uuid.uuid4().hex
        self._asked_for: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._starting = asyncio.Lock()

    async def start(self, name: str, embedder: str, store: str) -> Collection:
        async with self._starting:
            source = await self._catalog.find_again(await self._catalog.find(name, "name"))
            self._catalog.store_of(source).require_owned(source)
            source = await once_writable(self._catalog, source)
            target = self._catalog.draft(name, source.language, embedder or source.embedder, store or source.store)
            if source.reindex:
                await self._require_same(source, source.reindex, target)
            else:
                source = await self._prepare(
                    source, replace(target, lineage=source.lineage or source.uid, state="hidden")
                )
            self._asked_for.add(source.uid)
            return source

    async def cancel(self, name: str) -> None:
        source = await self._catalog.find_again(await self._catalog.find(name, "name"))
        if not await self._cancel(source):
            raise ReindexError(f"{quoted(name)} is not being reindexed, or has switched already")

    async def delete(self, name: str) -> None:
        """The collection, with anything that a reindex has built for it."""
        collection = await self._catalog.find_again(await self._catalog.find(name, "name"))
        while collection.reindex or collection.state != "open":
            await self._cancel(collection)
            collection = await once_writable(self._catalog, await self._catalog.find_again(collection))
        await self._catalog.store_of(collection).delete_collection(collection)

    async def watch(self) -> None:
        """Runs for as long as the server does. It asks no store anything until it has seen a reindex there."""
        await self._catalog.collections()
        try:
            while True:
                self._tasks = {uid: task for uid, task in self._tasks.items() if not task.done()}
                for collection in self._catalog.last_seen():
                    if collection.uid not in self._tasks and self._needs_care(collection):
                        self._tasks[collection.uid] = asyncio.create_task(self._care_for(collection))
                await asyncio.sleep(_LOOK_EVERY_S)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _needs_care(self, collection: Collection) -> bool:
        if collection.phase == "copying":
            return self._resume or collection.uid in self._asked_for
        if collection.phase == "preparing":
            return not self._starting.locked()
        return bool(collection.reindex) or collection.state == "read_only"

    async def _care_for(self, collection: Collection) -> None:
        try:
            if collection.reindex:
                await self._carry_on(collection)
            else:
                await self._open_once_alone(collection)
            return
        except (TakenAwayError, NotFoundError):
            pass
        except (DependencyError, ShortlistError) as error:
            log.warning("the reindex of %s is held up: %s", collection.name, describe(error))
        except Exception:
            log.exception("the reindex of %s failed, and will be tried again", collection.name)
        # What was last seen may be out of date, or may keep writers waiting.
        with suppress(DependencyError, ShortlistError):
            await self._change(collection, self._is_switching_here, phase="copying")
        await asyncio.sleep(_RETRY_S)

    async def _carry_on(self, source: Collection) -> None:
        source = await self._once_unattended(source)
        if not (reindex := source.reindex):
            return
        if reindex.phase in ("preparing", "cancelled"):
            await self._cancel(source)
            return
        if not (target := await self._catalog.saved(reindex.successor)):
            raise ReindexError("its new index is in a store that this server lacks")
        if reindex.phase != "switched":
            source = await self._change(source, reindex.__eq__, phase="copying", runner=self._runner, error="")
            if not self._needs_care(source):
                return
            await self._run(source, target)
        await self._retire(source, target)

    async def _run(self, source: Collection, target: Collection) -> None:
        log.info("reindexing %s with the embedder %s, into the store %s", source.name, target.embedder, target.store)
        try:
            await Job(self._catalog, source, target, Pacer(self._queries)).run()
        except (TakenAwayError, NotFoundError):
            # The server that cancelled it cannot drop what is in this one's own store.
            now = await self._catalog.store_of(source).saved(source)
            if now and not (now.reindex and now.reindex.successor == target.uid):
                await self._drop(target)
            raise

    async def _retire(self, source: Collection, target: Collection) -> None:
        def show(saved: Collection) -> Collection:
            return replace(saved, state="read_only") if saved.state == "hidden" else saved

        await self._catalog.store_of(target).change_collection(target, show)
        await asyncio.sleep(_GRACE_S)
        await self._drop(Journal(self._catalog.store_of(source), source).collection)
        await self._drop(source)
        await self._open(target)
        log.info("%s has switched to its new index", source.name)

    async def _open_once_alone(self, successor: Collection) -> None:
        """For a runner that died just before it did so. Every store must say that the predecessor is gone."""
        if any(successor.succeeds(other) and other.reindex for other in self._catalog.last_seen()):
            return
        listing = await self._catalog.collections()
        if listing.unreachable_stores:
            raise ReindexError(f"the store {listing.unreachable_stores[0]} may still have its old index")
        if not any(successor.succeeds(other) and other.reindex for other in self._catalog.last_seen()):
            await self._open(successor)

    async def _open(self, successor: Collection) -> None:
        await self._catalog.store_of(successor).change_collection(successor, lambda it: replace(it, state="open"))

    async def _once_unattended(self, source: Collection) -> Collection:
        """Waits while another server is at work on it. Only this one can be, in its own store."""
        heard_at, heard = monotonic(), source.reindex
        while (now := await self._catalog.store_of(source).saved(source)) and now.reindex:
            if now.reindex != heard:
                heard_at, heard = monotonic(), now.reindex
            is_ours = now.reindex.runner == self._runner or self._catalog.store_of(source).in_process
            if is_ours or monotonic() - heard_at > _SILENCE_S:
                return now
            await asyncio.sleep(BEAT_S)
        return replace(source, reindex=None)

    async def _prepare(self, source: Collection, target: Collection) -> Collection:
        """Saved first, so that whatever is made can be found and dropped again."""
        reindex = Reindex(target.uid, uuid.uuid4().hex, "preparing", self._runner)

        def claim(saved: Collection) -> Collection:
            if saved.reindex:
                raise ReindexError(f"{quoted(source.name)} is being reindexed already")
            return replace(saved, reindex=reindex)

        store, source = self._catalog.store_of(source), replace(source, reindex=reindex)
        await store.change_collection(source, claim)
        await store.create_collection(Journal(store, source).collection)
        await self._catalog.store_of(target).create_collection(target)
        try:
            return await self._change(source, reindex.__eq__, phase="copying")
        except TakenAwayError:
            await self._drop(target)
            await self._drop(Journal(store, source).collection)
            raise ReindexError("it was cancelled as it began") from None

    async def _require_same(self, source: Collection, reindex: Reindex, wanted: Collection) -> None:
        target = await self._catalog.saved(reindex.successor)
        if not target or reindex.phase != "copying":
            raise ReindexError(f"another reindex of {quoted(source.name)} is just starting or ending; try again")
        if (target.embedder, target.store) != (wanted.embedder, wanted.store):
            raise ReindexError(
                f"{quoted(source.name)} is being reindexed with the embedder {quoted(target.embedder)} into the store "
                f"{quoted(target.store)}; ask for the same to follow that, or cancel it"
            )

    async def _cancel(self, source: Collection) -> bool:
        """False when there is nothing to cancel."""
        try:
            source = await self._change(source, lambda reindex: reindex.phase != "switched", phase="cancelled")
        except (TakenAwayError, NotFoundError):
            return False
        assert source.reindex is not None
        successor, store = source.reindex.successor, self._catalog.store_of(source)
        if target := await self._catalog.saved(successor):
            await self._drop(target)
        await self._drop(Journal(store, source).collection)

        def clear(saved: Collection) -> Collection:
            return replace(saved, reindex=None) if saved.reindex and saved.reindex.successor == successor else saved

        await store.change_collection(source, clear)
        self._asked_for.discard(source.uid)
        return True

    async def _change(self, source: Collection, is_expected: Callable[[Reindex], object], **fields: Any) -> Collection:
        changed = []

        def change(saved: Collection) -> Collection:
            if not saved.reindex or not is_expected(saved.reindex):
                raise TakenAwayError("the reindex has moved on")
            changed.append(replace(saved, reindex=replace(saved.reindex, **fields)))
            return changed[-1]

        await self._catalog.store_of(source).change_collection(source, change)
        return changed[-1]

    def _is_switching_here(self, reindex: Reindex) -> bool:
        return (reindex.phase, reindex.runner) == ("switching", self._runner)

    async def _drop(self, collection: Collection) -> None:
        with suppress(NotFoundError):
            await self._catalog.store_of(collection).delete_collection(collection)
