"""Whether an index is down, judged by a probe that owes nothing to any caller's query or deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shortlist.values.errors import DependencyError, Reason

_PAUSE_S = 0.25


class Health:
    """Once a probe has failed, it is repeated in the background until one succeeds."""

    def __init__(self, probe: Callable[[], Awaitable[object]]) -> None:
        self.outage: Reason | None = None
        self._probe = probe
        self._watcher: asyncio.Task[None] | None = None
        self._has_verdict = asyncio.Event()

    async def check(self, seconds: float) -> None:
        """Starts a probe, and waits so long for its verdict."""
        if self._watcher is None or self._watcher.done():
            self._has_verdict.clear()
            self._watcher = asyncio.create_task(self._watch())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_verdict.wait(), seconds)

    async def _watch(self) -> None:
        try:
            while outage := await self._failure():
                self.outage = outage
                self._has_verdict.set()
                await asyncio.sleep(_PAUSE_S)
        finally:
            self.outage = None
            self._has_verdict.set()

    async def _failure(self) -> Reason | None:
        try:
            await self._probe()
        except DependencyError as error:
            return error.reason if error.is_dependency_fault else None
        return None
