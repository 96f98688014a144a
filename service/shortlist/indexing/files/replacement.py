"""Writes a file's new passages and record in an order that is safe wherever it is cut off."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shortlist.catalog import Catalog
from shortlist.indexing.documents import Indexer
from shortlist.indexing.vectors import add_vectors
from shortlist.resilience.deadline import Caller
from shortlist.stores.protocol import Write
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document

# A file within these is one commit. A larger one would hold the writer, and memory, for too long.
ATOMIC_PASSAGES, ATOMIC_BYTES = 10_000, 16 * limits.MIB
_LATER_SHARE = 4


class Replacement:
    """First the `pending` records, which say that the file is not complete; then passages, deletions and records.

    Each passage is written with its own readers, so no new text is ever under old ones.
    """

    def __init__(
        self, catalog: Catalog, indexer: Indexer, collection: Collection, pending: Write, caller: Caller
    ) -> None:
        self._catalog, self._indexer, self._collection, self._caller = catalog, indexer, collection, caller
        self._opening = [pending]
        self._waiting: defaultdict[str, list[Document]] = defaultdict(list)
        self._count = self._bytes = 0
        self.embedded = 0

    async def add(self, tenant: str, documents: Sequence[Document], former_ids: Sequence[str] = ()) -> None:
        """The passages of `former_ids` may have vectors that these can keep."""
        share = 1 if self._opening else _LATER_SHARE
        if (self._count + len(documents)) * share > ATOMIC_PASSAGES or self._bytes * share > ATOMIC_BYTES:
            await self._commit([])
        batch = {document.id: document for document in documents}

        async def embed(current: Collection) -> int:
            if not current.shares_vectors_with(self._collection):
                return 0
            return await add_vectors(self._catalog, current, tenant, batch, self._caller, former_ids=former_ids)

        self.embedded += await self._catalog.following(self._collection, embed)
        self._waiting[tenant] += batch.values()
        self._count += len(batch)
        self._bytes += sum(document.approximate_bytes for document in documents)

    async def finish(self, stale: Mapping[str, Sequence[str]], *records: Write) -> None:
        await self._commit([*(Write(tenant, deleted=ids) for tenant, ids in stale.items()), *records])

    async def _commit(self, closing: Sequence[Write]) -> None:
        passages = [Write(tenant, documents) for tenant, documents in self._waiting.items()]
        await self._indexer.commit(self._collection, [*self._opening, *passages, *closing], self._caller)
        self._opening, self._count, self._bytes = [], 0, 0
        self._waiting.clear()
