"""The collections of every store, and the embedder and defaults that go with each."""

import asyncio
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

from shortlist.pipeline.embedding import GuardedEmbedder
from shortlist.pipeline.storage import GuardedStore
from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.resilience.racing import as_they_come
from shortlist.values import limits
from shortlist.values.collections import (
    NO_EMBEDDER,
    AccessHistory,
    Collection,
    Fusion,
    RankingSettings,
    default_embedder,
)
from shortlist.values.errors import (
    AlreadyExistsError,
    DependencyError,
    EmbedderMismatchError,
    InvalidArgumentError,
    NotFoundError,
    quoted,
    unknown_name,
)


@dataclass(frozen=True, slots=True)
class Listing:
    collections: list[Collection]
    unreachable_stores: list[str]


class Catalog:
    """Finds, creates and changes collections, whichever store has them."""

    def __init__(
        self,
        stores: Mapping[str, GuardedStore],
        embedders: Mapping[str, GuardedEmbedder],
        default_store: str,
        configured_embedder: str,
    ) -> None:
        self._stores = stores
        self._embedders = embedders
        self._default_store = default_store
        self._configured_embedder = configured_embedder
        self._homes: dict[str, GuardedStore] = {}
        self._creating = asyncio.Lock()

    async def find(self, name: str, field: str = "collection") -> Collection:
        """Asks the store that had it last, and only then all at once: one silent engine must not hold up the others."""
        home = self._homes.get(name)
        if home and (collection := await home.collection(name)):
            return collection
        self._homes.pop(name, None)
        async with as_they_come(store.collection(name) for store in self._stores.values()) as answers:
            async for found in answers:
                if found:
                    self._homes[name] = self.store_of(found)
                    return found
        raise NotFoundError(f"there is no collection named {quoted(name)}", field=field)

    async def collections(self, deadline: Deadline = NO_DEADLINE) -> Listing:
        """A store that is slow to answer gives the collections that it had when it last did."""
        deadline = deadline.within(budgets.listing_budget(deadline.remaining))
        unreachable = []

        async def ask(store: GuardedStore) -> list[Collection]:
            try:
                return await store.collections(deadline)
            except DependencyError:
                unreachable.append(store.name)
                return store.last_seen_collections()

        listed = chain.from_iterable(await asyncio.gather(*map(ask, self._stores.values())))
        return Listing(sorted(listed, key=lambda collection: collection.name), sorted(unreachable))

    async def create(
        self,
        name: str,
        language: str,
        embedder: str,
        store: str,
        ranking: RankingSettings,
        history: AccessHistory,
        deadline: Deadline,
    ) -> Collection:
        embedder = embedder or self._configured_embedder or default_embedder(language)
        store = store or self._default_store
        if embedder != NO_EMBEDDER and embedder not in self._embedders:
            raise unknown_name("embedder", embedder, [*self._embedders, NO_EMBEDDER])
        if store not in self._stores:
            raise unknown_name("store", store, self._stores)
        collection = Collection(
            name, uuid.uuid4().hex, store, language, embedder, ranking=ranking, access_history=history
        )
        if guarded := self._embedders.get(embedder):
            space, dimensions = guarded.embedder.vector_space, guarded.configured_dimensions or 0
            collection = replace(collection, vector_space=space, dimensions=dimensions)
        await self.collections(deadline)
        async with self._creating:
            existing = [
                other for guarded_store in self._stores.values() for other in guarded_store.last_seen_collections()
            ]
            if any(other.name == name for other in existing):
                raise AlreadyExistsError(f"{quoted(name)} already exists", field="name")
            if len(existing) >= limits.COLLECTIONS:
                raise InvalidArgumentError(
                    f"there are {limits.COLLECTIONS} collections already; use tenants", field="name"
                )
            await self._stores[store].create_collection(collection)
        return collection

    async def update(self, name: str, ranking: RankingSettings) -> Collection:
        collection = replace(await self.find(name, "name"), ranking=ranking)
        await self.store_of(collection).change_collection(collection, lambda saved: replace(saved, ranking=ranking))
        return collection

    async def delete(self, name: str) -> None:
        collection = await self.find(name, "name")
        await self.store_of(collection).delete_collection(collection)

    def store_of(self, collection: Collection) -> GuardedStore:
        return self._stores[collection.store]

    def embedder_of(self, collection: Collection) -> GuardedEmbedder:
        """Refuses an embedder that is not the model that made the collection's vectors."""
        guarded = self._embedders.get(collection.embedder)
        if guarded and guarded.embedder.vector_space == collection.vector_space:
            if collection.dimensions and guarded.configured_dimensions not in (None, collection.dimensions):
                raise EmbedderMismatchError(
                    f"{quoted(collection.name)} holds vectors of {collection.dimensions} dimensions, "
                    f"but embedder {collection.embedder!r} is now set to {guarded.configured_dimensions}"
                )
            return guarded
        now = f"is now {guarded.embedder.vector_space}" if guarded else "is no longer configured"
        raise EmbedderMismatchError(
            f"the vectors of {quoted(collection.name)} were made by {collection.vector_space}, but embedder "
            f"{collection.embedder!r} {now}. Restore that setting, or export it and ingest that into a new collection"
        )

    def default_fusion(self, collection: Collection) -> Fusion:
        embedder = self._embedders.get(collection.embedder)
        return collection.ranking.fusion.over(embedder.default_fusion if embedder else Fusion())
