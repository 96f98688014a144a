"""Runs the recall channels side by side, and carries on with those that answer."""

import asyncio
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shortlist.pipeline.embedding import GuardedEmbedder
from shortlist.pipeline.storage import GuardedStore
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Guard, timed
from shortlist.resilience.patience import share_of
from shortlist.resilience.racing import abandon
from shortlist.stores.protocol import Matches, Search
from shortlist.values.collections import DENSE, KEYWORD
from shortlist.values.errors import DeadlineExceededError, DependencyError, Reason, RejectedError, UnavailableError
from shortlist.values.results import Recalled, Report
from shortlist.values.vectors import Vector

# A remote dependency is given until just before the cut-off, so that it can say why it failed.
_GRACE_S = 0.005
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
        # With another channel to fall back on, a slow one must leave time for the stages that follow.
        patience = share_of(deadline) if len(channels) > 1 else deadline.remaining
        self.search = replace(self.search, deadline=deadline.within(patience), searches=len(channels) * len(queries))
        legs: list[_Leg] = []
        # Dense first, so that the query is being embedded while the keywords are searched.
        for channel in reversed(channels):
            for variant, query in enumerate(queries):
                given = vector if variant == 0 else None
                if channel == KEYWORD or given is not None or self.embedder:
                    legs.append(_Leg(channel, variant, self.store.channel_guards[channel]))
                    legs[-1].start(
                        self._search(KEYWORD, query) if channel == KEYWORD else self._dense(legs[-1], query, given)
                    )
        tasks = [leg.task for leg in legs]
        try:
            timeout = self.search.deadline.timeout
            _, waiting = await asyncio.wait(tasks, timeout=None if timeout is None else timeout + _GRACE_S)
            while waiting and deadline.remaining and not any(leg.has_answered for leg in legs):
                _, waiting = await asyncio.wait(waiting, timeout=deadline.timeout, return_when=asyncio.FIRST_COMPLETED)
            return self._collect(sorted(legs, key=lambda leg: channels.index(leg.channel)))
        finally:
            abandon(tasks)

    async def _dense(self, leg: "_Leg", query: str, vector: Vector | None) -> Matches:
        if vector is None and self.embedder:
            leg.waiting_on = self.embedder.guard
            caller = replace(self.caller, deadline=self.search.deadline)
            vector = await self.embedder.embed_query(self.search.collection, query, caller, self.report)
            leg.waiting_on = self.store.channel_guards[DENSE]
        assert vector is not None
        return await self._search(DENSE, vector)

    async def _search(self, channel: str, wanted: str | Vector) -> Matches:
        with timed(self.report, channel):
            return await self.store.search(self.search, wanted, self.report)

    def _collect(self, legs: Sequence["_Leg"]) -> list[Recalled]:
        for leg in legs:
            if not leg.task.done():
                leg.waiting_on.degrade(self.report, DependencyError(Reason.DEADLINE, "it did not answer in time"))
            elif (error := leg.task.exception()) and not isinstance(error, DependencyError):
                raise error
        if recalled := [Recalled(leg.channel, leg.variant, leg.task.result()) for leg in legs if leg.has_answered]:
            return recalled
        failures = self.report.degradations
        causes = "; ".join(f"{each.stage} {each.dependency}: {each.detail}" for each in failures)
        errors = {_ERRORS.get(failure.reason, UnavailableError) for failure in failures}
        raise (errors.pop() if len(errors) == 1 else UnavailableError)(f"no recall channel answered ({causes})")


class _Leg:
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
