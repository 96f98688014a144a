"""What a hurried Rerank reads, when some of its scores are cached."""

import pytest

from shortlist.models.cache import Cache
from shortlist.models.guarded_reranker import GuardedReranker
from shortlist.models.protocol import Score, Scores
from shortlist.models.settings import LocalRerankerSettings
from shortlist.pipeline.rerank import rerank_documents
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.requests import RerankOptions, RerankRequest
from shortlist.values.results import Evidence

TEXTS = [f"Refund {n}. " + "Nothing of note happened. " * 40 for n in range(3)]


class BusyReranker:
    """Gives a whole text one score and an excerpt another."""

    model, independent = "busy", True

    def __init__(self, whole, excerpt):
        self.scores, self.has_time, self.is_down = (whole, excerpt), True, False

    async def has_time_for(self, query, texts, caller):
        return self.has_time

    async def score(self, query, texts, instruction, caller):
        if self.is_down:
            raise DependencyError(Reason.OVERLOADED, "the queue is too long")
        return Scores([Score(self.scores[text.read() not in TEXTS]) for text in texts], 0)


@pytest.fixture
def ask():
    chains = {}

    async def rerank(reranker, count):
        guarded = GuardedReranker("busy", reranker, LocalRerankerSettings(model="busy"), Cache("scores", 99))
        chain = chains.setdefault(reranker, RerankChain({"busy": guarded}, ["busy"]))
        request = RerankRequest("refund", [""] * count, TEXTS[:count], rerank=RerankOptions(min_score=0.5))
        return await rerank_documents(chain, request, Caller("", NO_DEADLINE))

    return rerank


async def test_a_document_that_failed_whole_does_not_come_back_by_its_excerpt(ask):
    await ask(reranker := BusyReranker(whole=-5, excerpt=5), 2)
    reranker.has_time = False
    assert [result.index for result in (await ask(reranker, 3)).results] == [2]


async def test_cached_scores_need_no_time(ask):
    await ask(reranker := BusyReranker(whole=5, excerpt=-5), 2)
    reranker.has_time, reranker.is_down = False, True
    answer = await ask(reranker, 2)
    assert len(answer.results) == 2
    assert answer.report.degradations == []


async def test_failing_excerpts_are_inconclusive_and_stay_out_in_an_outage(ask):
    reranker = BusyReranker(whole=5, excerpt=-5)
    reranker.has_time = False
    for is_down in (False, True):
        reranker.is_down = is_down
        answer = await ask(reranker, 2)
        assert answer.results == []
        assert answer.report.evidence is Evidence.INCONCLUSIVE
