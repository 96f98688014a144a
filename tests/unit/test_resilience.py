import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

from shortlist.models.local.workers import Priority, Task, Workers
from shortlist.models.protocol import Text
from shortlist.models.remote.reranker import RemoteReranker
from shortlist.models.settings import RemoteRerankerSettings
from shortlist.resilience.breaker import Breaker, BreakerSettings
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.values.errors import DependencyError, Reason

ANYONE = Caller("", NO_DEADLINE)


def breaker(clock=time.monotonic, **settings):
    return Breaker("rerank", "test", BreakerSettings(**settings), clock)


class TestBreaker:
    def test_a_failure_rate_opens_it_without_a_long_run_of_failures(self):
        flaky = breaker()
        for call in range(20):
            assert flaky.state == "closed"
            (flaky.succeeded if call % 5 == 0 else flaky.failed)(flaky.admit())
        assert flaky.state == "open"

    def test_occasional_failures_leave_it_closed(self):
        steady = breaker()
        for call in range(200):
            (steady.failed if call % 5 == 0 else steady.succeeded)(steady.admit())
        assert steady.state == "closed"

    def test_outcomes_from_before_it_opened_are_dropped(self, clock):
        tripped = breaker(clock, failures=1, reset_after_s=10)
        first, late_success, late_failure = (tripped.admit() for _ in range(3))
        tripped.failed(first)
        tripped.succeeded(late_success)
        assert tripped.state == "open"
        clock.now += 10
        tripped.failed(late_failure)
        tripped.succeeded(tripped.admit())
        assert tripped.state == "closed"

    def test_an_abandoned_probe_passes_to_the_next_caller_and_a_failed_one_reopens(self, clock):
        tripped = breaker(clock, failures=1, reset_after_s=10)
        tripped.failed(tripped.admit())
        clock.now += 10
        probe = tripped.admit()
        with pytest.raises(DependencyError):
            tripped.admit()
        tripped.abandoned(probe)
        tripped.failed(tripped.admit(), retry_after=30)
        clock.now += 10
        with pytest.raises(DependencyError) as caught:
            tripped.admit()
        assert caught.value.retry_after == 20


@pytest.fixture
def one_worker():
    workers = Workers(1)
    yield workers
    workers.close()


@asynccontextmanager
async def busy(workers, tenant, release):
    """Keeps a thread at one of the tenant's tasks until `release` is set, or the block ends."""
    started = threading.Event()
    task = Task(lambda: (started.set(), release.wait()))
    blocker = asyncio.create_task(workers.run([task], Priority.QUERY, Caller(tenant, NO_DEADLINE)))
    await asyncio.to_thread(started.wait)
    try:
        yield
    finally:
        release.set()
        await blocker


async def run_all(workers, jobs, release):
    """Queues (label, count, priority, tenant) jobs, frees a thread, and returns the labels as they ran."""
    ran = []
    running = [
        asyncio.create_task(
            workers.run([Task(lambda x=label: ran.append(x))] * count, priority, Caller(tenant, NO_DEADLINE))
        )
        for label, count, priority, tenant in jobs
    ]
    await asyncio.sleep(0)
    release.set()
    await asyncio.gather(*running)
    return "".join(ran)


async def queued_behind_a_busy_worker(workers, jobs):
    release = threading.Event()
    async with busy(workers, "", release):
        return await run_all(workers, jobs, release)


class TestWorkers:
    async def test_queries_go_before_pairs_and_pairs_before_ingest(self, one_worker):
        jobs = [("i", 2, Priority.INGEST, ""), ("r", 2, Priority.RERANK, ""), ("q", 2, Priority.QUERY, "")]
        assert await queued_behind_a_busy_worker(one_worker, jobs) == "qqrrii"

    async def test_tenants_take_turns(self, one_worker):
        jobs = [("a", 3, Priority.RERANK, "a"), ("A", 3, Priority.RERANK, "a"), ("b", 2, Priority.RERANK, "b")]
        release = threading.Event()
        async with busy(one_worker, "third", release), busy(one_worker, "fourth", threading.Event()):
            assert await run_all(one_worker, jobs, release) == "ababaAAA"

    async def test_a_tenant_with_nothing_running_does_not_wait_for_another_s_long_task(self, one_worker):
        async with busy(one_worker, "greedy", threading.Event()):
            assert await one_worker.run([Task(lambda: 1)], Priority.RERANK, ANYONE.within(5)) == {0: 1}

    async def test_ingest_is_not_starved_for_good(self, one_worker):
        jobs = [("r", 100, Priority.RERANK, ""), ("i", 1, Priority.INGEST, "")]
        assert (await queued_behind_a_busy_worker(one_worker, jobs)).index("i") < 20

    async def test_a_task_that_would_miss_the_deadline_is_not_started(self, one_worker):
        tasks = [Task(lambda: "first"), Task(lambda: "too long", expected_seconds=60), Task(lambda: "later")]
        assert await one_worker.run(tasks, Priority.RERANK, ANYONE.within(30)) == {0: "first"}

    async def test_work_stops_when_its_caller_has_gone(self, one_worker):
        ran = []
        job = asyncio.create_task(
            one_worker.run([Task(lambda: ran.append(time.sleep(0.01)))] * 500, Priority.QUERY, ANYONE)
        )
        await asyncio.sleep(0.03)
        job.cancel()
        await one_worker.run([Task(lambda: None)], Priority.RERANK, ANYONE)
        assert len(ran) < 100

    async def test_a_task_s_error_reaches_the_caller_and_spares_the_worker(self, one_worker):
        with pytest.raises(ZeroDivisionError):
            await one_worker.run([Task(lambda: 1 / 0)], Priority.QUERY, ANYONE)
        assert await one_worker.run([Task(lambda: 1)], Priority.QUERY, ANYONE) == {0: 1}


async def test_fitting_huge_texts_to_a_provider_s_window_leaves_time_to_score_the_first(provider):
    reranker = RemoteReranker("r", RemoteRerankerSettings(**provider.settings("tei", "tei")), longest_wait=1)
    reply = await reranker.score("问题", [Text("这一段与问题没有任何关系。" * 25_000)] * 10_000, "", ANYONE.within(1))
    await reranker.close()
    assert reply.scores[0]
    assert reply.shortfall.reason is Reason.DEADLINE


async def test_slots_go_to_tenants_in_turn_and_none_is_lost_to_a_cancellation():
    slots, served = FairSlots("test", 1, longest_wait=5), []

    async def use(tenant):
        async with slots.hold(Caller(tenant, NO_DEADLINE)):
            served.append(tenant)
            await asyncio.sleep(0)

    calls = [asyncio.create_task(use(tenant)) for tenant in "aaaacb"]
    await asyncio.sleep(0)
    calls[4].cancel()
    await asyncio.wait(calls)
    await use("z")
    assert "".join(served) == "aabaaz"
