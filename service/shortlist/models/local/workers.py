"""One thread a core for all local models, and the queue in front of them.

Each task is one forward pass or a few, so urgent work never waits long and a job can stop at its deadline. One more
thread serves only a tenant that has nothing running, so that another's long passages do not keep it waiting.
"""

import asyncio
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from time import monotonic
from typing import Any

from shortlist.resilience.deadline import Caller
from shortlist.telemetry import signals

# Queries go first, but ingest gets one turn in this many, so that a busy server still takes writes.
_INGEST_TURN = 16
_PACE_SMOOTHING = 0.05
_NICENESS = 10


class Priority(IntEnum):
    QUERY = 0
    RERANK = 1
    INGEST = 2


@dataclass(frozen=True, slots=True)
class Task[T]:
    run: Callable[[], T]
    expected_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Outlook:
    """The seconds until a tenant's new job would start, and how many tenants would share the workers then."""

    wait: float
    sharers: int
    workers: int

    @property
    def is_clear(self) -> bool:
        return not self.wait and self.sharers == 1

    def finish(self, seconds: float) -> float:
        """How soon so many seconds of work would be done."""
        return self.wait + seconds * self.sharers / self.workers


@dataclass(slots=True)
class Pace:
    """The `seconds` that a model has lately taken for each unit of a text's size; 0 until it has run."""

    seconds: float = 0

    def learn(self, seconds: float, size: int) -> None:
        known = self.seconds or seconds / size
        self.seconds = known + _PACE_SMOOTHING * (min(seconds / size, known * 4) - known)


@dataclass(eq=False, slots=True)
class _Job:
    waiting: deque[tuple[int, Task[Any]]]
    waiting_seconds: float
    caller: Caller
    priority: Priority
    finished: asyncio.Future[None]
    queued_at: float = field(default_factory=monotonic)
    results: dict[int, Any] = field(default_factory=dict)
    running: int = 0
    error: Exception | None = None


class Workers:
    """The threads that run every local model, by priority and with tenants in turn."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._changed = threading.Condition()
        # For each priority, each tenant's jobs in order of arrival. Tenants take turns.
        self._queues: list[dict[str, deque[_Job]]] = [{} for _ in Priority]
        self._running: Counter[str] = Counter()
        self._turns = 0
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name=f"model-{n}", daemon=True) for n in range(count + 1)]
        for thread in self._threads:
            thread.start()

    async def run[T](self, tasks: Sequence[Task[T]], priority: Priority, caller: Caller) -> dict[int, T]:
        """Starts tasks in order while they fit the deadline, and returns the finished ones by position."""
        seconds = sum(task.expected_seconds for task in tasks)
        job = _Job(deque(enumerate(tasks)), seconds, caller, priority, asyncio.get_running_loop().create_future())
        with self._changed:
            self._queues[priority].setdefault(caller.tenant, deque()).append(job)
            self._changed.notify(len(tasks))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(caller.deadline.timeout):
                    await job.finished
        finally:
            with self._changed:
                self._withdraw(job)
                results = dict(job.results)
        if job.error:
            raise job.error
        return results

    def outlook(self, priority: Priority, tenant: str) -> Outlook:
        with self._changed:
            queues = self._queues[priority]
            sharers = len(queues) + (tenant not in queues)
            wait = 0.0
            for job in queues.get(tenant, ()):
                wait = max(wait, min(wait + job.waiting_seconds * sharers / self.count, job.caller.deadline.remaining))
            return Outlook(wait, sharers, self.count)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        if sys.platform == "linux":
            # There it applies to this thread alone, so that the event loop gets a core as soon as it has work.
            os.nice(_NICENESS)
        while taken := self._take():
            job, position, task = taken
            result, error = None, None
            try:
                result = task.run()
            except Exception as caught:
                error = caught
            with self._changed:
                job.running -= 1
                self._running -= Counter([job.caller.tenant])
                if error:
                    job.error = error
                    self._withdraw(job)
                else:
                    job.results[position] = result
                self._announce_if_finished(job)
                # This thread takes the next task, and another may now have become able to start too.
                self._changed.notify()
            # Or the last request's texts would stay in memory until the next one came.
            del taken, job, task, result, error

    def _take(self) -> tuple[_Job, int, Task[Any]] | None:
        with self._changed:
            while not self._closed:
                job = self._next_job()
                if job is None:
                    self._changed.wait()
                    continue
                position, task = job.waiting[0]
                # A first task always gets its chance: otherwise a forecast that is too gloomy is never corrected.
                if position and task.expected_seconds > job.caller.deadline.remaining:
                    self._withdraw(job)
                    self._announce_if_finished(job)
                    continue
                if not position:
                    labels = {signals.QUEUE: f"local/{job.priority.name.lower()}"}
                    signals.queue_wait.record(monotonic() - job.queued_at, labels)
                job.running += 1
                self._running[job.caller.tenant] += 1
                job.waiting_seconds -= task.expected_seconds
                if len(job.waiting) == 1:
                    self._withdraw(job)
                else:
                    job.waiting.popleft()
                return job, position, task
            return None

    def _next_job(self) -> _Job | None:
        query, rerank, ingest = self._queues
        for queues in (query, ingest, rerank) if self._turns % _INGEST_TURN == 0 else (query, rerank, ingest):
            tenant = next(filter(self._may_start, queues), None)
            if tenant is not None:
                self._turns += 1
                queues[tenant] = queues.pop(tenant)
                return _whose_turn(queues[tenant], self._turns)
        return None

    def _may_start(self, tenant: str) -> bool:
        return self._running.total() < self.count or tenant not in self._running

    def _withdraw(self, job: _Job) -> None:
        if job.waiting:
            job.waiting.clear()
            queues = self._queues[job.priority]
            queues[job.caller.tenant].remove(job)
            if not queues[job.caller.tenant]:
                del queues[job.caller.tenant]

    @staticmethod
    def _announce_if_finished(job: _Job) -> None:
        def announce() -> None:
            if not job.finished.done():
                job.finished.set_result(None)

        if not job.waiting and not job.running and not job.finished.done():
            job.finished.get_loop().call_soon_threadsafe(announce)


def _whose_turn(jobs: deque[_Job], turn: int) -> _Job:
    """Writes take turns, so that a small one does not wait for a bulk one. Queries go in order of arrival."""
    return jobs[turn % len(jobs)] if jobs[0].priority is Priority.INGEST else jobs[0]
