"""Finds the passages that a file has in a store."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from shortlist.catalog import Catalog
from shortlist.indexing.files.records import find_files
from shortlist.resilience.work import compute
from shortlist.stores.protocol import Search
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.files import FileRecord, Principals, principals_of

_AT_ONCE = 1_024


@dataclass(slots=True)
class Earlier:
    """Enough of a file's passages in one tenant to replace them, without their text."""

    principals: dict[str, Principals] = field(default_factory=dict)
    ids_by_text: dict[int, str] = field(default_factory=dict)
    spared: set[str] = field(default_factory=set)

    def id_of_text(self, document: Document) -> str | None:
        return self.ids_by_text.get(hash(document.text))


class StoredPassages:
    """Reads follow a reindex that switches meanwhile."""

    def __init__(self, catalog: Catalog, collection: Collection) -> None:
        self._catalog, self._collection = catalog, collection

    async def own_tenants(self, file: FileRecord, tenants: Iterable[str]) -> list[str]:
        """Those in which this origin is the file's. A tenant that has put its own file at the path keeps that."""
        own = [file.tenant]
        for tenant in sorted(set(tenants) - {file.tenant}):
            own += [] if await find_files(self._catalog, self._collection, tenant, [file.path]) else [tenant]
        return own

    async def ids_by_tenant(self, file: FileRecord) -> dict[str, list[str]]:
        return {tenant: await self.ids(file, tenant) for tenant in await self.own_tenants(file, file.tenants)}

    async def ids(self, file: FileRecord, tenant: str) -> list[str]:
        async def read(current: Collection) -> list[str]:
            scopes = (Scope(tenant, None, origin=origin) for origin in (file.path, *file.former_origins))
            return [id_ for scope in scopes for id_ in await self._catalog.store_of(current).all_ids(current, scope)]

        return await self._catalog.following(self._collection, read)

    async def read(self, tenant: str, ids: Sequence[str], *, vectors: bool = False) -> AsyncIterator[list[Document]]:
        async def read(part: Sequence[str], current: Collection) -> list[Document]:
            search, found = Search(current, Scope(tenant, None), len(part)), list[Document]()
            wants_vectors = vectors and current.shares_vectors_with(self._collection)
            async for documents in self._catalog.store_of(current).read(
                search, part, vectors=wants_vectors, keeps=False
            ):
                found += documents
            return found

        for start in range(0, len(ids), _AT_ONCE):
            yield await self._catalog.following(self._collection, partial(read, ids[start : start + _AT_ONCE]))

    async def earlier(self, file: FileRecord, tenant: str, is_spared: Callable[[Document], bool]) -> Earlier:
        earlier, audiences = Earlier(), dict[Principals, Principals]()

        def note(documents: Sequence[Document]) -> None:
            for document in checkpointed(documents):
                principals = principals_of(document.allowed_principals)
                earlier.principals[document.id] = audiences.setdefault(principals, principals)
                # Of passages with one text, a restricted one stands for them all.
                if principals or earlier.id_of_text(document) is None:
                    earlier.ids_by_text[hash(document.text)] = document.id
                if is_spared(document):
                    earlier.spared.add(document.id)

        async for documents in self.read(tenant, await self.ids(file, tenant)):
            await compute(note, documents)
        return earlier


def with_principals(document: Document, principals: Principals) -> Document:
    return replace(document, allowed_principals=principals)
