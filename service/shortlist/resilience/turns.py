"""Runs the processor's work for requests, other than models, a few milliseconds at a time with tenants in turn.

Work is a generator of steps. Nothing more of it runs once its task is cancelled, which gRPC does when the caller hangs
up or its deadline passes.
"""

import asyncio
import contextvars
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.values.steps import Steps

T = TypeVar("T")

# Work begins on the event loop, since most is done in less time than a change of threads takes.
_LOOP_TURN_S = 0.001
_THREAD_TURN_S = 0.005
# A tenant whose work held the loop for this long, as a wait for the disk may, begins in a thread for the next second.
_OVERRUN_S = 0.01
# More threads would only compete for the interpreter lock.
_SHARED_THREADS = min(max(os.cpu_count() or 1, 2), 4)
_RESERVED_THREADS = 2


@dataclass(frozen=True, slots=True)
class _Finished(Generic[T]):
    result: T


class _Scheduler:
    def __init__(self) -> None:
        count = _SHARED_THREADS + _RESERVED_THREADS
        self.threads = ThreadPoolExecutor(count, "turns")
        self.slots = FairSlots("turns", count, math.inf, _RESERVED_THREADS)
        self.overran: TTLCache[str, bool] = TTLCache(maxsize=1_024, ttl=1)

    async def run(self, steps: Steps[T], tenant: str) -> T:
        finished = None
        if tenant not in self.overran:
            started = perf_counter()
            finished = _advance(steps, _LOOP_TURN_S, on_loop=True)
            if perf_counter() - started > _OVERRUN_S:
                self.overran[tenant] = True
        while finished is None:
            finished = await self._turn_in_thread(steps, tenant)
        return finished.result

    async def _turn_in_thread(self, steps: Steps[T], tenant: str) -> _Finished[T] | None:
        def end_turn(turn: asyncio.Future[_Finished[T] | None]) -> None:
            self.slots.give_back(tenant)
            # Marks it as seen: the caller may have gone.
            turn.exception()

        await self.slots.take(Caller(tenant, NO_DEADLINE))
        in_context = contextvars.copy_context().run
        turn = asyncio.get_running_loop().run_in_executor(self.threads, in_context, _advance, steps, _THREAD_TURN_S)
        turn.add_done_callback(end_turn)
        try:
            return await asyncio.shield(turn)
        finally:
            # Its error's traceback holds this frame, and the cycle would keep the whole request in memory.
            del turn


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler] = WeakKeyDictionary()


async def in_turns(steps: Steps[T], tenant: str) -> T:
    loop = asyncio.get_running_loop()
    if loop not in _schedulers:
        _schedulers[loop] = _Scheduler()
    return await _schedulers[loop].run(steps, tenant)


async def finish_turns() -> None:
    """Waits for the steps that are under way, so that what they use can be closed."""
    if scheduler := _schedulers.pop(asyncio.get_running_loop(), None):
        await asyncio.to_thread(scheduler.threads.shutdown)


def _advance(steps: Steps[T], seconds: float, on_loop: bool = False) -> _Finished[T] | None:
    ends_at = perf_counter() + seconds
    try:
        while True:
            is_next_slow = next(steps)
            if (is_next_slow and on_loop) or perf_counter() > ends_at:
                return None
    except StopIteration as end:
        return _Finished(end.value)
