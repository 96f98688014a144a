"""The one thread that changes the embedded store, and the queue in front of it."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.stores.embedded.disk import is_out_of_space
from shortlist.stores.embedded.keyword_index import with_panics_as_errors
from shortlist.values.errors import DiskFullError

log = logging.getLogger(__name__)


_IDLE_AFTER_S = 3.0


class AbandonedError(Exception):
    """The caller has gone, so its write is rolled back."""


class Writer:
    """Tenants take turns. `when_idle` runs on the thread once no write has come for a few seconds."""

    def __init__(self, folder: Path, when_idle: Callable[[], None]) -> None:
        self._folder = folder
        self._when_idle = when_idle
        self._thread = ThreadPoolExecutor(1, "store-write")
        self._turns = FairSlots("store/embedded/write", 1, math.inf)
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_abandoned = threading.Event()

    async def run[T](self, work: Callable[[], T], tenant: str = "") -> T:
        async with self.turn(tenant):
            return await self.run_in_turn(work)

    def turn(self, tenant: str) -> AbstractAsyncContextManager[None]:
        return self._turns.hold(Caller(tenant, NO_DEADLINE))

    async def run_in_turn[T](self, work: Callable[[], T]) -> T:
        loop, is_abandoned = asyncio.get_running_loop(), threading.Event()
        try:
            return await loop.run_in_executor(self._thread, self._perform, work, is_abandoned)
        finally:
            is_abandoned.set()
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = loop.call_later(_IDLE_AFTER_S, self.in_background, self._when_idle)

    def in_background(self, work: Callable[[], None]) -> None:
        def logging_errors() -> None:
            try:
                with_panics_as_errors(work)
            except Exception:
                log.exception("the upkeep of a keyword index failed")

        # Upkeep that is asked for during shutdown is not needed.
        with suppress(RuntimeError):
            self._thread.submit(logging_errors)

    def stop_if_abandoned(self) -> None:
        """For a long write to call, on the thread, between its steps."""
        if self._is_abandoned.is_set():
            raise AbandonedError

    async def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)

    def _perform[T](self, work: Callable[[], T], is_abandoned: threading.Event) -> T:
        self._is_abandoned = is_abandoned
        try:
            return with_panics_as_errors(work)
        except Exception as error:
            if is_out_of_space(error, self._folder):
                raise DiskFullError("the server's disk is full, or refuses writes; nothing was lost") from None
            raise
