"""Runs the processor's work for requests, other than models, a few milliseconds at a time with tenants in turn.

Work is a generator of steps. Nothing more of it runs once its task is cancelled, which gRPC does when the caller hangs
up or its deadline passes. All threads share one interpreter lock, so calls that have proved costly also rest between
turns while lighter ones are about.
"""

import asyncio
import contextvars
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import monotonic, thread_time
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.memory import release_free_memory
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
_COSTLY_S = 0.05
# Costly calls together get this share of the time, for so long after any other call's work.
_COSTLY_SHARE = 1 / 3
_LIGHT_WORK_LASTS_S = 0.2
# What a request's bytes cost to receive, parse and copy, outside of any turn.
_SECONDS_PER_BYTE = 1e-8
_COSTLY_CALLS_LAST_S = 2.0
_RELEASE_MEMORY_AFTER_S = 1.0


@dataclass(slots=True)
class Cost:
    """The processor time that one call has had."""

    seconds: float

    @property
    def is_high(self) -> bool:
        return self.seconds > _COSTLY_S


@dataclass(frozen=True, slots=True)
class _Turn(Generic[T]):
    """`finished` holds the result, after the last step."""

    seconds: float
    finished: tuple[T] | None


_cost = contextvars.ContextVar[Cost]("cost")


def meter_call(request_bytes: int) -> Cost:
    """Adds up the turns of this task, and of those that it starts."""
    _cost.set(cost := Cost(request_bytes * _SECONDS_PER_BYTE))
    return cost


class _Scheduler:
    """One event loop's threads, and the queue for them."""

    def __init__(self) -> None:
        count = _SHARED_THREADS + _RESERVED_THREADS
        self._threads = ThreadPoolExecutor(count, "turns")
        self._slots = FairSlots("turns", count, math.inf, _RESERVED_THREADS)
        self._overran: TTLCache[str, bool] = TTLCache(maxsize=1_024, ttl=1)
        self._light_work_at = -math.inf
        self._costly_rest_until = -math.inf
        self._memory_timer: asyncio.TimerHandle | None = None

    async def run(self, steps: Steps[T], tenant: str) -> T:
        cost, finished = _cost.get(None) or Cost(0), None
        if not cost.is_high and tenant not in self._overran:
            self._light_work_at = started = monotonic()
            finished = _advance(steps, _LOOP_TURN_S, on_loop=True)
            cost.seconds += (seconds := monotonic() - started)
            if seconds > _OVERRUN_S:
                self._overran[tenant] = True
        while finished is None:
            finished = await self._turn_in_thread(steps, tenant, cost)
        return finished[0]

    async def close(self) -> None:
        if self._memory_timer:
            self._memory_timer.cancel()
        await asyncio.to_thread(self._threads.shutdown)

    async def _turn_in_thread(self, steps: Steps[T], tenant: str, cost: Cost) -> tuple[T] | None:
        def end_turn(ended: asyncio.Future[_Turn[T]]) -> None:
            self._slots.give_back(tenant)
            if not ended.exception():
                self._charge(cost, ended.result().seconds)

        if cost.is_high:
            await self._rest()
        else:
            self._light_work_at = monotonic()
        await self._slots.take(Caller(tenant, NO_DEADLINE))
        turn = asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.copy_context().run, _take_turn, steps
        )
        turn.add_done_callback(end_turn)
        try:
            return (await asyncio.shield(turn)).finished
        finally:
            # Its error's traceback holds this frame, and the cycle would keep the whole request in memory.
            del turn

    async def _rest(self) -> None:
        rest_until = min(self._costly_rest_until, self._light_work_at + _LIGHT_WORK_LASTS_S)
        if rest_until > monotonic():
            await asyncio.sleep(rest_until - monotonic())

    @property
    def has_costly_calls(self) -> bool:
        return monotonic() < self._costly_rest_until + _COSTLY_CALLS_LAST_S

    def _charge(self, cost: Cost, seconds: float) -> None:
        cost.seconds += seconds
        if not cost.is_high:
            return
        now = monotonic()
        rest_until = max(self._costly_rest_until, now - seconds) + seconds / _COSTLY_SHARE
        self._costly_rest_until = min(rest_until, now + _LIGHT_WORK_LASTS_S)
        if self._memory_timer:
            self._memory_timer.cancel()
        self._memory_timer = asyncio.get_running_loop().call_later(
            _RELEASE_MEMORY_AFTER_S, self._threads.submit, release_free_memory
        )


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler] = WeakKeyDictionary()


def _scheduler() -> _Scheduler:
    loop = asyncio.get_running_loop()
    if loop not in _schedulers:
        _schedulers[loop] = _Scheduler()
    return _schedulers[loop]


async def in_turns(steps: Steps[T], tenant: str) -> T:
    return await _scheduler().run(steps, tenant)


def has_costly_calls() -> bool:
    return _scheduler().has_costly_calls


async def finish_turns() -> None:
    """Waits for the steps that are under way, so that what they use can be closed."""
    if scheduler := _schedulers.pop(asyncio.get_running_loop(), None):
        await scheduler.close()


def _take_turn(steps: Steps[T]) -> _Turn[T]:
    # By the thread's own clock, which leaves out waiting for the interpreter lock.
    started = thread_time()
    finished = _advance(steps, _THREAD_TURN_S, on_loop=False)
    return _Turn(thread_time() - started, finished)


def _advance(steps: Steps[T], seconds: float, *, on_loop: bool) -> tuple[T] | None:
    ends_at = monotonic() + seconds
    try:
        while True:
            is_next_slow = next(steps)
            if (is_next_slow and on_loop) or monotonic() > ends_at:
                return None
    except StopIteration as end:
        return (end.value,)
