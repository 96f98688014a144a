import asyncio
import time

import pytest

from shortlist.pipeline.recall import error_for
from shortlist.resilience.admission import LoopQueue
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.memory import Claim, Memory
from shortlist.values.errors import OverloadedError, Reason, TooLargeError, UnavailableError
from shortlist.values.limits import MIB


async def test_as_the_queue_grows_calls_are_hurried_and_then_refused_but_not_another_owner_s():
    queue = LoopQueue()

    async def call(owner, deadline=None):
        try:
            is_hurried = await queue.wait_turn(owner, deadline or Deadline(0.1, lambda: 0))
        except OverloadedError:
            return "refused"
        time.sleep(0.001)  # noqa: ASYNC251  (its work)
        return "hurried" if is_hurried else "in full"

    # It learns its pace from these.
    assert set(await asyncio.gather(*(call("busy", Deadline()) for _ in range(100)))) == {"in full"}
    *burst, other = await asyncio.gather(*(call("busy") for _ in range(100)), call("other"))
    assert list(dict.fromkeys(burst))[-2:] == ["hurried", "refused"]
    assert other == "in full"
    assert (await call("busy"), await call("busy", Deadline())) == ("hurried", "in full")
    await asyncio.sleep(1)
    assert await call("busy") == "in full"


def claimed(memory, owner, size):
    claim = Claim(memory)
    claim.assign(owner)
    claim.resize(size)
    return claim


async def test_one_owner_s_large_calls_leave_room_for_another_s_and_for_small_ones():
    memory, held = Memory(512 * MIB), []

    def fill(owner, size):
        with pytest.raises(OverloadedError):
            held.extend(claimed(memory, owner, size) for _ in range(1_000))

    for owner, size in (("a", 16 * MIB), ("b", 16 * MIB), *((f"c{n}", 3 * MIB) for n in range(9)), ("d", MIB)):
        fill(owner, size)
    assert {"a", "b", "d"} <= {claim.owner for claim in held}
    assert sum(claim.size for claim in held) < 512 * MIB
    for claim in held:
        claim.release()
    assert claimed(memory, "a", 300 * MIB)


def test_a_call_that_could_never_fit_is_not_told_to_retry():
    with pytest.raises(TooLargeError):
        claimed(Memory(512 * MIB), "a", 512 * MIB)


def test_a_recall_that_was_shed_in_one_channel_and_late_in_the_other_is_an_overload():
    assert error_for([Reason.OVERLOADED, Reason.DEADLINE]) is OverloadedError
    assert error_for([Reason.OVERLOADED, Reason.UNAVAILABLE]) is UnavailableError
