"""Decides, before any work, whether a call can be served in time."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from time import monotonic

from cachetools import TTLCache

from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Caller, Deadline
from shortlist.resilience.slots import FairSlots
from shortlist.resilience.work import wait_for_a_thread
from shortlist.values.errors import OverloadedError

# So many replies, if they fall due together, take longer to write than a deadline's usual reserve.
_CROWD = 32
_LONGEST_CATCHING_UP_S = 0.025
_LONGEST_READ_S = 0.005
_TURNS_PER_CATCHING_UP = 4
# gRPC passes a call that it has fetched through several tasks, each of which takes a round of the loop.
_ROUNDS_TO_HAND_OVER = 4


class Admission:
    """A tenant may take a place only while it holds fewer than remain free, so there is always room for another."""

    def __init__(self, places: int) -> None:
        self.admitted = 0
        self._places = self._free = places
        self._held: Counter[str] = Counter()

    @property
    def is_idle(self) -> bool:
        return not self._held

    @property
    def is_crowded(self) -> bool:
        return self._places - self._free > _CROWD

    @contextmanager
    def admit(self, tenant: str) -> Iterator[None]:
        if self._held[tenant] >= self._free:
            raise OverloadedError("too many requests are in progress; retry shortly")
        self.admitted += 1
        self._free -= 1
        self._held[tenant] += 1
        try:
            yield
        finally:
            self._free += 1
            self._held[tenant] -= 1
            if not self._held[tenant]:
                del self._held[tenant]


class LoopQueue:
    """The queue for the event loop, which lets one call start at a time, with owners in turn.

    gRPC hands over one call at a time, and keeps the rest where their wait cannot be seen. So no call starts while
    more are being handed over. They all wait here instead, and one that would wait too long is refused as it arrives.
    """

    def __init__(self) -> None:
        self._turns = FairSlots("loop", 1, math.inf)
        self._turn_numbers = cycle(range(_TURNS_PER_CATCHING_UP))
        # The wait that last got a call of each owner refused.
        self._refused_waits = TTLCache[str, float](1_024, ttl=1)
        self._arrivals = 0
        self._is_latest_read = asyncio.Event()

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Around the reading of a request. gRPC has fetched the next call, if there is one, by the time that ends."""
        self._arrivals = number = self._arrivals + 1
        self._is_latest_read.clear()
        try:
            yield
        finally:
            if number == self._arrivals:
                self._is_latest_read.set()

    async def wait_turn(self, owner: str, deadline: Deadline) -> bool:
        """Returns whether the queue is so long that the call should do only what it must."""
        wait, remaining = self._expected_wait(owner), deadline.remaining
        if wait > budgets.admission_budget(remaining, self._turns.queue_age):
            self._refused_waits[owner] = wait
            raise OverloadedError("the server is too busy to answer within the deadline; retry shortly")
        await self._turns.take(Caller(owner, NO_DEADLINE))
        try:
            await (asyncio.sleep(0) if next(self._turn_numbers) else self._catch_up())
        finally:
            self._turns.give_back(owner)
        # Those behind it count too, and those lately refused, so that work is shed before calls are.
        longest = max(wait, self._expected_wait(owner), self._refused_waits.get(owner, 0))
        return longest > budgets.unhurried_budget(remaining)

    def _expected_wait(self, owner: str) -> float:
        return self._turns.expected_wait(owner) + wait_for_a_thread(owner)

    async def _catch_up(self) -> None:
        give_up_at, seen = monotonic() + _LONGEST_CATCHING_UP_S, None
        while seen != self._arrivals and monotonic() < give_up_at:
            if not self._is_latest_read.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_latest_read.wait(), _LONGEST_READ_S)
                # A slow upload must not hold up every turn.
                self._is_latest_read.set()
            seen = self._arrivals
            for _ in range(_ROUNDS_TO_HAND_OVER):
                await asyncio.sleep(0)
