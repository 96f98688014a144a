"""Several collections as one corpus. A document's id, origin and source there start with its collection's number."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.corpus import OneCollection
from shortlist.pipeline.ranking import FusedRecall, Interleaved
from shortlist.pipeline.reindex.reads import successor_after
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import report_degradation
from shortlist.resilience.racing import all_or_first_error
from shortlist.stores.protocol import Matches
from shortlist.values.boosts import Boosts
from shortlist.values.collections import KEYWORD, Collection, primary_language
from shortlist.values.documents import Document
from shortlist.values.errors import (
    DeadlineExceededError,
    DependencyError,
    EmbedderMismatchError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    RejectedError,
    UnavailableError,
)
from shortlist.values.locations import Place
from shortlist.values.requests import MIN_RECALLED, RetrieveRequest
from shortlist.values.results import Degradation, Explanation, Recalled, Report, Retrieved

S = TypeVar("S")
T = TypeVar("T")

_PREFIX = len("00:")
_REASONS: dict[type[Exception], Reason] = {
    UnavailableError: Reason.UNAVAILABLE,
    DeadlineExceededError: Reason.DEADLINE,
    RejectedError: Reason.REJECTED,
    EmbedderMismatchError: Reason.REJECTED,
}
_FAILURES: tuple[type[Exception], ...] = (DependencyError, *_REASONS)


async def find_several(catalog: Catalog, names: Sequence[str], caller: Caller, report: Report) -> list[Collection]:
    """Those whose stores answer, in the order of `names`."""

    async def find(name: str) -> Collection:
        try:
            async with asyncio.timeout(caller.deadline.within(budgets.stage_budget(caller.deadline.remaining)).timeout):
                return await catalog.find(name, "collections")
        except TimeoutError:
            raise DependencyError(Reason.DEADLINE, "its store did not answer in time") from None

    return list((await _each({name: name for name in names}, lambda name: name, find, report)).values())


class SeveralCollections:
    """The lists of collections with one store and embedder are merged. Others take turns in the fused order."""

    def __init__(
        self,
        catalog: Catalog,
        collections: Sequence[Collection],
        request: RetrieveRequest,
        depth: int,
        caller: Caller,
        report: Report,
    ) -> None:
        if request.query_vector is not None and len({collection.vector_space for collection in collections}) > 1:
            raise InvalidArgumentError("cannot suit collections that have different embedders", field="query_vector")
        self._parts = {
            f"{number:02}:": OneCollection(catalog, collection, request, depth, caller, report)
            for number, collection in enumerate(collections)
        }
        self._catalog, self._caller, self._report = catalog, caller, report
        self._limit = max(depth, MIN_RECALLED)
        self.collection = _joined(collections)
        self.fusion = next(iter(self._parts.values())).fusion
        self.has_boosts = any(part.has_boosts for part in self._parts.values())
        self.has_one_scale = len(set(map(_scale, collections))) == 1

    async def recall(self) -> list[Recalled]:
        return [
            replace(ranked, matches=[(prefix + id_, score) for id_, score in ranked.matches])
            for prefix, recalled in (await self._in_time(OneCollection.recall)).items()
            for ranked in recalled
        ]

    def fuse(self, recalled: Sequence[Recalled]) -> FusedRecall:
        merged: defaultdict[object, defaultdict[tuple[str, int], Matches]] = defaultdict(lambda: defaultdict(list))
        for ranked in (ranked for ranked in recalled if ranked.matches):
            first, best = ranked.matches[0]
            # Cosines compare, but BM25 does not: a word is common in the very collection that is all about it.
            unit = best if ranked.channel == KEYWORD and best > 0 else 1
            lists = merged[_scale(self._part_of(first).collection)]
            lists[ranked.channel, ranked.variant] += [(id_, score / unit) for id_, score in ranked.matches]
        firsts = {_scale(part.collection): part for part in reversed(self._parts.values())}
        fused = [
            firsts[scale].fuse([Recalled(*key, _best(matches, self._limit)) for key, matches in lists.items()])
            for scale, lists in merged.items()
        ]
        return fused[0] if len(fused) == 1 else Interleaved(fused)

    async def documents(self, ids: Sequence[str], *, vectors: bool) -> list[Document]:
        wanted = {part: _own_ids(prefix, ids) for prefix, part in self._parts.items()}
        read = await self._in_time(lambda part: part.documents(wanted[part], vectors=vectors))
        found = {prefix + document.id: _numbered(prefix, document) for prefix in read for document in read[prefix]}
        return [found[id_] for id_ in ids if id_ in found]

    def boosts_for(self, id_: str) -> Boosts:
        return self._part_of(id_).boosts_for(id_)

    async def surroundings(self, hits: Sequence[Document]) -> Mapping[Place, Document]:
        own = {part: [_plain(hit) for hit in hits if hit.id.startswith(prefix)] for prefix, part in self._parts.items()}
        read = await self._without_hurry(lambda part: part.surroundings(own[part]))
        documents = (_numbered(prefix, document) for prefix in read for document in read[prefix].values())
        return {place: document for document in documents if (place := document.place)}

    async def explain_absent(self, explained: Mapping[str, object]) -> list[Explanation]:
        own = {part: dict.fromkeys(_own_ids(prefix, list(explained))) for prefix, part in self._parts.items()}
        read = await self._without_hurry(lambda part: part.explain_absent(own[part]))
        return [replace(absent, id=prefix + absent.id) for prefix in read for absent in read[prefix]]

    def attribute(self, retrieved: Retrieved) -> Retrieved:
        def name_of(id_: str) -> str:
            return self._part_of(id_).collection.name

        hits = [
            replace(
                hit,
                document=_plain(hit.document),
                neighbors=list(map(_plain, hit.neighbors)),
                collection=name_of(hit.document.id),
            )
            for hit in retrieved.hits
        ]
        explanations = [replace(it, id=_own(it.id), collection=name_of(it.id)) for it in retrieved.explanations]
        if context := retrieved.context:
            citations = [
                replace(
                    it,
                    document=_plain(it.document),
                    passage_ids=list(map(_own, it.passage_ids)),
                    collection=name_of(it.document.id),
                )
                for it in context.citations
            ]
            context = replace(context, citations=citations)
        report = replace(retrieved.report, clipped_ids=list(map(_own, retrieved.report.clipped_ids)))
        return replace(retrieved, hits=hits, report=report, context=context, explanations=explanations)

    def _part_of(self, id_: str) -> OneCollection:
        return self._parts[id_[:_PREFIX]]

    async def _in_time(self, work: Callable[[OneCollection], Awaitable[T]]) -> dict[str, T]:
        """A slow collection must leave the others time for the stages that follow. One that fails is asked no more."""
        seconds = budgets.stage_budget(self._caller.deadline.remaining)
        for part in self._parts.values():
            part.hurry(seconds)
        done = await self._each(work)
        self._parts = {prefix: self._parts[prefix] for prefix in done}
        return done

    async def _without_hurry(self, work: Callable[[OneCollection], Awaitable[T]]) -> dict[str, T]:
        for part in self._parts.values():
            part.hurry(math.inf)
        return await self._each(work)

    async def _each(self, work: Callable[[OneCollection], Awaitable[T]]) -> dict[str, T]:
        async def unless_replaced(part: OneCollection) -> T:
            try:
                return await work(part)
            except _FAILURES as error:
                if await successor_after(error, self._catalog, part.collection, part.deadline):
                    # No degradation: the whole request is made again.
                    raise NotFoundError("it has been reindexed", field="collections") from None
                raise

        return await _each(self._parts, lambda part: part.collection.name, unless_replaced, self._report)


async def _each(
    subjects: Mapping[str, S], name_of: Callable[[S], str], work: Callable[[S], Awaitable[T]], report: Report
) -> dict[str, T]:
    """Side by side. One that fails is left out, with a degradation, unless all do."""
    failures: list[Exception] = []

    async def attempt(key: str) -> dict[str, T]:
        try:
            return {key: await work(subjects[key])}
        except _FAILURES as error:
            failures.append(error)
            reason = error.reason if isinstance(error, DependencyError) else _REASONS[type(error)]
            report_degradation(report, Degradation("collection", name_of(subjects[key]), reason, str(error)))
            return {}

    done = {key: result for each in await all_or_first_error(map(attempt, subjects)) for key, result in each.items()}
    if not done:
        raise failures[0]
    return done


def _best(matches: Matches, limit: int) -> Matches:
    """Among equal scores, the collections take turns."""
    turns: Counter[str] = Counter()
    keyed = []
    for id_, score in matches:
        turns[id_[:_PREFIX]] += 1
        keyed.append((-score, turns[id_[:_PREFIX]], id_))
    return [(id_, -score) for score, _, id_ in sorted(keyed)[:limit]]


def _scale(collection: Collection) -> object:
    """Equal for collections whose cosines can be compared."""
    return collection.store, collection.vector_space


def _joined(collections: Sequence[Collection]) -> Collection:
    """The first, but with everyone's synonyms, and in no one language if they differ."""
    first = collections[0]
    ranking = replace(first.ranking, synonyms=tuple(group for each in collections for group in each.ranking.synonyms))
    language = first.language if len({primary_language(each.language) for each in collections}) == 1 else ""
    return replace(first, language=language, ranking=ranking)


def _numbered(prefix: str, document: Document) -> Document:
    return replace(
        document,
        id=prefix + document.id,
        origin=prefix + document.origin,
        source=document.source and prefix + document.source,
    )


def _plain(document: Document) -> Document:
    return replace(document, id=_own(document.id), origin=_own(document.origin), source=_own(document.source))


def _own(numbered: str) -> str:
    return numbered[_PREFIX:]


def _own_ids(prefix: str, ids: Sequence[str]) -> list[str]:
    return [_own(id_) for id_ in ids if id_.startswith(prefix)]
