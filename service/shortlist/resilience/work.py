"""Runs the processor's work for calls, other than models, so that long work holds up nobody else.

Work is a plain function, with a `checkpoint` in each loop that grows with the request. It stops at the next one when
its task is cancelled, which gRPC does when the caller hangs up or its deadline passes.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from time import monotonic, thread_time
from typing import TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.values.checkpoints import supervisor

T = TypeVar("T")
A = TypeVarTuple("A")

_SLICE_S = 0.005
# Work that holds the loop this long had no checkpoint, or was waiting for the disk.
_STALL_S = 0.03
_OFF_THE_LOOP_S = 1.0
_THREADS = 12
_RESERVED_THREADS = 4
_COSTLY_S = 0.05
# Costly calls together get this share of the time, for so long after any other call's work.
_COSTLY_SHARE = 1 / 3
_LIGHT_WORK_LASTS_S = 0.2
_COSTLY_CALLS_LAST_S = 2.0


class Account:
    """The processor time that one call has had. Owners take turns at the threads."""

    __slots__ = ("owner", "scheduler", "seconds")

    def __init__(self, owner: str = "") -> None:
        self.owner = owner
        self.seconds = 0.0
        self.scheduler = _scheduler()


current_account = ContextVar[Account]("account")


class _Interrupted(BaseException):
    """Not an `Exception`, so that no handler of failures takes it for one."""


class _TurnOnLoop:
    """Supervises work on the event loop. Time in which another thread had the processor is not held against it."""

    __slots__ = ("_ends_at", "_watch_from", "is_used_up")

    def __init__(self, now: float) -> None:
        self._watch_from = now + _SLICE_S / 2
        self._ends_at = 0.0
        self.is_used_up = False

    def __call__(self, is_slow: bool) -> None:
        # The thread's own clock is slower to read, and most work ends before it is needed.
        if monotonic() > self._watch_from:
            self._ends_at = self._ends_at or thread_time() + _SLICE_S / 2
            self.is_used_up = thread_time() > self._ends_at
        if is_slow or self.is_used_up:
            raise _Interrupted


class _Scheduler:
    """One event loop's threads, and the queue for them."""

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(_THREADS, "work")
        self.slots = FairSlots("work", _THREADS, math.inf, _RESERVED_THREADS)
        # Until when each owner whose work proved too long for the loop starts in a thread.
        self.slow_owners: dict[str, float] = {}
        self.light_work_at = -math.inf
        self.costly_rest_until = -math.inf

    def keep_off_the_loop(self, owner: str) -> None:
        now = monotonic()
        self.slow_owners = {other: until for other, until in self.slow_owners.items() if until > now}
        self.slow_owners[owner] = now + _OFF_THE_LOOP_S

    def run(self, work: Callable[[], T], account: Account, is_abandoned: threading.Event) -> T:
        """In a thread. All threads share one interpreter lock, so costly calls rest while lighter ones are about."""
        # By the thread's own clock, which leaves out waiting for that lock.
        charged_until, next_look = thread_time(), 0.0

        def charge() -> float:
            nonlocal charged_until
            seconds = thread_time() - charged_until
            charged_until += seconds
            account.seconds += seconds
            return self._rest_after(seconds) if account.seconds > _COSTLY_S else 0

        def supervise(_: bool) -> None:
            nonlocal next_look
            if monotonic() > next_look:
                if is_abandoned.wait(charge()):
                    raise _Interrupted
                next_look = monotonic() + _SLICE_S

        supervisor.set(supervise)
        try:
            return work()
        finally:
            charge()

    def _rest_after(self, seconds: float) -> float:
        now = monotonic()
        rest_until = max(self.costly_rest_until, now - seconds) + seconds / _COSTLY_SHARE
        self.costly_rest_until = min(rest_until, now + _LIGHT_WORK_LASTS_S)
        return max(min(self.costly_rest_until, self.light_work_at + _LIGHT_WORK_LASTS_S) - now, 0)


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler] = WeakKeyDictionary()


def _scheduler() -> _Scheduler:
    loop = asyncio.get_running_loop()
    return _schedulers.get(loop) or _schedulers.setdefault(loop, _Scheduler())


async def compute(work: Callable[[*A], T], *arguments: *A) -> T:
    """Tries `work` on the event loop, since most is done in less time than a change of threads takes.

    If it proves long it starts again in a thread, so it must be safe to repeat.
    """
    account = current_account.get(None) or Account()
    if account.seconds <= _COSTLY_S:
        scheduler = account.scheduler
        started = scheduler.light_work_at = monotonic()
        if started > scheduler.slow_owners.get(account.owner, 0):
            token = supervisor.set(turn := _TurnOnLoop(started))
            try:
                return work(*arguments)
            except _Interrupted:
                pass
            finally:
                supervisor.reset(token)
                if turn.is_used_up or monotonic() - started > _STALL_S:
                    scheduler.keep_off_the_loop(account.owner)
    return await in_thread(work, *arguments)


async def in_thread(work: Callable[[*A], T], *arguments: *A) -> T:
    account, is_abandoned = current_account.get(None) or Account(), threading.Event()
    scheduler, owner, loop = account.scheduler, account.owner, asyncio.get_running_loop()
    await scheduler.slots.take(Caller(owner, NO_DEADLINE))
    running = scheduler.threads.submit(
        copy_context().run, scheduler.run, lambda: work(*arguments), account, is_abandoned
    )
    running.add_done_callback(lambda _: loop.call_soon_threadsafe(scheduler.slots.give_back, owner))
    try:
        return await asyncio.wrap_future(running)
    finally:
        is_abandoned.set()
        # Its error's traceback holds this frame, and the cycle would keep the whole request in memory.
        del running


def wait_for_a_thread(owner: str) -> float:
    """A forecast, in seconds."""
    return _scheduler().slots.expected_wait(owner)


def has_costly_calls() -> bool:
    return monotonic() < _scheduler().costly_rest_until + _COSTLY_CALLS_LAST_S


async def finish_work() -> None:
    """Waits for the work that is under way, so that what it uses can be closed."""
    if scheduler := _schedulers.pop(asyncio.get_running_loop(), None):
        await asyncio.to_thread(scheduler.threads.shutdown)
