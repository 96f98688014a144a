"""Runs the recall channels side by side, and carries on with those that answer."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from shortlist.models.guarded_embedder import GuardedEmbedder
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Guard, timed
from shortlist.resilience.racing import abandon
from shortlist.stores.guarded import GuardedStore
from shortlist.stores.protocol import Matches, Search
from shortlist.values.collections import DENSE, KEYWORD, NO_EMBEDDER, Collection
from shortlist.values.errors import (
    DeadlineExceededError,
    DependencyError,
    InvalidArgumentError,
    OverloadedError,
    Reason,
    RejectedError,
    UnavailableError,
    unknown_name,
)
from shortlist.values.requests import RetrieveRequest
from shortlist.values.results import Recalled, Report
from shortlist.values.vectors import Vector

# When every channel failed for this one reason, the caller is told that, and not merely that recall is down.
_ERRORS: dict[Reason, type[Exception]] = {
    Reason.DEADLINE: DeadlineExceededError,
    Reason.REJECTED: RejectedError,
    Reason.OVERLOADED: OverloadedError,
}


class Recaller:
    """Recall for one request. Collections that share an embedder share each query's vector."""

    def __init__(
        self,
        request: RetrieveRequest,
        embedder_of: Callable[[Collection], GuardedEmbedder],
        caller: Caller,
        report: Report,
    ) -> None:
        self._request, self._embedder_of, self._caller, self._report = request, embedder_of, caller, report
        self._embeddings: dict[tuple[str, int, str], asyncio.Task[Vector]] = {}

    async def recall(self, store: GuardedStore, search: Search, queries: Sequence[str]) -> list[Recalled[str]]:
        """`queries` is the query and its variants."""
        channels, deadline = _channels(self._request, search.collection), search.deadline
        budget = budgets.recall_budget(deadline.remaining, len(channels))
        search.deadline, search.searches = deadline.within(budget), len(channels) * len(queries)
        # Dense first, so that the query is being embedded while the keywords are searched.
        dense = self._dense_searches(store, search, queries) if DENSE in channels else []
        keyword = [
            _ChannelSearch(store, search, variant, query, self._report)
            for variant, query in enumerate(queries if KEYWORD in channels else ())
        ]
        searches = keyword + dense
        tasks = [each.task for each in searches]
        try:
            # Most searches of the embedded store are over by then.
            await asyncio.sleep(0)
            if all(task.done() for task in tasks):
                return self._collect(searches)
            timeout = search.deadline.timeout
            _, waiting = await asyncio.wait(
                tasks, timeout=None if timeout is None else timeout + budgets.RECALL_GRACE_S
            )
            while waiting and deadline.remaining and not any(each.has_answered for each in searches):
                _, waiting = await asyncio.wait(waiting, timeout=deadline.timeout, return_when=asyncio.FIRST_COMPLETED)
            return self._collect(searches)
        finally:
            abandon(tasks)

    def close(self) -> None:
        abandon(self._embeddings.values())

    def _dense_searches(self, store: GuardedStore, search: Search, queries: Sequence[str]) -> list[_ChannelSearch]:
        own, has_embedder = self._request.query_vector, search.collection.embedder != NO_EMBEDDER
        to_embed = list(enumerate(queries))[own is not None :] if has_embedder else []
        embedder = self._embedder_of(search.collection) if to_embed else None
        searches = [] if own is None else [_ChannelSearch(store, search, 0, own, self._report)]
        for variant, query in to_embed:
            assert embedder is not None
            embedding = self._embed(embedder, search, query)
            searches.append(_ChannelSearch(store, search, variant, embedding, self._report, embedder.guard))
        return searches

    def _embed(self, embedder: GuardedEmbedder, search: Search, query: str) -> asyncio.Task[Vector]:
        collection = search.collection
        if (key := (embedder.name, collection.dimensions, query)) not in self._embeddings:
            has_keywords = KEYWORD in (self._request.channels or collection.channels)
            caller = replace(
                self._caller, deadline=search.deadline, is_hurried=self._caller.is_hurried and has_keywords
            )
            self._embeddings[key] = asyncio.create_task(embedder.embed_query(collection, query, caller, self._report))
        return self._embeddings[key]

    def _collect(self, searches: Sequence[_ChannelSearch]) -> list[Recalled[str]]:
        failures = [(each.waiting_on, each.failure()) for each in searches if not each.has_answered]
        if len(failures) == len(searches):
            causes = dict.fromkeys(f"{guard.stage} {guard.dependency}: {error}" for guard, error in failures)
            message = f"no recall channel answered ({'; '.join(causes)})"
            raise error_for(error.reason for _, error in failures)(message)
        for guard, error in failures:
            guard.degrade(self._report, error)
        return [Recalled(each.channel, each.variant, each.task.result()) for each in searches if each.has_answered]


def error_for(reasons: Iterable[Reason]) -> type[Exception]:
    """When every channel has failed. Clients retry UNAVAILABLE at once, which an overloaded server cannot afford."""
    errors = {_ERRORS.get(reason, UnavailableError) for reason in reasons}
    if errors == {OverloadedError, DeadlineExceededError}:
        return OverloadedError
    return errors.pop() if len(errors) == 1 else UnavailableError


class _ChannelSearch:
    """One channel's search for one query, which may first have to be embedded."""

    def __init__(
        self,
        store: GuardedStore,
        search: Search,
        variant: int,
        wanted: str | Vector | asyncio.Task[Vector],
        report: Report,
        embedding: Guard | None = None,
    ) -> None:
        self.channel = KEYWORD if isinstance(wanted, str) else DENSE
        self.variant = variant
        self.waiting_on = embedding or store.channel_guards[self.channel]
        self.task = asyncio.create_task(self._run(store, search, wanted, report))

    @property
    def has_answered(self) -> bool:
        return self.task.done() and not self.task.exception()

    def failure(self) -> DependencyError:
        """Any other kind of error is raised."""
        if not (error := self.task.done() and self.task.exception()):
            return DependencyError(Reason.DEADLINE, "it did not answer in time")
        if not isinstance(error, DependencyError):
            raise error
        return error

    async def _run(
        self, store: GuardedStore, search: Search, wanted: str | Vector | asyncio.Task[Vector], report: Report
    ) -> Matches:
        if isinstance(wanted, asyncio.Task):
            wanted = await asyncio.shield(wanted)
            self.waiting_on = store.channel_guards[DENSE]
        with timed(report, self.channel):
            return await store.search(search, wanted)


def _channels(request: RetrieveRequest, collection: Collection) -> Sequence[str]:
    if (vector := request.query_vector) is not None:
        collection.check_vector_space(request.vector_space)
        if collection.dimensions not in (0, len(vector)):
            raise InvalidArgumentError(
                f"has {len(vector)} dimensions, but the collection has {collection.dimensions}", field="query_vector"
            )
    for channel in request.channels:
        if channel not in collection.channels:
            raise unknown_name("channels", channel, collection.channels)
    channels = request.channels or collection.channels
    if collection.embedder != NO_EMBEDDER or vector is not None or DENSE not in channels:
        return channels
    if request.channels or KEYWORD not in channels:
        raise InvalidArgumentError(
            "is needed for dense recall, as the collection has no embedder", field="query_vector"
        )
    return [KEYWORD]
