"""The embedded store behind the `Writable` protocol: decides which thread does what."""

import asyncio
import logging
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic, sleep

import numpy as np

from shortlist.resilience.deadline import Deadline
from shortlist.resilience.work import compute, finish_work, in_thread
from shortlist.stores.embedded.database import Change, Database, Numbers
from shortlist.stores.embedded.dense_search import DenseSearch
from shortlist.stores.embedded.disk import Reserve, is_out_of_space, keep_private
from shortlist.stores.embedded.graph_builder import GraphBuilder
from shortlist.stores.embedded.indexes import Indexes, TenantPartition
from shortlist.stores.embedded.keyword_index import with_panics_as_errors
from shortlist.stores.embedded.keyword_layout import partition_query, words_of
from shortlist.stores.embedded.keyword_search import KeywordSearcher, Restriction, Scored
from shortlist.stores.embedded.keyword_statistics import Readable
from shortlist.stores.embedded.open_indexes import OpenIndexes
from shortlist.stores.embedded.restrictions import readable_parts, restrict
from shortlist.stores.embedded.speller import Speller
from shortlist.stores.embedded.writer import Writer
from shortlist.stores.protocol import Fetched, Listed, Matches, Search, Write, best_matches, get_all, net_effect
from shortlist.stores.records import known_as, still_current
from shortlist.text.terms import Analyzer
from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import (
    AlreadyExistsError,
    DependencyError,
    InvalidArgumentError,
    Reason,
    ShortlistError,
    quoted,
)
from shortlist.values.files import holds_records
from shortlist.values.vectors import Vector

log = logging.getLogger(__name__)


_IDS_AT_ONCE = 128
# On a full disk, documents are deleted this many at a time, each lot making room for the next.
_FIRST_LOT = 1_024
_SHARED_COMMIT_DOCUMENTS = 2_048
_GATHERING_S = 0.04
_CHECK_AT_MOST_EVERY_S = 10.0
# Shrinking the database needs the one writer, so other writes get in between its turns.
_SHRINKING_TURN_S = 0.25


@dataclass(slots=True)
class _Selection:
    """One request's scope on its partition, at one moment."""

    searcher: KeywordSearcher
    partition: TenantPartition
    restriction: Restriction | None


@dataclass(eq=False, slots=True)
class _Commit:
    """`words` are those of its documents, by each object's identity."""

    collection: Collection
    writes: Sequence[Write]
    words: dict[int, str]
    is_done: bool = False


