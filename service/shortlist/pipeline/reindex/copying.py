"""Makes a successor's documents equal to its predecessor's. Any step can be repeated."""

from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.vectors import add_vectors, sized_for
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.stores.protocol import Search
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.vectors import Vector

# Too long for any tenant's name. Under its own, a reindex leaves each tenant's share of the models free.
_CALLER = Caller("r" * (limits.TENANT + 1), NO_DEADLINE)


class Copier:
    """`before_writing` raises if this server may no longer write to the successor."""

    def __init__(
        self, catalog: Catalog, source: Collection, target: Collection, before_writing: Callable[[], Awaitable[object]]
    ) -> None:
        self._catalog = catalog
        self._source, self._target = source, target
        self._from, self._to = catalog.store_of(source), catalog.store_of(target)
        self._before_writing = before_writing
        self.keeps_vectors = source.shares_vectors_with(target)

    async def copy(self, tenant: str, ids: Sequence[str]) -> None:
        """An id that the predecessor lacks is deleted."""
        gone = dict.fromkeys(ids)
        scope = Scope(tenant, None)
        async for documents, _ in self._from.read(
            Search(self._source, scope, len(ids)), ids, vectors=self.keeps_vectors
        ):
            for document in documents:
                del gone[document.id]
            await self._write(scope, {document.id: document for document in documents})
        if gone:
            await self._before_writing()
            await self._to.delete(self._target, scope, list(gone))

    async def surplus(self, tenant: str) -> list[str]:
        """The ids that only the successor has."""
        surplus = {id_ async for ids in self._to.all_ids(self._target, tenant, limits.PAGE) for id_ in ids}
        if surplus:
            async for ids in self._from.all_ids(self._source, tenant, limits.PAGE):
                surplus.difference_update(ids)
        return list(surplus)

    async def _write(self, scope: Scope, batch: dict[str, Document]) -> None:
        search = Search(self._target, scope, len(batch))
        async for copies, _ in self._to.read(search, list(batch), vectors=self.keeps_vectors):
            for copy in copies:
                if copy == batch[copy.id] and _are_equal(copy.vector, batch[copy.id].vector):
                    del batch[copy.id]
        if not batch:
            return
        if not self.keeps_vectors:
            await add_vectors(self._catalog, self._target, scope.tenant, batch, _CALLER)
        await self._before_writing()
        target = sized_for(self._target, batch.values())
        await self._to.upsert(target, scope.tenant, list(batch.values()))
        self._target = target


def _are_equal(one: Vector | None, other: Vector | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other)
