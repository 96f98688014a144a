"""The texts that a reranker is given: each passage whole, or its excerpt."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.turns import in_turns
from shortlist.text.excerpts import Excerpter
from shortlist.text.synonyms import Glosser
from shortlist.values.collections import Collection, Reading
from shortlist.values.documents import Passage, Span
from shortlist.values.steps import SLOW, Steps, map_steps

T = TypeVar("T")


class Texts:
    """One request's passages in each reading, made when first wanted and shared by the rerankers of its chain."""

    def __init__(self, query: str, language: str, passages: Sequence[Passage], caller: Caller) -> None:
        self._query = query
        self._language = language
        self._passages = passages
        self._caller = caller
        self._made: dict[Reading, list[str]] = {}

    async def read(self, reading: Reading) -> list[str]:
        """A passage stays whole if there is no time to make its excerpt."""
        if reading == "whole" and reading not in self._made:
            steps = map_steps(lambda passage: passage.whole, self._passages)
            self._made[reading] = await in_turns(steps, self._caller.tenant)
        elif reading not in self._made:
            caller = self._caller.within(budgets.excerpting_budget(self._caller.deadline.remaining))
            excerpts = await _in_time(lambda: Excerpter(self._query, self._language).excerpt, self._passages, caller)
            self._made[reading] = excerpts + (await self.read("whole"))[len(excerpts) :]
        return self._made[reading]


async def excerpt_spans(query: str, language: str, passages: Sequence[Passage], caller: Caller) -> list[list[Span]]:
    """For as many of the passages as there is time for."""
    return await _in_time(lambda: Excerpter(query, language).spans, passages, caller)


async def glossed(query: str, collection: Collection, passages: Sequence[Passage], caller: Caller) -> list[Passage]:
    """As many of the passages as there is time for, with the query's words beside their synonyms."""
    groups, caller = collection.ranking.synonyms, caller.within(budgets.excerpting_budget(caller.deadline.remaining))
    return await _in_time(lambda: Glosser(query, groups, collection.language).gloss, passages, caller)


async def _in_time(
    prepare: Callable[[], Callable[[Passage], T]], passages: Sequence[Passage], caller: Caller
) -> list[T]:
    made: list[T] = []

    def steps() -> Steps[None]:
        yield SLOW
        make = prepare()
        for passage in passages:
            made.append(make(passage))
            yield SLOW

    with suppress(TimeoutError):
        async with asyncio.timeout(caller.deadline.timeout):
            await in_turns(steps(), caller.tenant)
    return made.copy()
