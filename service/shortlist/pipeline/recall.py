"""Runs the recall channels side by side, and carries on with those that answer."""

import asyncio
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shortlist.pipeline.embedding import GuardedEmbedder
from shortlist.pipeline.storage import GuardedStore
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Guard, timed
from shortlist.resilience.racing import abandon
from shortlist.stores.protocol import Matches, Search
from shortlist.values.collections import DENSE, KEYWORD
from shortlist.values.errors import DeadlineExceededError, DependencyError, Reason, RejectedError, UnavailableError
from shortlist.values.results import Recalled, Report
from shortlist.values.vectors import Vector

# When every channel failed for this one reason, asking again as it is would not help.
_ERRORS: dict[Reason, type[Exception]] = {Reason.DEADLINE: DeadlineExceededError, Reason.REJECTED: RejectedError}


@dataclass(slots=True)
class Recaller:
    """Recall for one request. `embedder` is None when nothing needs embedding."""

    store: GuardedStore
    embedder: GuardedEmbedder | None
    search: Search
    caller: Caller
    report: Report

    async def recall(self, channels: Sequence[str], queries: Sequence[str], vector: Vector | None) -> list[Recalled]:
        """`queries` is the query and its variants, and `vector` the first one's if the caller brought it."""
        deadline = self.search.deadline
        budget = budgets.recall_budget(deadline.remaining, len(channels))
        self.search = replace(self.search, deadline=deadline.within(budget), searches=len(channels) * len(queries))
        searches: list[_ChannelSearch] = []
        # Dense first, so that the query is being embedded while the keywords are searched.
        for channel in reversed(channels):
            for variant, query in enumerate(queries):
                given = vector if variant == 0 else None
                if channel == KEYWORD or given is not None or self.embedder:
                    searches.append(_ChannelSearch(channel, variant, self.store.channel_guards[channel]))
                    searches[-1].start(
                        self._search(KEYWORD, query) if channel == KEYWORD else self._dense(searches[-1], query, given)
                    )
        tasks = [search.task for search in searches]
        try:
            timeout = self.search.deadline.timeout
            _, waiting = await asyncio.wait(
                tasks, timeout=None if timeout is None else timeout + budgets.RECALL_GRACE_S
            )
            while waiting and deadline.remaining and not any(search.has_answered for search in searches):
                _, waiting = await asyncio.wait(waiting, timeout=deadline.timeout, return_when=asyncio.FIRST_COMPLETED)
            return self._collect(sorted(searches, key=lambda search: channels.index(search.channel)))
        finally:
            abandon(tasks)

    async def _dense(self, search: "_ChannelSearch", query: str, vector: Vector | None) -> Matches:
        if vector is None and self.embedder:
            search.waiting_on = self.embedder.guard
            caller = replace(self.caller, deadline=self.search.deadline)
            vector = await self.embedder.embed_query(self.search.collection, query, caller, self.report)
            search.waiting_on = self.store.channel_guards[DENSE]
        assert vector is not None
        return await self._search(DENSE, vector)

    async def _search(self, channel: str, wanted: str | Vector) -> Matches:
        with timed(self.report, channel):
            return await self.store.search(self.search, wanted, self.report)

    def _collect(self, searches: Sequence["_ChannelSearch"]) -> list[Recalled]:
        for search in searches:
            if not search.task.done():
                search.waiting_on.degrade(self.report, DependencyError(Reason.DEADLINE, "it did not answer in time"))
            elif (error := search.task.exception()) and not isinstance(error, DependencyError):
                raise error
        if recalled := [
            Recalled(search.channel, search.variant, search.task.result()) for search in searches if search.has_answered
        ]:
            return recalled
        failures = self.report.degradations
        causes = "; ".join(f"{failure.stage} {failure.dependency}: {failure.detail}" for failure in failures)
        errors = {_ERRORS.get(failure.reason, UnavailableError) for failure in failures}
        raise (errors.pop() if len(errors) == 1 else UnavailableError)(f"no recall channel answered ({causes})")


class _ChannelSearch:
    """One channel's search for one query."""

    task: asyncio.Task[Matches]

    def __init__(self, channel: str, variant: int, waiting_on: Guard) -> None:
        self.channel = channel
        self.variant = variant
        self.waiting_on = waiting_on

    def start(self, search: Coroutine[Any, Any, Matches]) -> None:
        self.task = asyncio.create_task(search)

    @property
    def has_answered(self) -> bool:
        return self.task.done() and not self.task.exception()
