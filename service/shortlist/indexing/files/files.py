"""Puts, changes, deletes and lists files."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from operator import attrgetter
from time import time_ns
from weakref import WeakValueDictionary

from shortlist.catalog import Catalog
from shortlist.indexing.documents import Indexer
from shortlist.indexing.files.access import bound_as_before
from shortlist.indexing.files.putting import Put
from shortlist.indexing.files.records import find_files, forgetting, saving
from shortlist.indexing.files.replacement import ATOMIC_BYTES, Replacement
from shortlist.indexing.files.stored import StoredPassages
from shortlist.indexing.files.updating import Update
from shortlist.resilience.deadline import Caller
from shortlist.resilience.memory import claim_for_documents
from shortlist.stores.protocol import Write
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import NoSuchFileError, PathTakenError, quoted
from shortlist.values.files import FILES, FOLDERS, FileRecord, Outcome, ReadFile, Terms
from shortlist.values.instants import time_as_text

# Files over this size hold much memory while they are written, so only a few are at a time.
_LARGE_BYTES, _LARGE_PASSAGES, _LARGE_AT_ONCE = 256 * 1024, 256, 2


class Files:
    """The calls on one file take turns. The tenant is the caller's."""

    def __init__(self, catalog: Catalog, indexer: Indexer) -> None:
        self._catalog, self._indexer = catalog, indexer
        self._locks = WeakValueDictionary[tuple[str, str, str], asyncio.Lock]()
        self._puts: set[Put] = set()
        # Apart, so that a restriction never waits for the embedding of other files.
        self._large_puts, self._large_updates = asyncio.Semaphore(_LARGE_AT_ONCE), asyncio.Semaphore(_LARGE_AT_ONCE)

    async def writable(self, name: str) -> Collection:
        collection = await self._catalog.find(name)
        self._catalog.store_of(collection).require_owned(collection)
        return collection

    async def put(
        self, name: str, asked: FileRecord, terms: Terms, read: Callable[[], Awaitable[ReadFile]], caller: Caller
    ) -> Outcome:
        """`read` is called only if the file has to be read."""
        async with self._holding(name, caller, asked.path) as (collection, held):
            before = held.get(asked.path) or FileRecord(asked.path, caller.tenant)
            terms, asked = bound_as_before(terms, before), _dated(asked, before)
            is_restated = bool(terms.readers) and (terms.readers != before.given_readers or terms.lifts_restrictions)
            if _is_read_alike(before, asked) and not (is_restated and before.states_readers):
                after = replace(
                    before, url=asked.url, metadata=asked.metadata, modified=asked.modified, marks=asked.marks
                )
                terms = terms if is_restated else replace(terms, readers=None)
                return await self._update(collection, before, after, terms, caller)
            outcome = await self._run(put := Put(self._catalog, collection, before, asked, terms, caller), await read())
        for tenant, origins in put.displaced.items():
            losing = await self._files_in(collection, tenant, origins)
            await self.mark_incomplete(
                name, [it for it in losing if (it.tenant, it.path) != (asked.tenant, asked.path)], caller
            )
        return outcome

    async def update(
        self,
        name: str,
        path: str,
        new_path: str,
        change: Callable[[FileRecord], FileRecord],
        terms: Terms,
        caller: Caller,
    ) -> Outcome:
        async with self._holding(name, caller, path, new_path) as (collection, held):
            if not (before := held.get(path) or (terms.only_narrows and FileRecord(path, caller.tenant))):
                raise _no_such_file(path)
            # What an interrupted move left there is no obstacle to finishing it.
            if (
                new_path != path
                and (there := held.get(new_path))
                and (there.is_complete or there.checksum != before.checksum)
            ):
                raise PathTakenError(f"there is a file at {quoted(new_path)} already", field="move_to")
            return await self._update(collection, before, replace(change(before), path=new_path), terms, caller)

    async def delete(self, name: str, path: str, terms: Terms, caller: Caller) -> int:
        """Returns how many passages it had."""
        async with self._holding(name, caller, path) as (collection, held):
            if not (file := held.get(path)):
                raise _no_such_file(path)
            for tenant in file.tenants:
                terms.require_tenant(tenant)
            ids = await StoredPassages(self._catalog, collection).ids_by_tenant(file)
            pending = saving(replace(file, is_complete=False))
            await Replacement(self._catalog, self._indexer, collection, pending, caller).finish(ids, forgetting(file))
            return sum(map(len, ids.values()))

    async def get(self, name: str, path: str, is_shown: Callable[[FileRecord], bool], caller: Caller) -> FileRecord:
        for file in filter(is_shown, await find_files(self._catalog, await self.writable(name), caller.tenant, [path])):
            return file
        raise _no_such_file(path)

    async def progress(self, name: str, caller: Caller) -> dict[str, float]:
        owner = ((await self.writable(name)).line, caller.tenant)
        return {
            put.file.path: min(put.progress, 1) for put in self._puts if (put.collection.line, put.file.tenant) == owner
        }

    async def save(
        self,
        name: str,
        files: Sequence[FileRecord],
        folders: Mapping[str, str],
        forgotten: Sequence[str],
        caller: Caller,
    ) -> None:
        """`folders` has each one's record by its path."""
        documents = [Document(path, "", record=record) for path, record in folders.items()]
        writes = [*([saving(*files)] if files else []), Write(FOLDERS + caller.tenant, documents, forgotten)]
        await self._indexer.commit(await self.writable(name), writes, caller)

    async def files_losing(self, name: str, scope: Scope, ids: Sequence[str]) -> list[FileRecord]:
        """The files that deleting these passages would leave incomplete. Call it before they are deleted."""
        collection = await self.writable(name)
        has_files = any([await self._catalog.following(collection, self._counter(home)) for home in {scope.tenant, ""}])
        origins, token = set[str](), ""
        while has_files:
            if ids:
                documents: Sequence[Document] = await self._indexer.get(name, scope, ids, text=False)
            else:
                page = await self._indexer.page(name, scope, limits.PAGE, token, text=False)
                documents, token = page.documents, page.next_token
            origins.update(document.origin for document in documents if document.origin)
            if not token:
                break
        return await self._files_in(collection, scope.tenant, origins)

    async def mark_incomplete(self, name: str, files: Sequence[FileRecord], caller: Caller) -> None:
        """So that the same bytes are read again when they are next put."""
        for file in files:
            async with self._holding(name, replace(caller, tenant=file.tenant), file.path) as (collection, held):
                writes = [saving(replace(now, is_complete=False)) for now in held.values()]
                await self._indexer.commit(collection, writes, caller)

    async def _run(self, put: Put, found: ReadFile) -> Outcome:
        async with self._large_puts if found.size > _LARGE_BYTES else nullcontext():
            claim_for_documents(min(found.size, ATOMIC_BYTES))
            self._puts.add(put)
            try:
                return await put.run(found, self._indexer, self._puts)
            finally:
                self._puts.discard(put)

    async def _files_in(self, collection: Collection, tenant: str, paths: set[str]) -> list[FileRecord]:
        """The complete ones that have passages there. The default tenant's files may have some in any."""
        found = [file for home in {tenant, ""} for file in await find_files(self._catalog, collection, home, paths)]
        return [file for file in found if file.is_complete and tenant in file.tenants]

    def _counter(self, tenant: str) -> Callable[[Collection], Awaitable[int]]:
        return lambda collection: self._indexer.count(collection, FILES + tenant)

    async def _update(
        self, collection: Collection, before: FileRecord, after: FileRecord, terms: Terms, caller: Caller
    ) -> Outcome:
        for tenant in before.tenants:
            terms.require_tenant(tenant)
        async with self._large_updates if before.passages > _LARGE_PASSAGES else nullcontext():
            return await Update(self._catalog, collection, before, after, terms, caller).run(self._indexer)

    @asynccontextmanager
    async def _holding(
        self, name: str, caller: Caller, *paths: str
    ) -> AsyncIterator[tuple[Collection, dict[str, FileRecord]]]:
        """The collection, and the records that it has at these paths."""
        async with AsyncExitStack() as stack:
            for path in sorted(set(paths)):
                await stack.enter_async_context(self._locks.setdefault((name, caller.tenant, path), asyncio.Lock()))
            collection = await self.writable(name)
            yield (
                collection,
                {file.path: file for file in await find_files(self._catalog, collection, caller.tenant, set(paths))},
            )


def _dated(asked: FileRecord, before: FileRecord) -> FileRecord:
    now = time_as_text(time_ns())
    return replace(asked, modified=asked.modified or (before.modified if before.checksum == asked.checksum else now))


def _is_read_alike(before: FileRecord, asked: FileRecord) -> bool:
    inputs = attrgetter("checksum", "options", "reader_version")
    return before.is_complete and inputs(before) == inputs(asked)


def _no_such_file(path: str) -> NoSuchFileError:
    return NoSuchFileError(f"there is no file at {quoted(path)}", field="path")
