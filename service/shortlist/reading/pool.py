"""The server's sandboxes, and the queue in front of them."""

import asyncio
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shortlist.reading.sandbox import Sandbox
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.values.files import ReadFile, ReadOptions

_MOST_AT_ONCE = 4
_IDLE_S = 30
_INTERRUPT_EVERY_S = 0.05


class SandboxPool:
    """Tenants take turns, and one sandbox is kept for a tenant that has none. Idle ones end after a while."""

    def __init__(self) -> None:
        count = min(os.cpu_count() or 1, _MOST_AT_ONCE) + 1
        self._turns = FairSlots("read", count, math.inf, reserved=1)
        self._threads = ThreadPoolExecutor(count, "read")
        self._idle: list[Sandbox] = []
        self._idle_timer: asyncio.TimerHandle | None = None

    async def read(self, path: Path, options: ReadOptions, spool: Path, tenant: str) -> ReadFile:
        loop = asyncio.get_running_loop()
        async with self._turns.hold(Caller(tenant, NO_DEADLINE)):
            sandbox = self._idle.pop() if self._idle else Sandbox()
            reading = loop.run_in_executor(self._threads, sandbox.read, path, options, spool)
            try:
                await asyncio.wait([reading])
                return reading.result()
            except asyncio.CancelledError:
                # Again and again, since the thread may not have started its process yet.
                while not reading.done():
                    sandbox.interrupt()
                    await asyncio.wait([reading], timeout=_INTERRUPT_EVERY_S)
                reading.exception()
                sandbox.close()
                raise
            finally:
                self._idle.append(sandbox)
                if self._idle_timer:
                    self._idle_timer.cancel()
                self._idle_timer = loop.call_later(_IDLE_S, self.close_idle)

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
