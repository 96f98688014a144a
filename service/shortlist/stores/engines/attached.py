"""A read-only collection over indexes that something else fills. Its channels may live in different engines."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.racing import as_they_come
from shortlist.stores.engines.link import Link
from shortlist.stores.engines.mapping import index_of, named, read_document, scope_filter
from shortlist.stores.engines.settings import AttachedSettings, SourceSettings
from shortlist.stores.protocol import Fetched, Listed, Matches, Search, best_matches
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import AttachedError, DependencyError, Reason, SetupError
from shortlist.values.filters import AllOf, Exists
from shortlist.values.vectors import Vector

_MAX_FETCH = 128


class AttachedStore:
    in_process = False

    def __init__(self, name: str, settings: AttachedSettings, links: Mapping[str, Link], vector_space: str) -> None:
        self.name = f"attached:{name}"
        self.system = "+".join(dict.fromkeys(links[source.store].engine.system for source in settings.sources))
        self._settings = settings
        self._links = links
        self._collection = Collection(name, name, self.name, settings.language, settings.embedder, vector_space)
        self._verified: list[SourceSettings] = []
        if settings.keyword and links[settings.keyword.store].engine.system == "qdrant":
            raise SetupError(
                f"attached.{name}.keyword cannot be in Qdrant, since it is not known how its terms were made"
            )

    async def collections(self, deadline: Deadline) -> list[Collection]:
        return self.last_seen_collections()

    def last_seen_collections(self) -> list[Collection]:
        return [self._collection]

    async def collection(self, name: str) -> Collection | None:
        return self._collection if name == self._collection.name else None

    async def count(self, collection: Collection, tenant: str) -> int:
        source = self._settings.sources[0]
        link, where = self._links[source.store], scope_filter(source, Scope(tenant, None))
        return await link.read("count", partial(link.engine.count, index_of(source), where))

    async def search_keyword(self, search: Search, query: str) -> Matches:
        return await self._search(self._settings.keyword, search, query)

    async def search_dense(self, search: Search, vector: Vector) -> Matches:
        return await self._search(self._settings.dense, search, vector)

    async def get(self, search: Search, ids: Sequence[str], *, vectors: bool = False) -> Fetched:
        """Asks every index that has the text at once, so that one engine's silence costs nothing."""
        ids = ids[:_MAX_FETCH]
        sources = {(each.store, each.index): each for each in reversed(self._settings.sources) if each.text}
        found: dict[str, Document] = {}
        async with as_they_come(self._read(source, search, ids) for source in sources.values()) as answers:
            async for documents in answers:
                found = {document.id: document for document in documents} | found
                if len(found) == len(ids):
                    break
        return Fetched(list(found.values()), len(ids), sum(len(document.text) for document in found.values()))

    async def _search(self, source: SourceSettings | None, search: Search, wanted: str | Vector) -> Matches:
        if source is None:
            return []
        link, caller = self._links[source.store], Caller(search.scope.tenant, search.deadline)
        arguments = (index_of(source), scope_filter(source, search.scope))
        await self._verify_permissions(source, caller)
        if isinstance(wanted, str):
            found = await link.search(
                "keyword", partial(link.engine.search_text, *arguments, wanted, search.limit), search, wanted
            )
        else:
            found = await link.search(
                "dense", partial(link.engine.search_vector, *arguments, wanted, search.limit), search
            )
        # Several records may share an id; the best counts.
        return best_matches(list(dict(reversed(found)).items()), search.limit)

    async def _read(self, source: SourceSettings, search: Search, ids: Sequence[str]) -> list[Document]:
        link, caller = self._links[source.store], Caller(search.scope.tenant, search.deadline)
        where = AllOf((scope_filter(source, replace(search.scope, filter=None)), named(source.id, ids)))
        await self._verify_permissions(source, caller)
        select = partial(link.engine.select, index_of(source), where, source.fields, 4 * len(ids))
        documents = (
            read_document(source, row, search.scope.tenant) for row in await link.search("get", select, search)
        )
        return [document for document in documents if document and document.id in ids]

    async def _verify_permissions(self, source: SourceSettings, caller: Caller) -> None:
        """A record without the field is public, or the default tenant's, so a misspelt field would open them all."""
        if source in self._verified:
            return
        link, index = self._links[source.store], index_of(source)
        types = (await link.read("shape", partial(link.engine.shape, index), caller)).types
        for field in filter(None, (source.tenant, source.principals)):
            exists = partial(link.engine.count, index, Exists(field))
            if not (await link.read("count", exists, caller) if types is None else field in types):
                raise DependencyError(Reason.REJECTED, f"{source.index} has no field {field!r}; run `shortlist check`")
        self._verified.append(source)

    async def create_collection(self, collection: Collection) -> None:
        self._refuse()

    async def change_collection(self, collection: Collection, change: Callable[[Collection], Collection]) -> None:
        self._refuse()

    async def delete_collection(self, collection: Collection) -> None:
        self._refuse()

    async def upsert(self, collection: Collection, tenant: str, documents: Sequence[Document]) -> None:
        self._refuse()

    async def delete(self, collection: Collection, tenant: str, ids: Sequence[str]) -> int:
        self._refuse()

    async def delete_matching(self, collection: Collection, scope: Scope) -> int:
        self._refuse()

    async def tenants(self, collection: Collection, scope: Scope) -> list[str]:
        self._refuse()

    async def list_ids(self, search: Search, after: str) -> list[Listed]:
        self._refuse()

    def export(self, collection: Collection) -> AsyncIterator[tuple[str, Document]]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise AttachedError(
            f"{self._collection.name!r} is attached: it can be searched, but not changed, listed or exported"
        )
