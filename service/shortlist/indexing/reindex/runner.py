"""Carries reindexes through to their end, including those whose server has stopped."""

import asyncio
import logging
import uuid
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.claims import advance, describe
from shortlist.indexing.reindex.copying import Copier, UncertainWriteError
from shortlist.indexing.reindex.job import BEAT_S, Job
from shortlist.indexing.reindex.journal import Journal
from shortlist.indexing.reindex.leftovers import cancel, drop, drop_if_orphaned, is_claimed
from shortlist.indexing.reindex.pacing import Pacer
from shortlist.resilience.admission import Admission
from shortlist.values.collections import Collection, Reindex
from shortlist.values.documents import Scope
from shortlist.values.errors import DependencyError, NotFoundError, ReindexError, ShortlistError, TakenAwayError

log = logging.getLogger(__name__)

# A runner that has been silent for this long is taken for dead.
_SILENCE_S = 10 * BEAT_S
_LOOK_EVERY_S = 0.25
_RETRY_S = 2.0
_ORPHAN_RETRY_S = 60.0
# After the switch, for queries in progress to end and other servers to hear of it. Any that do not will ask again.
_GRACE_S = 1.5


class Runner:
    """One that does not `resume`, such as a command's own server, copies only the collections that it is `asked_for`.

    `unwritten` has the successors that this server has made and not yet written to.
    """

    def __init__(self, catalog: Catalog, queries: Admission, *, resume: bool) -> None:
        self.name = uuid.uuid4().hex
        self.preparing = asyncio.Lock()
        self.asked_for: set[str] = set()
        self.unwritten: set[str] = set()
        self._catalog = catalog
        self._queries = queries
        self._resume = resume

    async def watch(self) -> None:
        """Runs for as long as the server does. It asks no store anything until it has seen a reindex there."""
        tasks = {"": asyncio.create_task(self._catalog.discover())}
        try:
            while True:
                tasks = {uid: task for uid, task in tasks.items() if not task.done()}
                for collection in self._catalog.last_seen():
                    if collection.uid not in tasks and self._needs_care(collection):
                        tasks[collection.uid] = asyncio.create_task(self._care_for(collection))
                await asyncio.sleep(_LOOK_EVERY_S)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    def _needs_care(self, collection: Collection) -> bool:
        if collection.state == "hidden":
            return not is_claimed(self._catalog, collection)
        if collection.state == "read_only":
            return not self._has_predecessor(collection)
        if collection.phase == "copying":
            return (self._resume or collection.uid in self.asked_for) and not self.preparing.locked()
        return bool(collection.reindex)

    async def _care_for(self, collection: Collection) -> None:
        cause = ""
        try:
            if collection.reindex:
                await self._carry_on(collection)
            elif collection.state == "read_only":
                await self._open_if_alone(collection)
            elif not await drop_if_orphaned(self._catalog, collection):
                await asyncio.sleep(_ORPHAN_RETRY_S)
            return
        except TakenAwayError, NotFoundError:
            pass
        except (DependencyError, ShortlistError, UncertainWriteError) as error:
            cause = describe(error)
            log.warning("the reindex of %s is held up: %s", collection.name, cause)
        except Exception:
            cause = "an internal error; the server's log has the cause"
            log.exception("the reindex of %s failed, and will be tried again", collection.name)
        # Writers may be waiting.
        with suppress(DependencyError, ShortlistError):
            await advance(self._catalog, collection, self._is_running_here, phase="copying", error=cause)
        await asyncio.sleep(_RETRY_S)

    async def _carry_on(self, source: Collection) -> None:
        source = await self._once_unattended(source)
        if source.phase in ("preparing", "cancelled"):
            await cancel(self._catalog, source)
        elif source.phase == "switched":
            await self._retire(source)
        elif source.reindex:
            await self._run(source, source.reindex)

    async def _run(self, source: Collection, reindex: Reindex) -> None:
        uids = (*reindex.abandoned, reindex.successor)
        try:
            if not await self._catalog.look_for(lambda other: other.uid in uids):
                raise ReindexError("its new index is in a store that this server lacks")
        except (DependencyError, ReindexError) as error:
            # It is left for a server that can go on with it, but writers need not wait for that.
            if reindex.phase == "switching" or not reindex.error:
                await advance(self._catalog, source, reindex.__eq__, phase="copying", error=describe(error))
            raise
        source = await advance(self._catalog, source, reindex.__eq__, phase="copying", runner=self.name)
        if not self._resume and source.uid not in self.asked_for:
            return
        attempts = [other for other in self._catalog.last_seen() if other.uid in uids]
        target, abandoned = attempts[0], []
        if not self._catalog.store_of(target).in_process and (reindex.abandoned or target.uid not in self.unwritten):
            # A write of an earlier run may still be on its way to that one, and would undo later changes.
            sizes = [await self._size_of(attempt) for attempt in attempts]
            fullest = attempts[sizes.index(max(sizes))]
            target, abandoned = replace(fullest, uid=uuid.uuid4().hex), [fullest]
            fields = {"successor": target.uid, "abandoned": (fullest.uid,)}
            source = await advance(self._catalog, source, self._is_running_here, **fields)
            await self._catalog.store_of(target).create_collection(target)
        self.unwritten.discard(target.uid)
        source = await advance(self._catalog, source, self._is_running_here, error="")
        log.info("reindexing %s with the embedder %s, into the store %s", source.name, target.embedder, target.store)
        copier = Copier(self._catalog, source, target, abandoned)
        await Job(self._catalog, source, target, copier, Pacer(self._queries)).run()
        await self._retire(source)

    async def _retire(self, source: Collection) -> None:
        def show(saved: Collection) -> Collection:
            return replace(saved, state="read_only") if saved.state == "hidden" else saved

        assert source.reindex is not None
        if not (heir := await self._catalog.heir_of(source)):
            raise ReindexError("its new index is in a store that this server lacks")
        await self._catalog.store_of(heir).change_collection(heir, show)
        await asyncio.sleep(_GRACE_S)
        await drop(self._catalog, source)
        if heir.uid == source.reindex.successor:
            await self._open(heir)
        log.info("%s has switched to its new index", source.name)
        await drop(self._catalog, Journal(self._catalog.store_of(source), source).collection)

    async def _open_if_alone(self, successor: Collection) -> None:
        """For a runner that died just before it did so. Every store must say that the predecessor is gone."""
        if unreachable := (await self._catalog.collections()).unreachable_stores:
            raise ReindexError(f"the store {unreachable[0]} may still have its old index")
        if not self._has_predecessor(successor):
            await self._open(successor)

    async def _open(self, successor: Collection) -> None:
        await self._catalog.store_of(successor).change_collection(successor, lambda it: replace(it, state="open"))

    async def _once_unattended(self, source: Collection) -> Collection:
        """Waits while another server is at work on it. Only this one can be, in its own store."""
        store, heard_at, heard = self._catalog.store_of(source), monotonic(), source.reindex
        while (now := await store.saved(source)) and now.reindex:
            if now.reindex != heard:
                heard_at, heard = monotonic(), now.reindex
            is_being_prepared = now.phase == "preparing" and self.preparing.locked()
            is_ours = now.reindex.runner == self.name or store.in_process
            if not is_being_prepared and (is_ours or monotonic() - heard_at > _SILENCE_S):
                return now
            await asyncio.sleep(_LOOK_EVERY_S if is_ours else BEAT_S)
        return replace(source, reindex=None)

    async def _size_of(self, collection: Collection) -> int:
        store = self._catalog.store_of(collection)
        return sum(
            [await store.count(collection, tenant) for tenant in await store.tenants(collection, Scope("", None))]
        )

    def _has_predecessor(self, successor: Collection) -> bool:
        return any(other.reindex and other.reindex.successor == successor.uid for other in self._catalog.last_seen())

    def _is_running_here(self, reindex: Reindex) -> bool:
        return reindex.runner == self.name and reindex.phase in ("copying", "switching")
