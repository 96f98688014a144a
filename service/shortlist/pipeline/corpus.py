"""The collections of one Retrieve, read side by side. One that fails is left out, unless all do."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from shortlist.catalog import Catalog
from shortlist.pipeline.candidates import Candidate
from shortlist.pipeline.explain import why_not_recalled
from shortlist.pipeline.merging import fuse_collections, scale_of
from shortlist.pipeline.ranking import FusedRecall
from shortlist.pipeline.recall import Recaller
from shortlist.pipeline.thesauri import Thesauri
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.guard import report_degradation
from shortlist.resilience.racing import all_or_first_error
from shortlist.resilience.work import compute
from shortlist.stores.guarded import GuardedStore
from shortlist.stores.neighbors import read_surroundings
from shortlist.stores.protocol import Search
from shortlist.telemetry import signals
from shortlist.text.synonyms import Thesaurus, expand
from shortlist.values.collections import Collection, Fusion, primary_language
from shortlist.values.documents import Document, Key, Scope
from shortlist.values.errors import (
    DeadlineExceededError,
    DependencyError,
    EmbedderMismatchError,
    InvalidArgumentError,
    OverloadedError,
    Reason,
    RejectedError,
    UnavailableError,
)
from shortlist.values.locations import Place
from shortlist.values.requests import DEFAULT_CANDIDATES, MIN_RECALLED, RetrieveRequest
from shortlist.values.results import Degradation, Explanation, Recalled, Report

_REASONS: dict[type[Exception], Reason] = {
    UnavailableError: Reason.UNAVAILABLE,
    DeadlineExceededError: Reason.DEADLINE,
    OverloadedError: Reason.OVERLOADED,
    RejectedError: Reason.REJECTED,
    EmbedderMismatchError: Reason.REJECTED,
}
_FAILURES: tuple[type[Exception], ...] = (DependencyError, *_REASONS)


@dataclass(slots=True)
class _Part:
    """One collection. `found` is what its store keeps from one read to the next."""

    number: int
    collection: Collection
    thesauri: Sequence[Thesaurus] = ()
    recalled: list[Recalled[Key]] = field(default_factory=list)
    found: dict[object, object] = field(default_factory=dict)


class Corpus:
    """The first collection's settings apply to all, but each has its own embedder, synonyms and boosts."""

    def __init__(
        self,
        catalog: Catalog,
        collections: Sequence[Collection],
        request: RetrieveRequest,
        caller: Caller,
        report: Report,
    ) -> None:
        if request.query_vector is not None and len({collection.vector_space for collection in collections}) > 1:
            raise InvalidArgumentError("cannot suit collections that have different embedders", field="query_vector")
        self._catalog, self._request, self._caller, self._report = catalog, request, caller, report
        self._parts = self._answering = [_Part(*numbered) for numbered in enumerate(collections)]
        self.first = collections[0]
        self.is_overtaken = False
        self.depth = max(request.candidates or self.first.ranking.candidates or DEFAULT_CANDIDATES, request.top_k)
        self.limit = max(self.depth, MIN_RECALLED)
        self.has_one_scale = len(set(map(scale_of, collections))) == 1
        has_one_language = len({primary_language(collection.language) for collection in collections}) == 1
        self.language = self.first.language if has_one_language else ""

    @classmethod
    async def find(cls, catalog: Catalog, request: RetrieveRequest, caller: Caller, report: Report) -> Corpus:
        """The first must be found, since without it a threshold could be lost."""
        first, *others = request.collections
        collections = [await catalog.find(first, "collections" if others else "collection")]

        async def look_up(name: str) -> list[Collection]:
            try:
                async with asyncio.timeout(_stage_deadline(caller).timeout):
                    return [await catalog.find(name, "collections")]
            except TimeoutError:
                _report_loss(report, name, DependencyError(Reason.DEADLINE, "its store did not answer in time"))
            except DependencyError as error:
                _report_loss(report, name, error)
            return []

        for found in await all_or_first_error(map(look_up, others)):
            collections += found
        return cls(catalog, collections, request, caller, report)

    @property
    def collections(self) -> list[Collection]:
        """By the numbers in keys."""
        return [part.collection for part in self._parts]

    @property
    def thesauri(self) -> list[Thesaurus]:
        """Once it has recalled."""
        return [thesaurus for part in self._parts for thesaurus in part.thesauri]

    @property
    def has_shared_scores(self) -> bool:
        """Only the embedded store can leave out of BM25 what the caller may not read."""
        return not all(self._catalog.store_of(part.collection).in_process for part in self._parts)

    async def recall(self, thesauri: Thesauri) -> list[Recalled[Key]]:
        async def recall(part: _Part, store: GuardedStore, search: Search) -> list[Recalled[Key]]:
            queries = asked = [self._request.query, *self._request.query_variants]
            part.thesauri = await thesauri.of(part.collection, search.deadline, self._report)
            if part.thesauri:
                queries = await compute(lambda: [expand(query, part.thesauri) for query in asked])
            part.recalled = [
                Recalled(ranked.channel, ranked.variant, [((part.number, id_), score) for id_, score in ranked.matches])
                for ranked in await recaller.recall(store, search, queries)
            ]
            return part.recalled

        self.is_overtaken = False
        with closing(Recaller(self._request, self._catalog.embedder_of, self._caller, self._report)) as recaller:
            return await self._each(recall, is_last_stage=False)

    async def fuse(self) -> FusedRecall[Key]:
        def fusion_of(collection: Collection) -> Fusion:
            return self._request.fusion.over(self._catalog.default_fusion(collection))

        with signals.span("fuse", {signals.FUSION_METHOD: str(fusion_of(self.first).method)}) as span:
            recalled = [part.recalled for part in self._parts]
            fused = await compute(fuse_collections, recalled, self.collections, fusion_of, self.limit)
            span.set_attribute(signals.CANDIDATES, len(fused.scores))
            return fused

    async def read(self, keys: Sequence[Key], *, vectors: bool) -> list[Candidate]:
        """Those in scope, in the order of `keys`."""

        async def read(part: _Part, store: GuardedStore, search: Search) -> list[Candidate]:
            ids = [id_ for number, id_ in keys if number == part.number]
            documents, name = await store.documents(search, ids, vectors=vectors), part.collection.name
            return [Candidate((part.number, id_), name, document) for id_, document in documents.items()]

        found = {candidate.key: candidate for candidate in await self._each(read, is_last_stage=False)}
        return [found[key] for key in keys if key in found]

    async def surroundings(self, hits: Sequence[Candidate]) -> Mapping[str, Mapping[Place, Document]]:
        """By collection."""

        async def read(part: _Part, store: GuardedStore, search: Search) -> list[tuple[str, dict[Place, Document]]]:
            own = [hit.document for hit in hits if hit.key[0] == part.number]
            return [
                (part.collection.name, await read_surroundings(store, search, own, self._request.reach, self._report))
            ]

        return dict(await self._each(read, is_last_stage=True))

    async def explain_absent(self, read: Sequence[Candidate]) -> list[Explanation]:
        """Those of the request's `explain_ids` that were not `read`."""
        keys, scope = {candidate.key for candidate in read}, self._request.scope

        async def explain(part: _Part, store: GuardedStore, search: Search) -> list[Explanation]:
            absent = [id_ for id_ in dict.fromkeys(self._request.explain_ids) if (part.number, id_) not in keys]
            search.scope = Scope(scope.tenant, scope.principals)
            readable, name = await store.documents(search, absent), part.collection.name
            return await compute(
                lambda: [Explanation(name, id_, why_not_recalled(readable.get(id_), scope)) for id_ in absent]
            )

        return await self._each(explain, is_last_stage=True)

    async def _each[T](
        self, work: Callable[[_Part, GuardedStore, Search], Awaitable[list[T]]], *, is_last_stage: bool
    ) -> list[T]:
        """A slow collection must leave the others time for the stages that follow. One that fails is asked no more."""
        has_all_the_time = is_last_stage or len(self._answering) == 1
        deadline = self._caller.deadline if has_all_the_time else _stage_deadline(self._caller)
        failures: dict[int, Exception] = {}

        async def attempt(part: _Part) -> list[T]:
            async def read(collection: Collection) -> list[T]:
                part.collection = collection
                search = Search(collection, self._request.scope, self.limit, deadline, 1, self._report, part.found)
                found = await work(part, self._catalog.store_of(collection), search)
                self.is_overtaken |= search.is_overtaken
                return found

            try:
                return await self._catalog.following(part.collection, read, deadline)
            except _FAILURES as error:
                if len(failures) == len(self._answering) - 1:
                    raise
                failures[part.number] = error.with_traceback(None)
                return []

        results = await all_or_first_error(map(attempt, self._answering))
        for number, error in failures.items():
            _report_loss(self._report, self._parts[number].collection.name, error)
        self._answering = [part for part in self._answering if part.number not in failures]
        return [item for result in results for item in result]


def _stage_deadline(caller: Caller) -> Deadline:
    return caller.deadline.within(budgets.stage_budget(caller.deadline.remaining))


def _report_loss(report: Report, name: str, error: Exception) -> None:
    reason = error.reason if isinstance(error, DependencyError) else _REASONS[type(error)]
    report_degradation(report, Degradation("collection", name, reason, str(error)))
