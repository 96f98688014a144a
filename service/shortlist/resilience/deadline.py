"""The time a caller has left."""

import math
from dataclasses import dataclass
from time import monotonic

_RESERVE_SHARE = 0.1
_BUSY_RESERVE_SHARE = 1 / 3
_LEAST_RESERVE_S = 0.01
_MOST_RESERVE_S = 0.1


@dataclass(frozen=True, slots=True)
class Deadline:
    """A moment on the monotonic clock; by default, never."""

    at: float = math.inf

    @classmethod
    def for_reply_within(cls, seconds: float | None, *, is_busy: bool = False) -> "Deadline":
        """Ends early enough to build and deliver a reply: gRPC cancels a handler too late for it to degrade.

        While the server `is_busy` with costly calls, the event loop may be late, and more is kept back.
        """
        if seconds is None:
            return NO_DEADLINE
        share = _BUSY_RESERVE_SHARE if is_busy else _RESERVE_SHARE
        reserve = min(max(seconds * share, _LEAST_RESERVE_S), _MOST_RESERVE_S, seconds / 2)
        return cls(monotonic() + seconds - reserve)

    @property
    def remaining(self) -> float:
        return max(self.at - monotonic(), 0.0)

    @property
    def timeout(self) -> float | None:
        """`remaining` as asyncio takes it."""
        return None if math.isinf(self.at) else self.remaining

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, monotonic() + seconds))


NO_DEADLINE = Deadline()


@dataclass(frozen=True, slots=True)
class Caller:
    """Whom a piece of work is for: queues are fair between tenants, and work stops at the deadline."""

    tenant: str
    deadline: Deadline
    bypass_cache: bool = False

    def within(self, seconds: float) -> "Caller":
        return Caller(self.tenant, self.deadline.within(seconds), self.bypass_cache)
