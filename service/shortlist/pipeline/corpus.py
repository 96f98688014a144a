"""What one Retrieve reads from one collection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.explain import explain_absent
from shortlist.pipeline.neighbors import read_surroundings
from shortlist.pipeline.ranking import FusedRecall
from shortlist.pipeline.recall import Recaller
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.turns import in_turns
from shortlist.stores.protocol import Search
from shortlist.text import synonyms
from shortlist.values.boosts import Boosts
from shortlist.values.collections import DENSE, KEYWORD, NO_EMBEDDER, Collection, Fusion
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError, unknown_name
from shortlist.values.locations import Place
from shortlist.values.requests import MIN_RECALLED, RetrieveRequest
from shortlist.values.results import Explanation, Recalled, Report, Retrieved
from shortlist.values.steps import one_step


class Corpus(Protocol):
    """One collection or several. Within a request, an id names one document of them all."""

    @property
    def collection(self) -> Collection:
        """Whose language and ranking settings apply."""

    @property
    def fusion(self) -> Fusion: ...

    @property
    def has_boosts(self) -> bool: ...

    @property
    def has_one_scale(self) -> bool:
        """Whether recall's scores and the documents' vectors can all be compared."""

    async def recall(self) -> list[Recalled]: ...

    def fuse(self, recalled: Sequence[Recalled]) -> FusedRecall: ...

    async def documents(self, ids: Sequence[str], *, vectors: bool) -> list[Document]:
        """Those in scope, in the order of `ids`."""

    def boosts_for(self, id_: str) -> Boosts: ...

    async def surroundings(self, hits: Sequence[Document]) -> Mapping[Place, Document]: ...

    async def explain_absent(self, explained: Mapping[str, object]) -> list[Explanation]:
        """Of the request's `explain_ids`, but for those that are `explained`."""

    def attribute(self, retrieved: Retrieved) -> Retrieved:
        """With each document under its own id and collection."""


class OneCollection:
    has_one_scale = True

    def __init__(
        self,
        catalog: Catalog,
        collection: Collection,
        request: RetrieveRequest,
        depth: int,
        caller: Caller,
        report: Report,
    ) -> None:
        self.collection = collection
        self.fusion: Fusion = request.fusion.over(catalog.default_fusion(collection))
        self._boosts = collection.ranking.boosts if request.boosts is None else request.boosts
        self.has_boosts = bool(self._boosts)
        self._catalog, self._store = catalog, catalog.store_of(collection)
        self._request, self._caller, self._report = request, caller, report
        self._search = Search(collection, request.scope, max(depth, MIN_RECALLED), caller.deadline, report=report)

    @property
    def deadline(self) -> Deadline:
        return self._search.deadline

    def hurry(self, seconds: float) -> None:
        """Gives the reads that follow only so long, within the caller's deadline."""
        self._search = replace(self._search, deadline=self._caller.deadline.within(seconds))

    async def recall(self) -> list[Recalled]:
        request, collection, vector = self._request, self.collection, self._request.query_vector
        if vector is not None and collection.dimensions not in (0, len(vector)):
            raise InvalidArgumentError(
                f"has {len(vector)} dimensions, but the collection has {collection.dimensions}", field="query_vector"
            )
        channels = _channels(request, collection)
        must_embed = (
            DENSE in channels and collection.embedder != NO_EMBEDDER and (vector is None or request.query_variants)
        )
        embedder = self._catalog.embedder_of(collection) if must_embed else None
        queries = [
            await with_synonyms(query, collection, self._caller) for query in (request.query, *request.query_variants)
        ]
        return await Recaller(self._store, embedder, self._search, self._caller, self._report).recall(
            channels, queries, vector
        )

    def fuse(self, recalled: Sequence[Recalled]) -> FusedRecall:
        return FusedRecall(recalled, self.fusion)

    async def documents(self, ids: Sequence[str], *, vectors: bool) -> list[Document]:
        return list((await self._store.documents(self._search, ids, vectors=vectors)).values())

    def boosts_for(self, id_: str) -> Boosts:
        return self._boosts

    async def surroundings(self, hits: Sequence[Document]) -> Mapping[Place, Document]:
        return await read_surroundings(self._store, self._search, hits, self._request.reach, self._report)

    async def explain_absent(self, explained: Mapping[str, object]) -> list[Explanation]:
        absent, scope = (
            [id_ for id_ in dict.fromkeys(self._request.explain_ids) if id_ not in explained],
            self._search.scope,
        )
        if not absent:
            return []
        readable = await self._store.documents(replace(self._search, scope=replace(scope, filter=None)), absent)
        return await in_turns(explain_absent(absent, readable, scope), scope.tenant)

    def attribute(self, retrieved: Retrieved) -> Retrieved:
        return retrieved


async def with_synonyms(query: str, collection: Collection, caller: Caller) -> str:
    if not (groups := collection.ranking.synonyms):
        return query
    return await in_turns(one_step(partial(synonyms.expand, query, groups, collection.language)), caller.tenant)


def _channels(request: RetrieveRequest, collection: Collection) -> Sequence[str]:
    for channel in request.channels:
        if channel not in collection.channels:
            raise unknown_name("channels", channel, collection.channels)
    channels = request.channels or collection.channels
    has_vector = collection.embedder != NO_EMBEDDER or request.query_vector is not None
    if has_vector or DENSE not in channels:
        return channels
    if request.channels or KEYWORD not in channels:
        raise InvalidArgumentError(
            "is needed for dense recall, as the collection has no embedder", field="query_vector"
        )
    return [KEYWORD]
