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
from time import monotonic, sleep, thread_time
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.values.checkpoints import supervisor

_SLICE_S = 0.005
# Work that holds the loop this long had no checkpoint, or was waiting for the disk.
_STALL_S = 0.03
_REMEMBERED_OWNERS, _REMEMBERED_S = 1_024, 1.0
_THREADS = 12
_RESERVED_THREADS = 4
_COSTLY_S = 0.05
# Costly calls together get this share of the time, for so long after any other call's work.
_COSTLY_SHARE = 1 / 3
_LIGHT_WORK_LASTS_S = 0.2
_COSTLY_CALLS_LAST_S = 2.0
_LONGEST_GIVING_WAY_S = 1.0


class Account:
    """The processor time that one call has had. Owners take turns at the threads."""

    __slots__ = ("owner", "scheduler", "seconds")

    def __init__(self, owner: str = "") -> None:
        self.owner = owner
        self.seconds = 0.0
        self.scheduler = _scheduler()

    def assign(self, owner: str) -> None:
        self.owner = owner
        if owner not in self.scheduler.large_readers:
            self.scheduler.other_call_at = monotonic()

    def expect_costly(self, *, reads_much: bool = False) -> None:
        """For a call that handles megabytes, where a single step holds the interpreter lock for long."""
        self.seconds += _COSTLY_S
        if reads_much:
            self.scheduler.large_readers[self.owner] = self.scheduler.slow_owners[self.owner] = True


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
        # Owners whose work lately proved too long for the loop, and those whose calls lately read megabytes.
        self.slow_owners = TTLCache[str, bool](_REMEMBERED_OWNERS, _REMEMBERED_S)
        self.large_readers = TTLCache[str, bool](_REMEMBERED_OWNERS, _REMEMBERED_S)
        self.costly_turn = threading.Lock()
        self.costly_work_at = self.light_work_at = self.other_call_at = -math.inf

    def must_give_way(self, account: Account) -> bool:
        """A large reader's new calls do too, since many that are refused halfway cost as much as one long one."""
        now = monotonic()
        if account.seconds >= _COSTLY_S:
            self.costly_work_at = now
            return now < self.light_work_at + _LIGHT_WORK_LASTS_S
        return account.owner in self.large_readers and now < self.other_call_at + _LIGHT_WORK_LASTS_S


class _TurnsInThread:
    """Supervises work in a thread. All share one interpreter lock, so work that gives way runs singly, with rests."""

    def __init__(self, account: Account) -> None:
        self.is_abandoned = threading.Event()
        self._account = account
        self._has_costly_turn = False
        self._started = self._ends_at = 0.0

    def run[T](self, work: Callable[[], T]) -> T:
        supervisor.set(self)
        try:
            self._begin()
            return work()
        finally:
            self._end()

    def __call__(self, is_slow: bool) -> None:
        if monotonic() > self._ends_at:
            self._end()
            self._begin()

    def _begin(self) -> None:
        scheduler = self._account.scheduler
        if scheduler.must_give_way(self._account):
            self._has_costly_turn = scheduler.costly_turn.acquire(timeout=_LONGEST_GIVING_WAY_S)
        # By the thread's own clock, which leaves out waiting for the interpreter lock.
        self._started, self._ends_at = thread_time(), monotonic() + _SLICE_S
        if self.is_abandoned.is_set():
            raise _Interrupted

    def _end(self) -> None:
        seconds = thread_time() - self._started
        self._account.seconds += seconds
        if self._has_costly_turn:
            sleep(min(seconds / _COSTLY_SHARE - seconds, _LIGHT_WORK_LASTS_S))
            self._has_costly_turn = False
            self._account.scheduler.costly_turn.release()


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler] = WeakKeyDictionary()


def _scheduler() -> _Scheduler:
    loop = asyncio.get_running_loop()
    return _schedulers.get(loop) or _schedulers.setdefault(loop, _Scheduler())


async def compute[*A, T](work: Callable[[*A], T], *arguments: *A) -> T:
    """Tries `work` on the event loop, since most is done in less time than a change of threads takes.

    If it proves long it starts again in a thread, so it must be safe to repeat.
    """
    account = current_account.get(None) or Account()
    if account.seconds < _COSTLY_S:
        scheduler = account.scheduler
        started = scheduler.light_work_at = monotonic()
        if account.owner not in scheduler.slow_owners:
            token = supervisor.set(turn := _TurnOnLoop(started))
            try:
                return work(*arguments)
            except _Interrupted:
                pass
            finally:
                supervisor.reset(token)
                if turn.is_used_up or monotonic() - started > _STALL_S:
                    scheduler.slow_owners[account.owner] = True
    return await in_thread(work, *arguments)


async def in_thread[*A, T](work: Callable[[*A], T], *arguments: *A) -> T:
    account, loop = current_account.get(None) or Account(), asyncio.get_running_loop()
    scheduler, owner, turns = account.scheduler, account.owner, _TurnsInThread(account)
    await scheduler.slots.take(Caller(owner, NO_DEADLINE))
    running = scheduler.threads.submit(copy_context().run, turns.run, lambda: work(*arguments))
    running.add_done_callback(lambda _: loop.call_soon_threadsafe(scheduler.slots.give_back, owner))
    try:
        return await asyncio.wrap_future(running)
    finally:
        turns.is_abandoned.set()
        # Its error's traceback holds this frame, and the cycle would keep the whole request in memory.
        del running


def wait_for_a_thread(owner: str) -> float:
    """A forecast, in seconds."""
    return _scheduler().slots.expected_wait(owner)


def has_costly_calls() -> bool:
    return monotonic() < _scheduler().costly_work_at + _COSTLY_CALLS_LAST_S


async def finish_work() -> None:
    """Waits for the work that is under way, so that what it uses can be closed."""
    if scheduler := _schedulers.pop(asyncio.get_running_loop(), None):
        await asyncio.to_thread(scheduler.threads.shutdown)