class EmbeddedStore:
    """The caller makes sure that no other process uses the folder."""

    system = "shortlist.embedded"
    in_process = True

    def __init__(self, folder: Path, chain: Sequence[str] | None = None) -> None:
        self._folder = folder
        self._database = Database(folder / "shortlist.db")
        (folder / "indexes").mkdir(0o700, exist_ok=True)
        keep_private(folder / "indexes")
        self._reserve = Reserve(folder)
        self._dense = DenseSearch()
        self._open = OpenIndexes()
        self._writer = Writer(folder, self._tidy_up)
        self._commits: list[_Commit] = []
        self._graph_builder = GraphBuilder()
        self._next_check_at: dict[str, float] = {}
        self._collections = {collection.key: collection for collection in self._database.collections(chain)}
        self._indexes = {collection.uid: self._load_indexes(collection) for collection in self._collections.values()}
        # Only what could be a collection of ours: the folder may hold other things.
        for leftover in folder.glob("indexes/" + "[0-9a-f]" * 32):
            if leftover.name not in self._indexes:
                shutil.rmtree(leftover, ignore_errors=True)
        for indexes in self._indexes.values():
            for tenant in indexes.tenants():
                self._graph_builder.fold(indexes, tenant)
        self._graph_builder.save()

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return self.last_seen_collections()

    def last_seen_collections(self) -> list[Collection]:
        return list(self._collections.values())

    async def collection(self, name: str) -> Collection | None:
        return known_as(name, self._collections)

    async def create_collection(self, collection: Collection) -> None:
        def create() -> None:
            if not collection.lineage and known_as(collection.name, self._collections):
                raise AlreadyExistsError(f"{quoted(collection.name)} already exists", field="name")
            self._indexes[collection.uid] = self._load_indexes(collection)
            self._save(collection)

        await self._writer.run(create)

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        await self._writer.run(lambda: self._making_room(lambda: self._save(change(self._current(collection)))))

    async def delete_collection(self, collection: Collection) -> None:
        def delete_at_once() -> None:
            with self._database.transaction():
                self._database.delete_collection(collection.uid)

        def delete_in_lots() -> None:
            for tenant, partition in self._database.partitions(collection.uid).items():
                self._delete_in_lots(collection, tenant, self._database.versions(partition).tolist())
            delete_at_once()

        def delete() -> None:
            self._current(collection)
            self._making_room(delete_at_once, delete_in_lots)
            del self._collections[collection.key]
            indexes = self._indexes.pop(collection.uid)
            indexes.close()
            self._open.forget(indexes)
            self._graph_builder.discard(indexes, self._folder / "indexes" / collection.uid)
            self._release_free_space()

        await self._writer.run(delete)

    async def upsert(
        self, collection: Collection, tenant: str, documents: Sequence[Document], *, for_a_delete: bool = False
    ) -> None:
        words = await in_thread(self._analyse_changed, collection, tenant, documents)

        def words_for(document: Document) -> str:
            self._writer.stop_if_abandoned()
            return words.pop(document.id) if document.id in words else words_of(document, Analyzer(collection.language))

        write = partial(self._write, collection, [Write(tenant, documents)], words_for, is_for_a_delete=for_a_delete)
        await self._writer.run(write, tenant)

    async def commit(self, collection: Collection, writes: Sequence[Write]) -> None:
        """Each transaction waits for the disk, so the commits that have queued meanwhile share the next one."""

        def analyse() -> dict[int, str]:
            analyzer = Analyzer(collection.language)
            return {id(it): words_of(it, analyzer) for write in writes for it in checkpointed(write.documents)}

        own = _Commit(collection, writes, await compute(analyse))
        self._commits.append(own)
        async with self._writer.turn(writes[0].tenant):
            if not own.is_done:
                await self._writer.run_in_turn(partial(self._commit_with_others, own))

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int:
        def delete() -> int:
            partition = self._indexes_of(collection).partition(tenant)
            return self._delete(
                collection, tenant, self._database.versions_of(partition.number, ids) if partition else []
            )

        return await self._writer.run(delete, tenant)

    async def delete_matching(self, collection: Collection, scope: Scope) -> int:
        """Deletes what matched when it began: a document written since then is as if written afterwards."""

        def list_versions() -> Numbers:
            if not (selection := self._select(collection, scope, listed=True)):
                return np.empty(0, np.int64)
            if selection.restriction and selection.restriction.versions is not None:
                return selection.restriction.versions
            checkpoint(slow=True)
            return self._database.versions(selection.partition.number)

        versions = (await self._read(list_versions, collection)).tolist()
        return await self._writer.run(partial(self._delete, collection, scope.tenant, versions), scope.tenant)

    async def count(self, collection: Collection, tenant: str) -> int:
        partition = self._indexes_of(collection).partition(tenant)
        return partition.statistics.documents if partition else 0

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        def find() -> list[str]:
            found = []
            for tenant in self._indexes_of(collection).tenants():
                checkpoint(slow=True)
                selection = self._select(collection, replace(scope, tenant=tenant))
                if not selection or not selection.partition.statistics.documents:
                    continue
                if not selection.restriction or selection.searcher.count(selection.restriction.query):
                    found.append(tenant)
            return found

        return await self._read(find, collection)

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        if not (partition := self._indexes_of(search.collection).partition(search.scope.tenant)):
            return Fetched([], len(ids), 0)
        read = partial(self._database.get, partition.number, ids[:_IDS_AT_ONCE], vectors=vectors)
        fetched = await (compute if len(ids) <= _IDS_AT_ONCE else in_thread)(read)
        self._current(search.collection)
        return fetched

    async def find(self, search: Search) -> list[Document]:
        return await get_all(self, search, [listed.id for listed in await self.list_ids(search, "")])

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        if holds_records(search.scope.tenant):
            partition = self._indexes_of(search.collection).partition(search.scope.tenant)
            ids = await in_thread(self._database.ids_after, partition.number, after, search.limit) if partition else []
            return [Listed(id_, id_) for id_ in ids]
        if after and not (after.isdecimal() and len(after) < 19):
            raise InvalidArgumentError("is not a token from this listing", field="page_token")

        def list_ids() -> list[Listed]:
            if not (selection := self._select(search.collection, search.scope)):
                return []
            query = (
                selection.restriction.query if selection.restriction else partition_query(selection.partition.number)
            )
            listed = selection.restriction.versions if selection.restriction else None
            keys = selection.searcher.keys_after(query, listed, int(after or 0), search.limit)
            ids = self._database.ids(keys)
            # One that was deleted just now keeps its place, or a short page would end the listing early.
            return [Listed(id_ or "", str(key)) for key, id_ in zip(keys, ids, strict=True)]

        return await self._read(list_ids, search.collection)

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        parts = batches(self._database.snapshot(collection.uid), lambda row: row[1].approximate_bytes, limits.MIB)
        while part := await in_thread(lambda: next(parts, None)):
            for row in part:
                yield row

    async def search_keyword(self, search: Search, query: str) -> Matches:
        def find(selection: _Selection) -> Scored:
            searcher, whole, restriction = selection.searcher, selection.partition.statistics, selection.restriction
            principals = search.scope.principals
            parts = None if principals is None else readable_parts(searcher, whole.partition, principals)
            readable, analyzer = Readable(searcher, whole, parts), Analyzer(search.collection.language)
            variants = Speller(analyzer, searcher, readable, restriction).variants(query)
            return searcher.search(readable, analyzer.query_terms(query), variants, restriction, search.limit)

        return await self._search(search, find)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        def find(selection: _Selection) -> Scored:
            segments = selection.partition.segments
            return self._dense.nearest(segments, selection.searcher, selection.restriction, vector, search.limit)

        return await self._search(search, find)

    async def close(self) -> None:
        def close() -> None:
            for indexes in self._indexes.values():
                indexes.close()
            self._graph_builder.close()
            self._database.close()

        await self._writer.close()
        await finish_work()
        await asyncio.to_thread(close)

    async def _search(self, search: Search, find: Callable[[_Selection], Scored]) -> Matches:
        def named() -> Matches:
            if not selection:
                return []
            keys, scores = find(selection)
            ids = self._database.ids(keys)
            search.is_overtaken |= None in ids
            return best_matches(ids, scores, search.limit)

        collection = search.collection
        select = partial(self._select, collection, search.scope, search.searches)
        selection = await search.prepared_scope(partial(self._noticing_damage, select, collection))
        matches = await self._read(named, collection)
        # One that was deleted meanwhile must not pass for one with no matches.
        self._current(collection)
        return matches

    def _select(
        self, collection: Collection, scope: Scope, searches: int = 1, *, listed: bool = False
    ) -> _Selection | None:
        if not (view := self._indexes_of(collection).view(scope.tenant)):
            return None
        searcher, partition = view
        restriction = restrict(searcher, partition.statistics, scope, searches, listed=listed)
        return _Selection(searcher, partition, restriction)

    async def _read[T](self, work: Callable[[], T], collection: Collection) -> T:
        return await compute(self._noticing_damage, work, collection)

    def _noticing_damage[T](self, work: Callable[[], T], collection: Collection) -> T:
        try:
            return with_panics_as_errors(work)
        except ShortlistError, sqlite3.Error:
            raise
        except Exception:
            # The fault is one collection's, so it must not count towards the whole store's breakers.
            log.exception("an index of %s failed", collection.name, extra={"topic": collection.uid})
            self._check_later(collection)
            raise DependencyError(Reason.LOADING, "its index failed, and is being checked") from None

    def _check_later(self, collection: Collection) -> None:
        indexes = self._indexes.get(collection.uid)
        if indexes and monotonic() > self._next_check_at.get(collection.uid, 0):
            self._next_check_at[collection.uid] = monotonic() + _CHECK_AT_MOST_EVERY_S
            self._writer.in_background(indexes.rebuild_if_damaged)

    def _analyse_changed(self, collection: Collection, tenant: str, documents: Sequence[Document]) -> dict[str, str]:
        """Ahead of the write, which has the one writing thread to itself for as long as it takes."""
        partition, words = self._indexes_of(collection).partition(tenant), {}
        analyzer = Analyzer(collection.language)
        for batch in batches(documents, lambda document: len(document.text), limits.MIB, _IDS_AT_ONCE):
            stored = (
                self._database.get(partition.number, [document.id for document in batch], vectors=False)
                if partition
                else None
            )
            unchanged = {document.id: document for document in stored.documents} if stored else {}
            for document in batch:
                if document != unchanged.get(document.id):
                    words[document.id] = words_of(document, analyzer)
        return words

    def _commit_with_others(self, own: _Commit) -> None:
        """On the writer's thread. If they fail together, each is tried alone when its own turn comes."""
        self._commits.remove(own)
        if self._commits:
            # Others are writing too. Each transaction also adds a segment to the keyword index, to be merged later.
            sleep(_GATHERING_S)
        others = [other for other in list(self._commits) if other.collection == own.collection]
        if others := next(batches(others, lambda other: len(other.words), _SHARED_COMMIT_DOCUMENTS), []):
            with suppress(Exception):
                self._commit_together([own, *others])
                for other in others:
                    other.is_done = True
                    self._commits.remove(other)
                return
        self._commit_together([own])

    def _commit_together(self, commits: Sequence[_Commit]) -> None:
        writes = net_effect(write for commit in commits for write in commit.writes)
        words = {key: text for commit in commits for key, text in commit.words.items()}
        only_deletes = not any(write.documents for write in writes)
        self._write(commits[0].collection, writes, lambda it: words[id(it)], is_for_a_delete=only_deletes)
        if only_deletes:
            self._release_free_space()

    def _write(
        self,
        collection: Collection,
        writes: Sequence[Write],
        words_for: Callable[[Document], str],
        *,
        is_for_a_delete: bool,
    ) -> None:
        saved = self._current(collection)
        sized = replace(saved, dimensions=saved.dimensions or collection.dimensions)

        def change_database(write: Write, partition: int) -> Change:
            if sized != saved:
                self._database.save_collection(sized)
            return self._database.apply(write, partition)

        change = partial(self._change, sized, {it.tenant: partial(change_database, it) for it in writes}, words_for)
        if is_for_a_delete:
            self._making_room(change)
        else:
            self._reserve.hold()
            change()
        self._collections[sized.key] = sized

    def _tidy_up(self) -> None:
        self._graph_builder.save()
        self._open.close_writers()

    def _load_indexes(self, collection: Collection) -> Indexes:
        uid, analyzer = collection.uid, Analyzer(collection.language)
        return Indexes(self._folder / "indexes" / uid, self._database, uid, analyzer, self._open.opened)

    def _current(self, collection: Collection) -> Collection:
        return still_current(self._collections.get(collection.key), collection)

    def _indexes_of(self, collection: Collection) -> Indexes:
        indexes = self._indexes.get(collection.uid)
        self._current(collection)
        assert indexes is not None
        return indexes

    def _save(self, collection: Collection) -> None:
        with self._database.transaction():
            self._database.save_collection(collection)
        self._collections[collection.key] = collection

    def _delete(self, collection: Collection, tenant: str, versions: Sequence[int]) -> int:
        if not versions:
            return 0
        deleted = self._making_room(
            partial(self._delete_at_once, collection, tenant, versions),
            partial(self._delete_in_lots, collection, tenant, versions),
        )
        self._release_free_space()
        return deleted

    def _delete_at_once(self, collection: Collection, tenant: str, versions: Sequence[int]) -> int:
        [change] = self._change(collection, {tenant: lambda partition: self._database.delete(partition, versions)})
        return len(change.removed_versions)

    def _delete_in_lots(self, collection: Collection, tenant: str, versions: Sequence[int]) -> int:
        deleted, start, size = 0, 0, _FIRST_LOT
        while start < len(versions):
            try:
                deleted += self._delete_at_once(collection, tenant, versions[start : start + size])
                start += size
            except Exception as error:
                if size == 1 or not is_out_of_space(error, self._folder):
                    raise
                size //= 4
            self._database.empty_log()
            self._release_free_space()
        return deleted

    def _making_room[T](self, work: Callable[[], T], when_full: Callable[[], T] | None = None) -> T:
        try:
            return work()
        except Exception as error:
            if not is_out_of_space(error, self._folder):
                raise
        self._reserve.release()
        self._database.empty_log()
        return (when_full or work)()

    def _release_free_space(self) -> None:
        # The documents are gone whether or not this succeeds.
        with suppress(sqlite3.OperationalError):
            if self._making_room(partial(self._database.release_free_space, _SHRINKING_TURN_S)):
                self._writer.in_background(self._release_free_space)

    def _change(
        self,
        collection: Collection,
        change_database: Mapping[str, Callable[[int], Change]],
        words_for: Callable[[Document], str] = lambda _: "",
    ) -> list[Change]:
        indexes = self._indexes_of(collection)
        self._open.about_to_write(indexes)
        try:
            changes = indexes.write(change_database, words_for)
        except ValueError, RuntimeError:
            self._check_later(collection)
            raise
        for tenant in change_database:
            self._graph_builder.fold(indexes, tenant)
        return changes
