"""Each collection's synonyms, made ready once and kept until they change."""

import asyncio
from contextvars import Context
from dataclasses import dataclass

from cachetools import LRUCache

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.guard import report_degradation
from shortlist.resilience.work import in_thread
from shortlist.text.synonyms import Thesaurus
from shortlist.values.collections import Collection, SynonymGroups
from shortlist.values.errors import Reason
from shortlist.values.results import Degradation, Report

# About 150 MB.
_TERMS_KEPT = 320_000


@dataclass(slots=True)
class _Entry:
    groups: SynonymGroups
    making: asyncio.Task[Thesaurus]


class Thesauri:
    def __init__(self) -> None:
        self._entries: LRUCache[str, _Entry] = LRUCache(_TERMS_KEPT, lambda entry: sum(map(len, entry.groups)))
        self._making = asyncio.Lock()

    async def prepare(self, collection: Collection) -> None:
        if making := self._start(collection):
            await asyncio.shield(making)

    def _start(self, collection: Collection) -> asyncio.Task[Thesaurus] | None:
        """None when it has no synonyms."""
        if not (groups := collection.ranking.synonyms):
            return None
        entry = self._entries.get(collection.uid)
        if entry is None or (entry.groups is not groups and entry.groups != groups):
            # It is nobody's call, so it goes on when the first to need it has gone.
            making = asyncio.create_task(self._make(groups, collection.language), context=Context())
            entry = self._entries[collection.uid] = _Entry(groups, making)
        entry.groups = groups
        return entry.making

    async def of(self, collection: Collection, deadline: Deadline, report: Report) -> list[Thesaurus]:
        """Its own, if it has synonyms and they are ready in time."""
        if not (making := self._start(collection)):
            return []
        if not making.done():
            await asyncio.wait([making], timeout=deadline.within(budgets.unhurried_budget(deadline.remaining)).timeout)
        if not making.done():
            detail = f"those of {collection.name} are still being prepared"
            report_degradation(report, Degradation("recall", "synonyms", Reason.LOADING, detail))
            return []
        return [making.result()]

    async def _make(self, groups: SynonymGroups, language: str) -> Thesaurus:
        async with self._making:
            return await in_thread(Thesaurus, groups, language)
