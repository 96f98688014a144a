"""How a deadline is divided, and who is blamed when it passes, with no real clock."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.resilience import budgets
from shortlist.resilience.adaptive_timeout import AdaptiveTimeout
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.values.errors import DependencyError, Reason

seconds = st.floats(0, 3_600)


@pytest.mark.parametrize(
    ("allowed", "is_busy", "remaining"),
    [(0.5, False, 0.45), (0.05, False, 0.04), (10, False, 9.9), (0.01, False, 0.005), (0.3, True, 0.2)],
)
def test_time_is_kept_back_for_the_reply(clock, allowed, is_busy, remaining):
    assert Deadline.for_reply_within(allowed, is_busy=is_busy, clock=clock).remaining == pytest.approx(remaining)


def test_a_stage_s_deadline_never_outlasts_the_caller_s(clock):
    deadline = Deadline(1, clock)
    clock.now = 0.75
    assert deadline.within(5).remaining == 0.25
    clock.now = 2
    assert deadline.remaining == 0


@pytest.mark.parametrize(("remaining", "budget"), [(2, 1), (0.45, 0.27), (0.1, 0.08), (math.inf, math.inf)])
def test_recall_gets_half_or_a_fair_time_if_that_can_be_spared(remaining, budget):
    assert budgets.recall_budget(remaining, channels=2) == pytest.approx(budget)


@pytest.mark.parametrize(("fair", "budget"), [(None, 0.65), (0.25, 0.5), (0.6, 0.62), (1.5, 0.8), (2.1, 1)])
def test_a_reranker_leaves_time_for_its_spare_unless_it_needs_most(fair, budget):
    assert budgets.budget_before_spare(1, fair) == pytest.approx(budget)


@given(remaining=seconds, fair=st.none() | seconds)
def test_no_budget_is_more_than_what_remains(remaining, fair):
    assert budgets.budget_before_spare(remaining, fair) <= remaining
    assert budgets.recall_budget(remaining, 2) <= remaining
    assert budgets.listing_budget(remaining) <= remaining


@pytest.mark.parametrize(
    ("usual", "allowed", "reason"),
    [
        (0.22, 0.2, Reason.DEADLINE),
        (0.22, 0.65, Reason.DEADLINE),
        (0.22, 0.67, Reason.TIMEOUT),
        (0.01, 0.24, Reason.DEADLINE),
    ],
)
async def test_a_dependency_is_blamed_only_after_a_fair_time(clock, usual, allowed, reason):
    async def answer():
        clock.now += usual

    async def time_out():
        raise TimeoutError

    timeouts = AdaptiveTimeout(5, clock)
    await timeouts.wait_for(answer, NO_DEADLINE)
    with pytest.raises(DependencyError) as caught:
        await timeouts.wait_for(time_out, Deadline(clock.now + allowed, clock))
    assert caught.value.reason is reason


async def test_an_old_measurement_no_longer_cuts_work(clock):
    async def answer():
        clock.now += 2

    timeouts = AdaptiveTimeout(5, clock)
    await timeouts.wait_for(answer, NO_DEADLINE, size=100)
    assert timeouts.expected(100) == 2
    clock.now += 11
    assert timeouts.expected(100) == 0


def test_a_burst_may_wait_longer_than_a_standing_queue_but_never_for_the_whole_deadline():
    assert budgets.admission_budget(0.5, queue_age=1) < budgets.admission_budget(0.5, queue_age=0.01) < 0.5
