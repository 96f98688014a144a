"""Starts and cancels reindexes."""

import uuid
from dataclasses import replace

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.claims import advance
from shortlist.indexing.reindex.journal import Journal
from shortlist.indexing.reindex.leftovers import cancel, drop
from shortlist.indexing.reindex.runner import Runner
from shortlist.indexing.reindex.writes import once_writable
from shortlist.resilience.deadline import NO_DEADLINE
from shortlist.values.collections import ANALYSIS, Collection, Reindex
from shortlist.values.errors import NotFoundError, ReindexError, TakenAwayError, quoted


class Reindexer:
    def __init__(self, catalog: Catalog, runner: Runner) -> None:
        self._catalog = catalog
        self._runner = runner

    async def start(self, name: str, embedder: str, store: str, language: str | None) -> Collection:
        async with self._runner.preparing:
            source = await self._find(name)
            self._catalog.store_of(source).require_owned(source)
            source = await once_writable(self._catalog, source)
            language = source.language if language is None else language
            target = self._catalog.draft(name, language, embedder or source.embedder, store or source.store)
            if source.reindex:
                await self._require_same(source, source.reindex, target)
            else:
                source = await self._prepare(source, target)
            self._runner.asked_for.add(source.uid)
            return source

    async def rebuild(self, source: Collection) -> None:
        """With today's terms and all else as it is, so that it needs no embedder."""
        async with self._runner.preparing:
            await self._prepare(source, replace(source, uid=uuid.uuid4().hex, analysis=ANALYSIS))

    async def cancel(self, name: str) -> None:
        if not await cancel(self._catalog, await self._find(name)):
            raise ReindexError(f"{quoted(name)} is not being reindexed, or has switched already")

    async def delete(self, name: str) -> None:
        """The collection, with anything that a reindex has built for it."""
        try:
            collection = await self._find(name)
        except NotFoundError:
            # What a move to another store left behind, if its successor is gone too.
            collection = await self._catalog.find_saved(name, "name")
            if collection.phase != "switched" or await self._catalog.heir_of(collection):
                raise
        while collection.phase != "switched" and (collection.reindex or collection.state != "open"):
            await cancel(self._catalog, collection)
            collection = await once_writable(self._catalog, await self._catalog.find_again(collection))
        await self._catalog.store_of(collection).delete_collection(collection)
        for other in self._catalog.last_seen():
            if other.line == collection.line:
                await drop(self._catalog, other)

    async def _find(self, name: str) -> Collection:
        return await self._catalog.find_again(await self._catalog.find(name, "name"))

    async def _prepare(self, source: Collection, target: Collection) -> Collection:
        """It is saved first, so that whatever is made can be found and dropped again."""
        target = replace(target, lineage=source.line, state="hidden")
        reindex = Reindex(target.uid, uuid.uuid4().hex, "preparing", self._runner.name)

        def claim(saved: Collection) -> Collection:
            if saved.reindex:
                raise ReindexError(f"{quoted(source.name)} is being reindexed already")
            return replace(saved, reindex=reindex)

        store, target_store = self._catalog.store_of(source), self._catalog.store_of(target)
        await target_store.collections(NO_DEADLINE)
        source = replace(source, reindex=reindex)
        await store.change_collection(source, claim)
        await store.create_collection(Journal(store, source).collection)
        await target_store.create_collection(target)
        self._runner.unwritten.add(target.uid)
        try:
            return await advance(self._catalog, source, reindex.__eq__, phase="copying")
        except TakenAwayError:
            raise ReindexError("it was cancelled as it began") from None

    async def _require_same(self, source: Collection, reindex: Reindex, wanted: Collection) -> None:
        target = await self._catalog.look_for(lambda other: other.uid in (reindex.successor, *reindex.abandoned))
        if not target or reindex.phase != "copying":
            raise ReindexError(f"another reindex of {quoted(source.name)} is just starting or ending; try again")
        if (target.embedder, target.store, target.language) != (wanted.embedder, wanted.store, wanted.language):
            raise ReindexError(
                f"{quoted(source.name)} is being reindexed with the embedder {quoted(target.embedder)} into the store "
                f"{quoted(target.store)}, with the language {quoted(target.language)}; "
                "ask for the same to follow that, or cancel it"
            )
