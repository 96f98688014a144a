import asyncio
import random
import threading
import unicodedata

import pytest

from shortlist.pipeline.variety import most_marginally_relevant
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.work import Account, compute, current_account, finish_work, in_thread
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.v1 import retrieval_pb2
from shortlist.values.checkpoints import checkpoint
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError
from shortlist.wire import encoding


async def as_owner(owner, run, work):
    current_account.set(Account(owner))
    return await run(work)


async def test_quick_work_stays_on_the_loop_and_slow_or_long_work_does_not():
    def slow():
        checkpoint(slow=True)
        return threading.current_thread()

    def long():
        while threading.current_thread() is loop_thread:
            checkpoint()
        return threading.current_thread()

    loop_thread = threading.current_thread()
    assert await compute(threading.current_thread) is loop_thread
    assert await compute(slow) is not loop_thread
    assert await compute(long) is not loop_thread


async def test_one_owner_cannot_take_every_thread():
    release = threading.Event()
    stuck = [asyncio.create_task(as_owner("greedy", in_thread, release.wait)) for _ in range(50)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(as_owner("modest", in_thread, lambda: "served"), 5) == "served"
    finally:
        release.set()
    await asyncio.gather(*stuck)


async def test_endless_work_lets_its_own_owner_in_and_stops_with_its_caller():
    in_a_thread = threading.Event()

    def endless():
        checkpoint(slow=True)
        in_a_thread.set()
        while True:
            checkpoint()

    callers = [asyncio.create_task(as_owner("a", compute, endless)) for _ in range(10)]
    assert await asyncio.to_thread(in_a_thread.wait, 5)
    assert await asyncio.wait_for(as_owner("a", compute, lambda: "served"), 5) == "served"
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)
    # This would never return if any of them still ran.
    await asyncio.wait_for(finish_work(), 5)


@pytest.mark.parametrize("size", [100, 200_000])
def test_bytes_that_are_no_message_are_the_caller_s_error(size):
    with pytest.raises(InvalidArgumentError):
        encoding.parse(retrieval_pb2.RerankRequest, random.Random(1).randbytes(size))


@pytest.mark.parametrize("sentence", ["Renewing passports, v3.2.1. ", "差旅报销需要发票。"])
def test_a_long_text_is_analysed_in_many_pieces_and_loses_no_term(sentence):
    assert len(list(ANY_LANGUAGE.terms_by_piece(sentence * 20_000))) >= 10
    assert sorted(ANY_LANGUAGE.terms(sentence * 20_000)) == sorted(ANY_LANGUAGE.terms(sentence) * 20_000)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\uff9e\u0316\u0301"])
def test_normalising_never_meets_a_long_run_of_marks(monkeypatch, marks):
    """Its time grows with the square of a run's length."""
    normalize, longest_runs = unicodedata.normalize, []

    def watched(form, text):
        classes = "".join("m" if unicodedata.combining(normalize("NFKD", letter)[0]) else " " for letter in text)
        longest_runs.append(max(map(len, classes.split()), default=0))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", watched)
    assert "word" in ANY_LANGUAGE.terms(f"a{marks * 1_000} word")
    assert 0 < max(longest_runs) <= 31


def test_diversity_stops_at_the_deadline():
    documents = [Document(str(n), f"word{n}") for n in range(10)]
    assert most_marginally_relevant(documents, range(10, 0, -1), 0.5, 5, Deadline(0)) == [0]
