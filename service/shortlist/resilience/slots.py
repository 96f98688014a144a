"""A limit on concurrent calls whose queue takes tenants in turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from shortlist.resilience.deadline import Caller
from shortlist.telemetry import signals
from shortlist.values.errors import DependencyError, Reason


class FairSlots:
    def __init__(self, name: str, count: int, longest_wait: float) -> None:
        self._labels = {signals.QUEUE: name}
        self._free = count
        self._longest_wait = longest_wait
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def hold(self, caller: Caller) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            await self._wait(caller)
        try:
            yield
        finally:
            self._hand_on()

    async def _wait(self, caller: Caller) -> None:
        turn, started = asyncio.get_running_loop().create_future(), monotonic()
        self._waiting.setdefault(caller.tenant, deque()).append(turn)
        try:
            # A slot that comes free at the last moment is of no use.
            async with asyncio.timeout(min(self._longest_wait, caller.deadline.remaining / 2)):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self._hand_on()
            if isinstance(error, TimeoutError):
                raise DependencyError(Reason.OVERLOADED, "too many calls are waiting for it") from None
            raise
        finally:
            signals.queue_wait.record(monotonic() - started, self._labels)

    def _hand_on(self) -> None:
        while self._waiting:
            tenant = next(iter(self._waiting))
            queue = self._waiting.pop(tenant)
            turn = queue.popleft()
            if queue:
                self._waiting[tenant] = queue
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1
