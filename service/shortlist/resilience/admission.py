"""Decides, before any work, whether a call can be served in time."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Caller, Deadline
from shortlist.resilience.slots import FairSlots
from shortlist.resilience.work import wait_for_a_thread
from shortlist.values.errors import OverloadedError

# So many replies, if they fall due together, take longer to write than a deadline's usual reserve.
_CROWD = 32
_LONGEST_CATCHING_UP_S = 0.005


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
    """The queue for the event loop, which lets one call start on each round of it, with owners in turn.

    gRPC hands over one call at a time, and keeps the rest where their wait cannot be seen. So no call starts while
    more are being handed over. They all wait here instead, and one that would wait too long is refused as it arrives.
    """

    def __init__(self) -> None:
        self._turns = FairSlots("loop", 1, math.inf)
        self._arrivals = 0
        self._caught_up = asyncio.Event()

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Around the reading of a request. That takes as long as handing over the next call, if there is one."""
        self._arrivals = number = self._arrivals + 1
        self._caught_up.clear()
        try:
            yield
        finally:
            if number == self._arrivals:
                self._caught_up.set()

    async def wait_turn(self, owner: str, deadline: Deadline) -> bool:
        """Returns whether the queue is so long that the call should do only what it must."""
        wait, remaining = self._turns.expected_wait(owner) + wait_for_a_thread(owner), deadline.remaining
        if wait > budgets.admission_budget(remaining):
            raise OverloadedError("the server is too busy to answer within the deadline; retry shortly")
        await self._turns.take(Caller(owner, NO_DEADLINE))
        try:
            await asyncio.sleep(0)
            if not self._caught_up.is_set():
                await self._catch_up()
        finally:
            self._turns.give_back(owner)
        return wait > budgets.unhurried_budget(remaining)

    async def _catch_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_CATCHING_UP_S):
                while not self._caught_up.is_set():
                    await self._caught_up.wait()
                    await asyncio.sleep(0)
        # A slow upload must not hold up every turn.
        self._caught_up.set()
