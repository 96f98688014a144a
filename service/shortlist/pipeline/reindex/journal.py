"""The ids that were written during a reindex, kept as the empty documents of a hidden collection."""

from collections.abc import AsyncIterator, Sequence

from shortlist.pipeline.storage import GuardedStore
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope

# No document has a blank id. This one says that some were deleted by a filter.
SOME_DELETED = " "


class Journal:
    def __init__(self, store: GuardedStore, source: Collection) -> None:
        assert source.reindex is not None
        self._store = store
        lineage = source.lineage or source.uid
        self.collection = Collection(source.name, source.reindex.journal, source.store, lineage=lineage, state="hidden")

    async def note(self, tenant: str, ids: Sequence[str]) -> None:
        await self._store.upsert(self.collection, tenant, [Document(id_, "") for id_ in dict.fromkeys(ids)])

    async def take(self, at_once: int) -> AsyncIterator[tuple[str, list[str]]]:
        """Each lot is removed before it is yielded, so an id that is noted meanwhile is not missed."""
        for tenant in await self._store.tenants(self.collection, Scope("", None)):
            async for ids in self._store.all_ids(self.collection, tenant, at_once):
                await self._store.delete(self.collection, Scope(tenant, None), ids)
                yield tenant, ids
