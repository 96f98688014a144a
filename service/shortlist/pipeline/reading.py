"""The texts that a reranker is given: each passage whole, or its excerpt."""

from collections.abc import Sequence

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.turns import in_turns
from shortlist.text.excerpts import Excerpter
from shortlist.values.collections import Reading
from shortlist.values.documents import Passage, Span
from shortlist.values.steps import SLOW, Steps, map_steps

_QUICK_CHARACTERS = 4_000


class Texts:
    """One request's passages in each reading, made when first wanted and shared by the rerankers of its chain."""

    def __init__(self, query: str, passages: Sequence[Passage], caller: Caller) -> None:
        self._query = query
        self._passages = passages
        self._caller = caller
        self._made: dict[Reading, list[str]] = {}

    async def read(self, reading: Reading) -> list[str]:
        if reading not in self._made:
            if reading == "whole":
                steps = map_steps(lambda passage: passage.whole, self._passages)
            else:
                deadline = self._caller.deadline
                steps = self._excerpts(
                    await self.read("whole"), deadline.within(budgets.excerpting_budget(deadline.remaining))
                )
            self._made[reading] = await in_turns(steps, self._caller.tenant)
        return self._made[reading]

    def is_shortened(self, reading: Reading, index: int) -> bool:
        return len(self._made[reading][index]) < len(self._made["whole"][index])

    def _excerpts(self, whole: Sequence[str], deadline: Deadline) -> Steps[list[str]]:
        """Those that there is no time for stay whole."""
        yield _is_slow(self._query)
        excerpter, texts = Excerpter(self._query), list(whole)
        for index, passage in enumerate(self._passages):
            yield _is_slow(passage.text)
            if not deadline.remaining:
                break
            texts[index] = excerpter.excerpt(passage)
        return texts


def excerpt_spans(query: str, passages: Sequence[Passage], deadline: Deadline) -> Steps[list[list[Span]]]:
    """For as many of the passages as there is time for."""
    yield _is_slow(query)
    excerpter, spans = Excerpter(query), []
    for passage in passages:
        yield _is_slow(passage.text)
        if not deadline.remaining:
            break
        spans.append(excerpter.spans(passage))
    return spans


def _is_slow(text: str) -> bool | None:
    return SLOW if len(text) > _QUICK_CHARACTERS else None
