"""The time a caller has left. `budgets` says how it is divided."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from shortlist.resilience import budgets

Clock = Callable[[], float]


@dataclass(frozen=True, slots=True)
class Deadline:
    """A moment on the `clock`; by default, never."""

    at: float = math.inf
    clock: Clock = monotonic

    @classmethod
    def for_reply_within(cls, seconds: float | None, *, is_busy: bool = False, clock: Clock = monotonic) -> Deadline:
        """Ends early enough to build and deliver a reply: gRPC cancels a handler too late for it to degrade."""
        if seconds is None:
            return cls(clock=clock)
        return cls(clock() + seconds - budgets.reply_reserve(seconds, is_busy=is_busy), clock)

    @property
    def remaining(self) -> float:
        return max(self.at - self.clock(), 0.0)

    @property
    def timeout(self) -> float | None:
        """`remaining` as asyncio takes it."""
        return None if math.isinf(self.at) else self.remaining

    def within(self, seconds: float) -> Deadline:
        return Deadline(min(self.at, self.clock() + seconds), self.clock)

    def extended(self, seconds: float) -> Deadline:
        return replace(self, at=self.at + seconds)


NO_DEADLINE = Deadline()


@dataclass(frozen=True, slots=True)
class Caller:
    """Whom a piece of work is for: queues are fair between tenants, and work stops at the deadline.

    A call that `is_hurried` came when the server was close to refusing it, and gets no model that it can do without.
    """

    tenant: str
    deadline: Deadline
    bypass_cache: bool = False
    is_hurried: bool = False

    def within(self, seconds: float) -> Caller:
        return Caller(self.tenant, self.deadline.within(seconds), self.bypass_cache, self.is_hurried)
