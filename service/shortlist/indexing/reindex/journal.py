"""The ids that were written during a reindex, kept as the empty documents of a hidden collection."""

import uuid
from collections.abc import Sequence

from shortlist.stores.guarded import GuardedStore
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope

# No document has a blank id. This one says that some were deleted by a filter.
SOME_DELETED = " "
_MARK = len(uuid.uuid4().hex)


class Journal:
    def __init__(self, store: GuardedStore, source: Collection) -> None:
        assert source.reindex is not None
        self._store = store
        self.collection = Collection(
            source.name, source.reindex.journal, source.store, lineage=source.line, state="hidden"
        )

    async def note(self, tenant: str, ids: Sequence[str], *, is_delete: bool) -> None:
        """Each note is new, so that removing the ones that were read can never remove a later one."""
        mark = uuid.uuid4().hex
        notes = [Document(mark + id_, "") for id_ in dict.fromkeys(ids)]
        await self._store.upsert(self.collection, tenant, notes, for_a_delete=is_delete)

    async def notes(self) -> dict[str, list[str]]:
        """By tenant."""
        tenants = await self._store.tenants(self.collection, Scope("", None))
        return {tenant: await self._store.all_ids(self.collection, Scope(tenant, None)) for tenant in tenants}

    async def remove(self, tenant: str, notes: Sequence[str]) -> None:
        await self._store.delete(self.collection, Scope(tenant, None), notes)


def ids_in(notes: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(note[_MARK:] for note in notes))
