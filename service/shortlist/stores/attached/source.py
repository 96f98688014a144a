"""One index of an attached collection, read as documents."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from shortlist.resilience.deadline import Caller
from shortlist.stores.attached.mapping import named, read_document, scope_filter
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.protocol import AttachedIndex, Fields, ScoredFields, StaleSchemaError
from shortlist.stores.engines.settings import SourceSettings
from shortlist.stores.protocol import Search
from shortlist.values.documents import Document
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import AllOf, Exists
from shortlist.values.vectors import Vector

# An alias may be pointed elsewhere, or a table altered.
_SCHEMA_LASTS_S = 2.0
# Where many records share an id, a read is made again with so many times as many, up to the engines' limit.
_WIDENINGS = (1, 8, 64)
_MAX_RECORDS = 10_000
_MIN_READ = 16
_SAMPLE = 20


class Source:
    """Attaches to the index when first used, and again every few seconds."""

    def __init__(self, settings: SourceSettings, connection: EngineConnection) -> None:
        self.settings = settings
        self.connection = connection
        self.name = f"{settings.store}/{settings.index}"
        self._index: AttachedIndex | None = None
        self._attached_at = -math.inf

    async def count(self, search: Search) -> int:
        where = scope_filter(self.settings, search.scope)
        return await self._call("count", lambda index: index.count(where), search)

    async def search(self, search: Search, wanted: str | Vector) -> list[tuple[Document, float]]:
        """By keywords for a text, and by cosine for a vector. The best record of each id, best first."""
        where = scope_filter(self.settings, search.scope)

        def find(size: int, index: AttachedIndex) -> Awaitable[ScoredFields]:
            if isinstance(wanted, str):
                return index.search_text(where, wanted, size)
            return index.search_vector(where, wanted, size)

        operation, query = ("keyword", wanted) if isinstance(wanted, str) else ("dense", "")
        best: dict[str, tuple[Document, float]] = {}
        for size in _sizes(search.limit):
            records = await self._call(operation, partial(find, size), search, query, size)
            for fields, score in sorted(records, key=lambda record: -record[1]):
                document = read_document(self.settings, fields, search.scope.tenant)
                if document and document.id:
                    best.setdefault(document.id, (document, score))
            if len(records) < size or len(best) >= search.limit:
                break
        return list(best.values())

    async def read(self, search: Search, ids: Sequence[str]) -> list[Document]:
        """Records within the scope that have these ids: at least one for each that has any."""
        documents: list[Document] = []
        unseen = set(ids)
        while unseen:
            records, is_all = await self._select(search, sorted(unseen))
            found = (read_document(self.settings, fields, search.scope.tenant) for fields in records)
            fresh = [document for document in found if document and document.id in unseen]
            documents += fresh
            if is_all or not fresh:
                break
            unseen -= {document.id for document in fresh}
        return documents

    async def find(self, search: Search) -> list[Document]:
        where = scope_filter(self.settings, search.scope)
        records = await self._call("find", lambda index: index.select(where, search.limit), search)
        return list(filter(None, (read_document(self.settings, fields, search.scope.tenant) for fields in records)))

    async def probe(self) -> None:
        """The cheapest read there is, given the engine's whole timeout."""
        index = await self.connection.read("attach", partial(self.connection.attach, self.settings))
        await self.connection.read("probe", partial(index.select, AllOf(()), 1))

    async def _select(self, search: Search, ids: Sequence[str]) -> tuple[list[Fields], bool]:
        """And whether those are all the records that have the ids."""
        where = AllOf((scope_filter(self.settings, search.scope), named(self.settings.id, ids)))

        def select(size: int, index: AttachedIndex) -> Awaitable[list[Fields]]:
            return index.select(where, size)

        for size in _sizes(max(len(ids) + 1, _MIN_READ)):
            records = await self._call("get", partial(select, size), search, size=size)
            if len(records) < size:
                return records, True
        return records, False

    async def _call[T](
        self,
        operation: str,
        call: Callable[[AttachedIndex], Awaitable[T]],
        search: Search,
        query: str = "",
        size: int = 0,
    ) -> T:
        caller = Caller(search.scope.tenant, search.deadline)
        sized = replace(search, limit=max(search.limit, size))
        for _ in range(2):
            index = await self._current_index(caller)
            try:
                return await self.connection.search(operation, partial(call, index), sized, query)
            except StaleSchemaError:
                self._index = None
        raise DependencyError(Reason.UNAVAILABLE, f"the indexes behind {self.settings.index} keep changing")

    async def _current_index(self, caller: Caller) -> AttachedIndex:
        if self._index and monotonic() - self._attached_at < _SCHEMA_LASTS_S:
            return self._index
        self._index = index = await self.connection.read("attach", self._attach, caller)
        self._attached_at = monotonic()
        return index

    async def _attach(self) -> AttachedIndex:
        """A record without the field is public, or the default tenant's, so a misspelt field would open them all."""
        index = await self.connection.attach(self.settings)
        types = index.schema.types
        for field in filter(None, (self.settings.tenant, self.settings.principals)):
            exists = await is_in_use(index, field) if types is None else field in types
            if not exists:
                detail = f"{self.settings.index} has no field {field!r}; run `shortlist check`"
                raise DependencyError(Reason.REJECTED, detail)
        return index


async def is_in_use(index: AttachedIndex, field: str) -> bool:
    """Whether some record has the field, even empty. A sample is tried first, since a filter may need an index."""
    sample = await index.select(AllOf(()), _SAMPLE)
    return any(record[field] is not None for record in sample) or bool(await index.select(Exists(field), 1))


def _sizes(wanted: int) -> list[int]:
    return sorted({min(wanted * factor, _MAX_RECORDS) for factor in _WIDENINGS})
