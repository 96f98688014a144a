"""How long to wait for a remote dependency, and whose fault it is when the wait runs out."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from statistics import median_low
from time import monotonic
from typing import Any

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Clock, Deadline
from shortlist.values.errors import DependencyError, Reason

# After this long a measurement no longer limits work, so that a provider that has recovered is found out.
_FRESH_S = 10.0
# Until a latency is known, and after this many timeouts in a row, one call at a time runs on past its caller's
# deadline. Otherwise impatient callers would keep us from ever learning that a dependency is slow, not dead.
_SCOUT_AFTER = 2


class AdaptiveTimeout:
    """A timeout that learns the usual latency for each size of call; `size` is in any unit that the work grows with."""

    def __init__(self, timeout: float, clock: Clock = monotonic) -> None:
        self._clock = clock
        self._timeout = timeout
        self._samples: defaultdict[int, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=5))
        self._measured_at: dict[int, float] = {}
        self._unanswered = 0
        self._blamed_at = -math.inf
        self._scout: asyncio.Task[Any] | None = None

    def fair_time(self, size: int) -> float | None:
        """None until a call has succeeded."""
        if not self._samples:
            return None
        seconds, measured_size = self._usual(min(self._samples, key=lambda known: abs(known - size.bit_length())))
        usual = seconds * max(size / measured_size, 1)
        return budgets.fair_time(usual, self._timeout)

    def expected(self, size: int) -> float:
        """A hopeful forecast: work is only cut on the evidence of a call that was about as large, or larger."""
        bucket, fresh_since = size.bit_length(), self._clock() - _FRESH_S
        fresh = [known for known, at in self._measured_at.items() if at > fresh_since]
        if not fresh:
            return 0.0
        seconds, measured_size = self._usual(min(fresh, key=lambda known: (abs(known - bucket), -known)))
        return seconds if measured_size.bit_length() == bucket else seconds * min(size / measured_size, 1)

    async def wait_for[T](self, call: Callable[[], Awaitable[T]], deadline: Deadline, size: int = 1) -> T:
        """Raises TIMEOUT when the dependency had a fair time, and DEADLINE, which no breaker counts, when not."""
        allowed = min(self._timeout, deadline.remaining)
        if not allowed:
            raise DependencyError(Reason.DEADLINE, "no time was left to call it")
        pending, started = self._measured(call, size), self._clock()
        scout = None
        is_in_doubt = not self._samples or self._unanswered >= _SCOUT_AFTER
        if is_in_doubt and allowed < self._timeout and (self._scout is None or self._scout.done()):
            scout = self._scout = asyncio.create_task(asyncio.wait_for(pending, self._timeout))
            scout.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            async with asyncio.timeout(allowed):
                result = await (asyncio.shield(scout) if scout else pending)
        except asyncio.CancelledError:
            if scout:
                scout.cancel()
            raise
        except TimeoutError:
            self._unanswered += 1
            raise self._blame(started, allowed, size) from None
        self._measured_at[size.bit_length()] = self._clock()
        return result

    def _blame(self, started: float, allowed: float, size: int) -> DependencyError:
        detail = f"no answer within {allowed * 1000:.0f} ms"
        if allowed >= (self.fair_time(size) or self._timeout):
            return DependencyError(Reason.TIMEOUT, detail)
        # With no latency to go by, calls that waited side by side are one piece of evidence, and a weak one.
        if not self._samples and allowed >= budgets.MIN_FAIR_S and started >= self._blamed_at:
            self._blamed_at = self._clock()
            return DependencyError(Reason.TIMEOUT, detail, waited=allowed)
        return DependencyError(Reason.DEADLINE, detail)

    async def _measured[T](self, call: Callable[[], Awaitable[T]], size: int) -> T:
        started = self._clock()
        result = await call()
        self._samples[size.bit_length()].append((self._clock() - started, max(size, 1)))
        self._unanswered = 0
        return result

    def _usual(self, bucket: int) -> tuple[float, int]:
        return median_low(self._samples[bucket])
