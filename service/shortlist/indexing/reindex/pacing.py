"""Keeps a reindex out of the way of queries."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from shortlist.resilience.admission import Admission

# How long a step should take, and how long the rest after it is as a multiple of that, while queries are coming.
_BUSY_STEP_S = 0.25
_REST_MULTIPLE = 3
_LONGEST_REST_S = 5.0
_IDLE_STEP_S = 2.0
_FIRST_LOT = 16


class Pacer:
    """`lot` is how many documents the next step should take."""

    def __init__(self, queries: Admission) -> None:
        self._queries = queries
        self.lot = _FIRST_LOT

    @asynccontextmanager
    async def turn(self, documents: int, *, is_urgent: bool) -> AsyncIterator[None]:
        started, admitted = monotonic(), self._queries.admitted
        yield
        seconds = monotonic() - started
        is_busy = self._queries.admitted > admitted or not self._queries.is_idle
        fitting = documents * (_BUSY_STEP_S if is_busy else _IDLE_STEP_S) / seconds
        self.lot = max(round(min(fitting, 2 * self.lot)), 1)
        if is_busy and not is_urgent:
            await asyncio.sleep(min(seconds * _REST_MULTIPLE, _LONGEST_REST_S))
