"""The ceiling on the memory of calls in progress, and how the allocator is kept to it."""

import asyncio
import ctypes
import gc
import os
from collections import Counter
from contextlib import suppress
from contextvars import ContextVar

from shortlist.resilience.work import current_account
from shortlist.values.errors import OverloadedError, TooLargeError
from shortlist.values.limits import MIB

# What any call holds, however small its request.
CALL_BYTES = 128 * 1024
# A call of up to this much is small, and may use the room that large ones must leave free.
_SMALL_BYTES = 2 * MIB
_COSTLY_BYTES = 8 * MIB
_LARGE_SHARE = 5 / 6
# Left for what is not counted: buffers of the transports, and the allocator's own waste.
_UNCOUNTED_SHARE, LEAST_UNCOUNTED = 1 / 4, 128 * MIB
_RELEASE_AFTER_S = 1.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

# Only glibc has these functions, and only glibc holds on to so much.
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "malloc_trim")


class Memory:
    """For the event loop only. An owner's large calls may hold only as much as they leave free."""

    def __init__(self, ceiling: int) -> None:
        self._room = ceiling - max(ceiling * _UNCOUNTED_SHARE, LEAST_UNCOUNTED)
        self._large_room = self._room * _LARGE_SHARE
        self._used = 0
        self._held: Counter[str] = Counter()
        self._release_timer: asyncio.TimerHandle | None = None

    @property
    def is_tight(self) -> bool:
        return self._used > self._large_room / 4

    def check(self, claim: Claim, size: int) -> None:
        """Raises unless the claim can grow to `size`."""
        if size > self._large_room:
            raise TooLargeError("this call needs more memory than server.max_memory_mib allows; ask for less at a time")
        is_small = size <= _SMALL_BYTES
        left = (self._room if is_small else self._large_room) - (self._used - claim.size + size)
        others = self._held[claim.owner] - claim.size
        # One that is large already may finish, or calls that grow in steps would all be refused halfway.
        becomes_large = claim.size <= _SMALL_BYTES < size
        if left < 0 or (becomes_large and others > max(left, _SMALL_BYTES)):
            raise OverloadedError("too many large requests and replies are in progress; retry shortly")

    def count(self, owner: str, size: int) -> None:
        self._used += size
        self._held[owner] += size
        if not self._held[owner]:
            del self._held[owner]

    def release_soon(self) -> None:
        """Once large calls have stopped coming."""
        loop = asyncio.get_running_loop()
        if self._release_timer:
            self._release_timer.cancel()
        self._release_timer = loop.call_later(_RELEASE_AFTER_S, loop.run_in_executor, None, release_free_memory)


class Claim:
    """One call's part of the memory, from before its request is read until its reply is sent."""

    __slots__ = ("_memory", "owner", "size")

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.owner = ""
        self.size = 0

    def resize(self, size: int) -> None:
        if size > self.size:
            self._memory.check(self, size)
        self._memory.count(self.owner, size - self.size)
        self.size = size

    def at_least(self, size: int) -> None:
        self.resize(max(self.size, size))

    def try_at_least(self, size: int) -> bool:
        with suppress(OverloadedError):
            self.at_least(size)
        return self.size >= size

    def assign(self, owner: str) -> None:
        """A large request stays in the share that let it in, or it could be read and parsed only to be refused."""
        if self.size <= _SMALL_BYTES:
            self._memory.count(self.owner, -self.size)
            self._memory.count(owner, self.size)
            self.owner = owner

    def release(self) -> None:
        if self.size > _SMALL_BYTES:
            self._memory.release_soon()
        self.resize(0)


current_claim = ContextVar[Claim]("claim")


def claim_for_documents(characters: int) -> None:
    """For stored documents that the call has read: as Python's objects, and again in its reply. Negative gives back."""
    if claim := current_claim.get(None):
        if (size := claim.size + 4 * characters) > _COSTLY_BYTES:
            current_account.get().expect_costly(reads_much=True)
        claim.resize(size)


def return_large_blocks_at_once() -> None:
    """By default, glibc keeps freed blocks of up to 32 MiB, in each of up to eight heaps a core."""
    if _is_glibc:
        _libc.mallopt(_M_MMAP_THRESHOLD, MIB)
        _libc.mallopt(_M_TRIM_THRESHOLD, 4 * MIB)
        _libc.mallopt(_M_ARENA_MAX, os.cpu_count() or 1)


def release_free_memory() -> None:
    # A cancelled task leaves cycles, and the collector counts objects, not their size, so it may not come for hours.
    gc.collect()
    if _is_glibc:
        _libc.malloc_trim(0)
