"""A limit on concurrent calls whose queue takes tenants in turn."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.telemetry import signals
from shortlist.values.errors import DependencyError, Reason

_PACE_SMOOTHING = 0.03
_TOO_MANY = "too many calls are waiting for it"


class FairSlots:
    """The last `reserved` slots go only to tenants that hold none, so that one tenant's slow calls cannot fill all."""

    def __init__(self, name: str, count: int, longest_wait: float, reserved: int = 0) -> None:
        self._labels = {signals.QUEUE: name}
        self._free = count
        self._reserved = reserved
        self._longest_wait = longest_wait
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._moved_at = self._formed_at = 0.0
        self._seconds_per_turn = 0.0

    @property
    def queue_age(self) -> float:
        """How long it is since nobody was waiting."""
        return monotonic() - self._formed_at if self._waiting else 0

    def expected_wait(self, tenant: str) -> float:
        """For those ahead of a new call of this tenant, at the pace at which the queue has been moving."""
        if not (own := len(self._waiting.get(tenant, ()))):
            return 0
        return sum(min(len(queue), own) for queue in self._waiting.values()) * self._seconds_per_turn

    def check(self, caller: Caller) -> float:
        """Returns how long the caller may wait, and raises at once if that would not be enough."""
        longest_wait = budgets.wait_budget(caller.deadline.remaining, self._longest_wait)
        if self.expected_wait(caller.tenant) > longest_wait:
            raise DependencyError(Reason.OVERLOADED, _TOO_MANY)
        return longest_wait

    @asynccontextmanager
    async def hold(self, caller: Caller) -> AsyncIterator[None]:
        await self.take(caller)
        try:
            yield
        finally:
            self.give_back(caller.tenant)

    async def take(self, caller: Caller, *, goes_first: bool = False) -> None:
        if self._has_room_for(caller.tenant):
            self._grant(caller.tenant)
            return
        turn, started = asyncio.get_running_loop().create_future(), monotonic()
        longest_wait = self.check(caller)
        if not self._waiting:
            self._moved_at = self._formed_at = started
        queue = self._waiting.setdefault(caller.tenant, deque())
        (queue.appendleft if goes_first else queue.append)(turn)
        try:
            async with asyncio.timeout(None if math.isinf(longest_wait) else longest_wait):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self.give_back(caller.tenant)
            else:
                self._leave(caller.tenant, turn)
            if isinstance(error, TimeoutError):
                raise DependencyError(Reason.OVERLOADED, _TOO_MANY) from None
            raise
        finally:
            signals.queue_wait.record(monotonic() - started, self._labels)

    def give_back(self, tenant: str) -> None:
        self._free += 1
        self._held[tenant] -= 1
        if not self._held[tenant]:
            del self._held[tenant]
        while (next_tenant := next(filter(self._has_room_for, self._waiting), None)) is not None:
            queue = self._waiting.pop(next_tenant)
            turn = queue.popleft()
            if queue:
                self._waiting[next_tenant] = queue
            if not turn.done():
                self._grant(next_tenant)
                turn.set_result(None)
                self._learn_pace()

    def _leave(self, tenant: str, turn: asyncio.Future[None]) -> None:
        if turn in (queue := self._waiting.get(tenant, deque())):
            queue.remove(turn)
            if not queue:
                del self._waiting[tenant]

    def _learn_pace(self) -> None:
        now = monotonic()
        self._seconds_per_turn += _PACE_SMOOTHING * (now - self._moved_at - self._seconds_per_turn)
        self._moved_at = now

    def _has_room_for(self, tenant: str) -> bool:
        return self._free > (self._reserved if tenant in self._held else 0)

    def _grant(self, tenant: str) -> None:
        self._free -= 1
        self._held[tenant] += 1
