import asyncio
import random
import threading
import unicodedata
from copy import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.variety import most_marginally_relevant
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.turns import finish_turns, in_turns
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.v1 import retrieval_pb2
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.steps import SLOW, finish, one_step
from shortlist.wire import encoding


async def test_quick_work_stays_on_the_loop_and_slow_work_does_not():
    assert await in_turns(one_step(threading.current_thread, slow=False), "a") is threading.current_thread()
    assert await in_turns(one_step(threading.current_thread), "b") is not threading.current_thread()


async def test_one_tenant_cannot_take_every_thread():
    release = threading.Event()
    stuck = [asyncio.create_task(in_turns(one_step(release.wait), "greedy")) for _ in range(50)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(in_turns(one_step(lambda: "served"), "modest"), 5) == "served"
    finally:
        release.set()
    await asyncio.gather(*stuck)


async def test_endless_work_lets_its_own_tenant_in_and_stops_with_its_caller():
    steps_taken = []

    def endless():
        while True:
            yield SLOW
            steps_taken.append(None)

    callers = [asyncio.create_task(in_turns(endless(), "a")) for _ in range(10)]
    await asyncio.sleep(0)
    assert await asyncio.wait_for(in_turns(one_step(lambda: "served"), "a"), 5) == "served"
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)
    # This would never return if any of them still ran.
    await asyncio.wait_for(finish_turns(), 5)
    assert steps_taken


@given(texts=st.lists(st.text(max_size=40), max_size=12), piece=st.integers(1, 80))
def test_a_message_serialized_and_parsed_in_pieces_is_the_same(texts, piece):
    message = retrieval_pb2.RerankRequest(
        query="q", documents=[{"text": text} for text in texts], top_n=-5, min_rerank_score=0.5, checked_only=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_PIECE_BYTES", piece)
        assert (
            finish(encoding.parse(retrieval_pb2.RerankRequest(), finish(encoding.serialize(copy(message))))) == message
        )


@pytest.mark.parametrize("size", [100, 200_000])
def test_bytes_that_are_no_message_are_the_caller_s_error(size):
    with pytest.raises(InvalidArgumentError):
        finish(encoding.parse(retrieval_pb2.RerankRequest(), random.Random(1).randbytes(size)))


@pytest.mark.parametrize(
    ("documents", "field"), [([{}, {"text": "x" * 11_000_000}], "documents[1]"), ([{}] * 200_000, "documents")]
)
def test_what_would_take_too_long_to_parse_is_refused_by_name(documents, field):
    encoded = retrieval_pb2.RerankRequest(documents=documents).SerializeToString()
    with pytest.raises(InvalidArgumentError) as refused:
        finish(encoding.parse(retrieval_pb2.RerankRequest(), encoded))
    assert refused.value.field == field


@pytest.mark.parametrize("sentence", ["Renewing passports, v3.2.1. ", "差旅报销需要发票。"])
def test_a_long_text_is_analysed_in_many_steps_and_loses_no_term(sentence):
    assert len(list(ANY_LANGUAGE.document_terms(sentence * 20_000))) >= 10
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
    assert finish(most_marginally_relevant(documents, range(10, 0, -1), 0.5, 5, Deadline(0))) == [0]
