"""Runs reads off the event loop, unless they are so quick that changing threads would cost more."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import TypeVar

from cachetools import LRUCache

from shortlist.stores.embedded.keyword_index import panics_as_errors

T = TypeVar("T")

_THREADS = 4
_QUICK_S = 0.001
# A slow read counts at once, and is forgotten by this share with each quicker one.
_FORGETTING = 0.8


class Readers:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "store-read")
        self._seconds: LRUCache[Hashable, float] = LRUCache(16_384)

    async def run(self, work: Callable[[], T], kind: Hashable = None) -> T:
        """Work runs on the loop only when recent work of its `kind` has all been quick."""
        recent = self._seconds.get(kind)
        if recent is not None and recent < _QUICK_S:
            # By the wall clock, which also notices a wait for the disk.
            result, seconds = _timed(work, perf_counter)
        else:
            # By the thread's own clock, which leaves out waiting for the interpreter lock.
            result, seconds = await asyncio.get_running_loop().run_in_executor(self._threads, _timed, work, thread_time)
        if kind is not None:
            self._seconds[kind] = max(min(seconds, 20 * _QUICK_S), (recent or 0) * _FORGETTING)
        return result

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _timed(work: Callable[[], T], clock: Callable[[], float]) -> tuple[T, float]:
    started = clock()
    with panics_as_errors():
        return work(), clock() - started
