"""The embedded store behind the `Store` protocol: decides which thread does what."""

import asyncio
import logging
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from shortlist.stores.embedded.database import Change, Database
from shortlist.stores.embedded.dense_search import DenseSearch
from shortlist.stores.embedded.indexes import Indexes
from shortlist.stores.embedded.keyword_index import panics_as_errors
from shortlist.stores.embedded.readers import Readers
from shortlist.stores.protocol import Listed, Matches, Search, best_matches
from shortlist.stores.records import still_current
from shortlist.text.terms import query_terms
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import AlreadyExistsError, DiskFullError, InvalidArgumentError, quoted
from shortlist.values.vectors import Vector

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUICK_IDS = 100
_QUICK_QUERY = 200
_EXPORT_AT_ONCE = 64
_NEARLY_FULL_BYTES = 1024 * 1024
_NO_SPACE = ("No space left on device", "Disk quota exceeded", "File too large")


class EmbeddedStore:
    """The caller makes sure that no other process uses the folder."""

    system = "shortlist.embedded"
    in_process = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = Database(folder / "shortlist.db")
        self._readers = Readers()
        self._dense = DenseSearch()
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._graph_builder = ThreadPoolExecutor(1, "store-graphs")
        self._collections = {collection.name: collection for collection in self._database.collections()}
        self._indexes = {each.uid: self._open_indexes(each.uid) for each in self._collections.values()}
        # Only what could be a collection of ours: the folder may hold other things.
        for leftover in folder.glob("indexes/" + "[0-9a-f]" * 32):
            if leftover.name not in self._indexes:
                shutil.rmtree(leftover, ignore_errors=True)
        for indexes in self._indexes.values():
            for tenant in indexes.tenants():
                self._fold_later(indexes, tenant)

    async def collections(self) -> list[Collection]:
        return list(self._collections.values())

    async def collection(self, name: str) -> Collection | None:
        return self._collections.get(name)

    async def create_collection(self, collection: Collection) -> None:
        def create() -> None:
            if collection.name in self._collections:
                raise AlreadyExistsError(f"{quoted(collection.name)} already exists", field="name")
            self._indexes[collection.uid] = self._open_indexes(collection.uid)
            self._save(collection)

        await self._write(create)

    async def update_ranking(self, collection: Collection) -> None:
        await self._write(lambda: self._save(replace(self._current(collection), ranking=collection.ranking)))

    async def delete_collection(self, collection: Collection) -> None:
        def delete() -> None:
            self._current(collection)
            with self._database.transaction():
                self._database.delete_collection(collection.uid)
            del self._collections[collection.name]
            self._indexes.pop(collection.uid).close()
            # On the builder's thread, and so after any graph that is still being saved.
            self._graph_builder.submit(shutil.rmtree, self._folder / "indexes" / collection.uid, ignore_errors=True)

        await self._write(delete)

    async def upsert(self, collection: Collection, tenant: str, documents: Sequence[Document]) -> None:
        def upsert() -> None:
            saved = self._current(collection)
            sized = replace(saved, dimensions=saved.dimensions or collection.dimensions)

            def change_database(shelf: int) -> Change:
                if sized != saved:
                    self._database.save_collection(sized)
                return self._database.upsert(shelf, documents)

            self._change(sized, tenant, change_database)
            self._collections[sized.name] = sized

        await self._write(upsert)

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int:
        def delete() -> int:
            view = self._indexes_of(collection).view(tenant)
            return self._delete(collection, tenant, self._database.versions_of(view[1].number, ids) if view else [])

        return await self._write(delete)

    async def delete_matching(self, collection: Collection, scope: Scope) -> int:
        def delete() -> int:
            if not (view := self._indexes_of(collection).view(scope.tenant)):
                return 0
            searcher, shelf = view
            restriction = searcher.restriction(shelf.number, scope)
            if restriction is None:
                return self._delete(collection, scope.tenant, self._database.versions(shelf.number).tolist())
            return self._delete(
                collection,
                scope.tenant,
                searcher.versions(restriction.query, searcher.count(restriction.query)).tolist(),
            )

        return await self._write(delete)

    async def count(self, collection: Collection, tenant: str) -> int:
        view = self._indexes_of(collection).view(tenant)
        return view[1].statistics.documents if view else 0

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        indexes = self._indexes_of(collection)

        def has_documents(tenant: str) -> bool:
            view = indexes.view(tenant)
            assert view is not None
            restriction = view[0].restriction(view[1].number, scope)
            return bool(view[0].count(restriction.query) if restriction else view[1].statistics.documents)

        return await self._readers.run(lambda: list(filter(has_documents, indexes.tenants())))

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> list[Document]:
        if not (view := self._indexes_of(search.collection).view(search.scope.tenant)):
            return []
        kind = ("get", view[1].number) if len(ids) <= _QUICK_IDS else None
        return await self._readers.run(lambda: self._database.get(view[1].number, ids, vectors=vectors), kind)

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        if after and not (after.isdecimal() and len(after) < 19):
            raise InvalidArgumentError("is not a token from this listing", field="page_token")
        if not (view := self._indexes_of(search.collection).view(search.scope.tenant)):
            return []
        searcher, shelf = view

        def list_ids() -> list[Listed]:
            restriction = searcher.restriction(shelf.number, search.scope)
            keys = searcher.keys_after(shelf.number, restriction, int(after or 0), search.limit)
            ids = self._database.ids(keys)
            # One that was deleted just now keeps its place, or a short page would end the listing early.
            return [Listed(ids.get(key, ""), str(key)) for key in keys]

        return await self._readers.run(list_ids)

    async def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        rows = self._database.snapshot(collection.uid)
        while batch := await self._readers.run(lambda: list(islice(rows, _EXPORT_AT_ONCE))):
            for row in batch:
                yield row

    async def search_keyword(self, search: Search, query: str) -> Matches:
        if not (view := self._indexes_of(search.collection).view(search.scope.tenant)):
            return []
        searcher, shelf = view

        def run() -> Matches:
            restriction = searcher.restriction(shelf.number, search.scope)
            return self._named(searcher.search(shelf.statistics, query_terms(query), restriction, search.limit), search)

        return await self._readers.run(run, _kind("keyword", search) if len(query) <= _QUICK_QUERY else None)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        if not (view := self._indexes_of(search.collection).view(search.scope.tenant)):
            return []
        searcher, shelf = view

        def run() -> Matches:
            restriction = searcher.restriction(shelf.number, search.scope)
            return self._named(self._dense.nearest(shelf.segments, searcher, restriction, vector, search.limit), search)

        return await self._readers.run(run, _kind("dense", search))

    async def close(self) -> None:
        def close() -> None:
            self._writer.shutdown(cancel_futures=True)
            for indexes in self._indexes.values():
                indexes.close()
            self._graph_builder.shutdown()
            self._readers.close()
            self._database.close()

        await asyncio.to_thread(close)

    def _open_indexes(self, uid: str) -> Indexes:
        return Indexes(self._folder / "indexes" / uid, self._database, uid)

    def _current(self, collection: Collection) -> Collection:
        return still_current(self._collections.get(collection.name), collection)

    def _indexes_of(self, collection: Collection) -> Indexes:
        indexes = self._indexes.get(collection.uid)
        self._current(collection)
        assert indexes is not None
        return indexes

    def _save(self, collection: Collection) -> None:
        with self._database.transaction():
            self._database.save_collection(collection)
        self._collections[collection.name] = collection

    def _delete(self, collection: Collection, tenant: str, versions: Sequence[int]) -> int:
        if versions:
            self._change(collection, tenant, lambda shelf: self._database.delete(shelf, versions))
        return len(versions)

    def _change(self, collection: Collection, tenant: str, change_database: Callable[[int], Change]) -> None:
        indexes = self._indexes[collection.uid]
        indexes.write(tenant, change_database)
        self._fold_later(indexes, tenant)

    def _fold_later(self, indexes: Indexes, tenant: str) -> None:
        def fold() -> None:
            try:
                indexes.fold_graphs(tenant)
            except Exception:
                log.exception("could not build or save a vector graph; searches stay right, but may be slower")

        if indexes.needs_folding(tenant):
            self._graph_builder.submit(fold)

    def _named(self, found: Sequence[tuple[int, float]], search: Search) -> Matches:
        ids = self._database.ids([key for key, _ in found])
        return best_matches([(ids[key], score) for key, score in found if key in ids], search.limit)

    async def _write(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._writer, panics_as_errors()(work))
        except (sqlite3.Error, OSError, ValueError) as error:
            if self._is_out_of_space(error):
                raise DiskFullError("the server's disk is full, or refuses writes; nothing was written") from None
            raise

    def _is_out_of_space(self, error: Exception) -> bool:
        """tantivy reports the system's error only as text, and sometimes only that a thread of its own died."""
        return (
            getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
            or any(message in str(error) for message in _NO_SPACE)
            or shutil.disk_usage(self._folder).free < _NEARLY_FULL_BYTES
        )


def _kind(channel: str, search: Search) -> int | None:
    """Searches of one kind cost about the same. A hash will do: a collision only misjudges that."""
    return hash((channel, search.collection.uid, search.scope, search.limit)) if search.limit <= _QUICK_IDS else None
