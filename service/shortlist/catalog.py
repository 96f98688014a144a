"""The collections of every store, and the embedder and defaults that go with each."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from shortlist.models.guarded_embedder import GuardedEmbedder
from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.resilience.racing import all_or_first_error, as_they_come
from shortlist.stores.guarded import GuardedStore
from shortlist.values import limits
from shortlist.values.collections import (
    EMBEDDED_STORE,
    NO_EMBEDDER,
    Collection,
    Fusion,
    default_embedder,
)
from shortlist.values.errors import (
    AlreadyExistsError,
    DependencyError,
    EmbedderMismatchError,
    InvalidArgumentError,
    NameClashError,
    NotFoundError,
    Reason,
    RejectedError,
    UnavailableError,
    quoted,
    unknown_name,
)

_DISCOVERY_RETRY_S = 2.0
_SLOWNESS = (Reason.TIMEOUT, Reason.DEADLINE, Reason.CIRCUIT_OPEN)


@dataclass(frozen=True, slots=True)
class Listing:
    collections: list[Collection]
    unreachable_stores: list[str]


class Catalog:
    """Finds and creates collections, whichever store has them."""

    def __init__(self, stores: Mapping[str, GuardedStore]) -> None:
        self._stores = stores
        self._embedders: Mapping[str, GuardedEmbedder] = {}
        self.default_store = EMBEDDED_STORE
        self._configured_embedder = ""
        self._homes: dict[str, GuardedStore] = {}
        self._creating = asyncio.Lock()

    def configure(self, embedders: Mapping[str, GuardedEmbedder], default_store: str, default_embedder: str) -> None:
        self._embedders, self.default_store, self._configured_embedder = embedders, default_store, default_embedder

    async def find(self, name: str, field: str = "collection") -> Collection:
        """As it was a moment ago. During a reindex, it is whichever index answers queries."""
        collection = await self.find_saved(name, field)
        if len(self._stores) > 1 and self._stores_with(name)[1:]:
            await self._refuse_clash(name, field)
        while collection.reindex and collection.phase == "switched":
            successor = await self.heir_of(collection)
            if successor is None:
                raise NotFoundError(
                    f"{quoted(name)} has moved to a store that this server lacks, or was deleted there", field=field
                )
            collection = successor
        return collection

    async def following[T](
        self, collection: Collection, work: Callable[[Collection], Awaitable[T]], deadline: Deadline = NO_DEADLINE
    ) -> T:
        """Does `work`, and again on the successor if it failed because a reindex had dropped the collection's index."""
        while True:
            try:
                return await work(collection)
            except (NotFoundError, DependencyError, UnavailableError, RejectedError) as error:
                # A missing index fails at once, so a store that was merely slow is not asked again.
                if isinstance(error, DependencyError) and error.reason in _SLOWNESS:
                    raise
                failed = collection
                with suppress(NotFoundError, DependencyError, TimeoutError):
                    async with asyncio.timeout(budgets.successor_budget(deadline.remaining)):
                        collection = await self.find_again(failed)
                if collection.uid == failed.uid:
                    raise

    async def read[T](self, name: str, work: Callable[[Collection], Awaitable[T]], field: str = "collection") -> T:
        return await self.following(await self.find(name, field), work)

    async def find_again(self, collection: Collection) -> Collection:
        """It or its successor, as the store has it now."""
        await self.store_of(collection).collections(NO_DEADLINE)
        now = await self.find(collection.name)
        if now.line != collection.line:
            raise NotFoundError(f"{quoted(collection.name)} was deleted", field="collection")
        return now

    async def heir_of(self, switched: Collection) -> Collection | None:
        """Its successor, or a later one. None only when every store has answered."""

        def is_heir(other: Collection) -> bool:
            return other.line == switched.line and other.is_serving

        successor = switched.reindex and switched.reindex.successor
        # What was last seen of a hidden one may be long out of date.
        seen = next((other for other in self.last_seen() if other.uid == successor and other.state != "hidden"), None)
        return seen or await self.look_for(lambda other: other.uid == successor or is_heir(other))

    async def look_for(self, is_wanted: Callable[[Collection], bool]) -> Collection | None:
        """As it is now, hidden or not. None only when every store has answered."""
        async with as_they_come(store.collections(NO_DEADLINE) for store in self._stores.values()) as answers:
            async for listed in answers:
                if found := next(filter(is_wanted, listed), None):
                    return found
        return None

    def last_seen(self) -> list[Collection]:
        """Hidden ones included."""
        return [collection for store in self._stores.values() for collection in store.last_seen_collections()]

    async def collections(self, deadline: Deadline = NO_DEADLINE) -> Listing:
        """A store that is slow to answer gives the collections that it had when it last did."""
        deadline = deadline.within(budgets.listing_budget(deadline.remaining))
        unreachable = []

        async def ask(store: GuardedStore) -> None:
            try:
                await store.collections(deadline)
            except DependencyError:
                unreachable.append(store.name)

        await asyncio.gather(*map(ask, self._stores.values()))
        return Listing(sorted(self._listed(), key=lambda collection: collection.name), sorted(unreachable))

    async def discover(self) -> None:
        """Asks each store for its collections until it has answered once, so that no clash of names stays hidden."""

        async def ask(store: GuardedStore) -> None:
            while True:
                with suppress(DependencyError):
                    await store.collections(NO_DEADLINE)
                    return
                await asyncio.sleep(_DISCOVERY_RETRY_S)

        await asyncio.gather(*map(ask, self._stores.values()))

    async def create(self, collection: Collection, deadline: Deadline) -> None:
        name = collection.name
        await all_or_first_error(_require_answer(store, deadline) for store in self._stores.values())
        async with self._creating:
            existing = self._listed()
            if any(other.name == name for other in existing):
                raise AlreadyExistsError(f"{quoted(name)} already exists", field="name")
            if len(existing) >= limits.COLLECTIONS:
                raise InvalidArgumentError(
                    f"there are {limits.COLLECTIONS} collections already; use tenants", field="name"
                )
            await self.store_of(collection).create_collection(collection)

    def draft(self, name: str, language: str, embedder: str, store: str) -> Collection:
        """A collection that is not saved yet. An empty embedder or store stands for the default one."""
        embedder = embedder or self._configured_embedder or default_embedder(language)
        store = store or self.default_store
        if embedder != NO_EMBEDDER and embedder not in self._embedders:
            raise unknown_name("embedder", embedder, [*self._embedders, NO_EMBEDDER])
        if store not in (owned := [known for known, guarded in self._stores.items() if guarded.is_owned]):
            raise unknown_name("store", store, owned)
        collection = Collection(name, uuid.uuid4().hex, store, language, embedder)
        if guarded := self._embedders.get(embedder):
            space, dimensions = guarded.embedder.vector_space, guarded.configured_dimensions or 0
            return replace(collection, vector_space=space, dimensions=dimensions)
        return collection

    def store_of(self, collection: Collection) -> GuardedStore:
        return self._stores[collection.store]

    def embedder_of(self, collection: Collection) -> GuardedEmbedder:
        return embedder_for(collection, self._embedders)

    def default_fusion(self, collection: Collection) -> Fusion:
        embedder = self._embedders.get(collection.embedder)
        return collection.ranking.fusion.over(embedder.default_fusion if embedder else Fusion())

    async def find_saved(self, name: str, field: str) -> Collection:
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

    def _stores_with(self, name: str) -> list[str]:
        """As last seen. A collection that is being moved counts once."""
        return sorted({other.line: other.store for other in self._listed() if other.name == name}.values())

    async def _refuse_clash(self, name: str, field: str) -> None:
        """The two may have different readers, so neither may stand in for the other."""
        await self.collections()
        if (stores := self._stores_with(name))[1:]:
            raise NameClashError(
                f"{quoted(name)} exists in the stores {' and '.join(stores)}; "
                "delete one of them, through a server that has only its store",
                field=field,
            )

    def _listed(self) -> list[Collection]:
        seen = self.last_seen()
        successors = {other.reindex.successor for other in seen if other.reindex and other.phase == "switched"}
        serving = (other for other in seen if other.state != "hidden" or other.uid in successors)
        return [other for other in serving if other.phase != "switched"]


async def _require_answer(store: GuardedStore, deadline: Deadline) -> None:
    try:
        await store.collections(deadline)
    except DependencyError as error:
        detail = f"{error}; no collection is created until it answers, since it may have one of that name"
        failure = DependencyError(Reason.UNAVAILABLE, detail)
        failure.dependency = f"the store {store.name!r}"
        raise failure from None


def embedder_for(collection: Collection, embedders: Mapping[str, GuardedEmbedder]) -> GuardedEmbedder:
    """Refuses an embedder that is not the model that made the collection's vectors."""
    guarded = embedders.get(collection.embedder)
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
        f"{collection.embedder!r} {now}. Restore that setting, or run `shortlist collections reindex`"
    )
