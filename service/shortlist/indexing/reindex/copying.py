"""Makes a successor's documents equal to its predecessor's. Any step can be repeated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from shortlist.catalog import Catalog
from shortlist.indexing.vectors import add_vectors, sized_for
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.stores.protocol import Search
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import DependencyError, Reason, RejectedError, quoted
from shortlist.values.vectors import Vector

# Too long for any tenant's name. Under its own, a reindex leaves each tenant's share of the models free.
_CALLER = Caller("r" * (limits.TENANT + 1), NO_DEADLINE)


class UncertainWriteError(Exception):
    """A write to an engine failed, and might still land, over a later one. That successor can no longer be trusted."""


class Copier:
    """`abandoned` are earlier attempts at the `target`, whose vectors need not be made again."""

    def __init__(
        self, catalog: Catalog, source: Collection, target: Collection, abandoned: Sequence[Collection]
    ) -> None:
        self._catalog = catalog
        self._source, self._target, self._abandoned = source, target, abandoned
        self._from, self._to = catalog.store_of(source), catalog.store_of(target)
        self._keeps_vectors = source.shares_vectors_with(target)

    async def copy(self, tenant: str, ids: Sequence[str]) -> None:
        """An id that the predecessor lacks is deleted. A document that is refused is named."""
        try:
            await self._copy(Scope(tenant, None), ids)
        except DependencyError as error:
            if error.reason is not Reason.REJECTED:
                raise
            if len(ids) == 1:
                raise RejectedError(f"{error.dependency} refuses the document {quoted(ids[0])}: {error}") from None
            await self.copy(tenant, ids[: len(ids) // 2])
            await self.copy(tenant, ids[len(ids) // 2 :])

    async def surplus(self, tenant: str) -> list[str]:
        """The ids that only the successor has."""
        copied = await self._to.all_ids(self._target, scope := Scope(tenant, None))
        return list(set(copied).difference(await self._from.all_ids(self._source, scope))) if copied else []

    async def _copy(self, scope: Scope, ids: Sequence[str]) -> None:
        gone, search = dict.fromkeys(ids), Search(self._source, scope, len(ids))
        async for documents in self._from.read(search, ids, vectors=self._keeps_vectors):
            for document in documents:
                del gone[document.id]
            await self._write(scope, {document.id: document for document in documents})
        if gone:
            with self._writing():
                await self._to.delete(self._target, scope, list(gone))

    async def _write(self, scope: Scope, batch: dict[str, Document]) -> None:
        search = Search(self._target, scope, len(batch))
        async for copies in self._to.read(search, list(batch), vectors=self._keeps_vectors):
            for copy in copies:
                if copy == batch[copy.id] and _are_equal(copy.vector, batch[copy.id].vector):
                    del batch[copy.id]
        if not batch:
            return
        if not self._keeps_vectors:
            await add_vectors(self._catalog, self._target, scope.tenant, batch, _CALLER, self._abandoned)
        target = sized_for(self._target, batch.values())
        with self._writing():
            await self._to.upsert(target, scope.tenant, list(batch.values()))
        self._target = target

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except DependencyError as error:
            if self._to.in_process or error.reason not in (Reason.TIMEOUT, Reason.UNAVAILABLE, Reason.BAD_REPLY):
                raise
            raise UncertainWriteError(f"{error.dependency}: {error}") from None


def _are_equal(one: Vector | None, other: Vector | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other)
