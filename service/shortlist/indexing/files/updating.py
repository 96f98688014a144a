"""Changes a stored file's readers, labels or path, without its bytes."""

from collections.abc import Sequence
from dataclasses import replace

from shortlist.catalog import Catalog
from shortlist.indexing.documents import Indexer
from shortlist.indexing.files.access import narrowed, restated, with_audiences
from shortlist.indexing.files.naming import Namer
from shortlist.indexing.files.records import forgetting, saving
from shortlist.indexing.files.replacement import Replacement
from shortlist.indexing.files.stored import StoredPassages, with_principals
from shortlist.resilience.deadline import Caller
from shortlist.resilience.work import in_thread
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import NO_EMBEDDER, Collection
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.files import FileRecord, Outcome, Principals, Terms, principals_of


class Update:
    """`after` is the record `before` with the call's changes, other than readers."""

    def __init__(
        self,
        catalog: Catalog,
        collection: Collection,
        before: FileRecord,
        after: FileRecord,
        terms: Terms,
        caller: Caller,
    ) -> None:
        self._catalog, self._collection, self._caller = catalog, collection, caller
        self._before, self._after, self._terms = before, after, terms
        self._stored = StoredPassages(catalog, collection)
        self._former, self._namer = Namer(before), Namer(after)
        self._is_relabelled = _labels(before) != _labels(after)
        # Which passages took their readers from the caller is then not known.
        self._only_narrows = terms.only_narrows or before.states_readers or not before.is_complete
        self._audiences: set[Principals] = set()
        self._is_exact = True
        self._kept = 0

    async def run(self, indexer: Indexer) -> Outcome:
        before, after = (
            self._before,
            replace(self._after, given_readers=self._terms.readers or self._before.given_readers),
        )
        if not (self._is_relabelled or self._terms.overrides_stored):
            await indexer.commit(self._collection, [saving(after)] if after != before else [], self._caller)
            return Outcome(after)
        ids = await self._stored.ids_by_tenant(before)
        if self._only_narrows and not self._terms.only_narrows:
            await self._refuse_to_delete(ids)
        pending, left = [replace(before, is_complete=False)], []
        if after.path != before.path:
            pending.append(replace(self._after, former_origins=(), is_complete=False))
            left.append(forgetting(before))
        replacement = Replacement(self._catalog, indexer, self._collection, saving(*pending), self._caller)
        stale = {tenant: await self._rewrite(tenant, held, replacement) for tenant, held in ids.items()}
        after = self._record(after)
        await replacement.finish(stale, saving(after), *left)
        return Outcome(after, replacement.embedded, sum(map(len, ids.values())) - self._kept)

    async def _refuse_to_delete(self, ids: dict[str, list[str]]) -> None:
        for tenant, held in ids.items():
            async for documents in self._stored.read(tenant, held):
                if None in map(self._principals, documents):
                    why = "names other readers itself" if self._before.states_readers else "is not complete"
                    raise InvalidArgumentError(f"the file {why}; put it again, or delete it", field="principals")

    async def _rewrite(self, tenant: str, ids: Sequence[str], replacement: Replacement) -> list[str]:
        """Returns the ids that are no longer needed."""
        stale = set(ids)
        async for documents in self._stored.read(tenant, ids, vectors=True):
            pairs = await in_thread(self._rewritten, tenant, documents)
            stale.difference_update(new.id for _, new in pairs)
            await replacement.add(tenant, [new for old, new in pairs if new != old])
            self._kept += len(pairs)
        return sorted(stale)

    def _rewritten(self, tenant: str, documents: Sequence[Document]) -> list[tuple[Document, Document]]:
        pairs, readers = [], self._terms.readers
        for old in checkpointed(documents):
            principals = self._principals(old)
            if readers and self._terms.overrides_stored:
                self._is_exact &= principals == readers.principals and not self._before.states_readers
            if principals is not None:
                self._audiences.add(principals)
                new = with_principals(old, principals)
                pairs.append((old, self._renamed(new, tenant) if self._is_relabelled else new))
        return pairs

    def _renamed(self, document: Document, tenant: str) -> Document:
        renamed = self._namer.rename(document, tenant, self._former)
        keeps_vector = renamed.heading == document.heading or self._collection.embedder == NO_EMBEDDER
        return renamed if keeps_vector else replace(renamed, vector=None)

    def _principals(self, document: Document) -> Principals | None:
        had, readers = principals_of(document.allowed_principals), self._terms.readers
        if self._only_narrows:
            return narrowed(had, self._before, self._terms)
        return readers.principals if readers and self._terms.overrides_stored else had

    def _record(self, after: FileRecord) -> FileRecord:
        readers = self._terms.readers
        if (self._is_exact and not self._only_narrows) or (readers and readers.principals and not self._audiences):
            after = restated(after, self._terms)
        if self._is_relabelled:
            after = replace(after, head_id=self._namer.head_id, former_origins=())
        after = with_audiences(after, self._audiences)
        return replace(after, passages=self._kept, is_complete=after.is_complete and self._is_exact)


def _labels(file: FileRecord) -> tuple[object, ...]:
    return file.path, file.url, file.metadata, file.modified
