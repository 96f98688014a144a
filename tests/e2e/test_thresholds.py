"""A hit that the model scored below the threshold is never returned."""

import pytest

from shortlist.v1 import report_pb2 as report
from tests.support import provider as mock
from tests.support.ladder import ladder
from tests.support.server import Server, document, ids, reasons, refusal, scores


def test_it_is_held_against_the_rerank_score_only(server, provider, reranker):
    name = server.collection([document("a", "text", vector=[0.3, 0.954])], embedder="none")
    provider.behaviour[reranker] = mock.scoring(0.9)
    response = server.retrieve(name, "other", query_vector=[1, 0], reranker=reranker, min_rerank_score=0.6)
    assert scores(response) == [0.9]
    assert response.evidence == report.EVIDENCE_SUFFICIENT
    assert response.hits[0].recall[0].score == pytest.approx(0.3, abs=1e-3)


def test_the_best_of_a_bad_lot_is_not_rescaled(server, provider, reranker):
    provider.behaviour[reranker] = mock.scoring(0.04, 0.02, 0.01)
    response = ladder(server, 3)(reranker=reranker, min_rerank_score=0.5)
    assert ids(response) == []
    assert response.evidence == report.EVIDENCE_INSUFFICIENT


def test_it_removes_a_hit_that_only_dense_recall_found(server):
    name = server.collection([document("soup", "Simmer the onions gently")])
    [hit] = server.retrieve(name, "kernel panic").hits
    assert [each.channel for each in hit.recall] == ["dense"]
    assert hit.fusion_score > 0 == hit.rerank_score
    assert ids(server.retrieve(name, "kernel panic", min_rerank_score=0.1)) == []


def test_it_is_not_met_when_nothing_is_recalled(server):
    response = server.retrieve(server.collection(), "zebra", channels=["keyword"], min_rerank_score=0.1)
    assert response.evidence == report.EVIDENCE_INSUFFICIENT
    assert response.rerank_report.skip_reason == report.SKIP_REASON_NOTHING_TO_RERANK


@pytest.mark.parametrize(("scored", "expected"), [(14, []), (3, ["d03", "d04"])])
def test_with_depth_lost_only_the_unscored_of_the_top_k_come_back(server, provider, reranker, scored, expected):
    provider.behaviour[reranker] = mock.scoring(*[0.1] * scored)
    climb = ladder(server)
    response = climb(reranker=reranker, min_rerank_score=0.5, bypass_cache=True)
    assert ids(response) == expected
    assert response.evidence == report.EVIDENCE_INCONCLUSIVE
    assert ids(climb(reranker=reranker, min_rerank_score=0.5, bypass_cache=True, checked_only=True)) == []


def test_a_cached_failure_does_not_come_back_in_an_outage(server, provider, reranker):
    provider.behaviour[reranker] = mock.scoring(*[0.1] * 5)
    climb = ladder(server)
    climb(reranker=reranker, min_rerank_score=0.5, candidates=5)
    provider.behaviour[reranker] = mock.reply("", 503)
    response = climb(reranker=reranker, min_rerank_score=0.5, candidates=6)
    assert ids(response) == []
    assert response.evidence == report.EVIDENCE_INCONCLUSIVE


def test_a_failure_that_follows_a_late_batch_does_not_come_back_as_unscored(server, provider):
    """TEI takes 32 texts a call. The second call hangs, and the third is answered."""

    async def second_batch_hangs(body, request):
        return await (mock.hang if "gap 32" in body["texts"] else mock.tei)(body, request)

    provider.behaviour["tei"] = second_batch_hangs
    try:
        response = server.rerank("q", [f"gap {n}" for n in range(70)], reranker="tei", min_rerank_score=0.5, timeout=1)
    finally:
        del provider.behaviour["tei"]
    assert ids(response) == [str(n) for n in range(32, 64)]


@pytest.mark.parametrize("query", ["onions unrelated words", "zebra"])
def test_with_a_channel_lost_it_is_inconclusive(server, provider, embedder, query):
    name = server.collection([document("soup", "Simmer the onions gently")], embedder=embedder)
    provider.behaviour[embedder] = mock.reset
    response = server.retrieve(name, query, min_rerank_score=0.9)
    assert ids(response) == []
    assert response.evidence == report.EVIDENCE_INCONCLUSIVE
    assert server.retrieve(name, "onions", min_rerank_score=0.9).evidence == report.EVIDENCE_SUFFICIENT


def test_a_caller_can_ask_for_nothing_rather_than_unchecked_hits(server, provider, reranker):
    provider.behaviour[reranker] = mock.reset
    asked = {"reranker": reranker, "min_rerank_score": 0.5}
    assert ids(server.rerank("q", ["a"], **asked)) == ["0"]
    response = server.rerank("q", ["a"], checked_only=True, **asked)
    assert ids(response) == []
    assert response.evidence == report.EVIDENCE_INCONCLUSIVE
    assert reasons(response) == ["unavailable"]
    for pointless in ({}, {"reranker": "noop", "min_rerank_score": 0.5}):
        assert refusal(server.rerank, "q", ["a"], checked_only=True, **pointless)[:2] == (
            "INVALID_ARGUMENT",
            "checked_only",
        )


def test_a_collection_s_applies_to_the_chain_until_a_request_overrides_it(server):
    climb = ladder(server, 3, ranking={"min_rerank_score": 2})
    assert climb().evidence == report.EVIDENCE_INSUFFICIENT
    assert climb(min_rerank_score=0).evidence == report.EVIDENCE_SUFFICIENT
    assert climb(reranker="tei").evidence == report.EVIDENCE_UNCHECKED


def test_a_named_reranker_s_settings_apply_whenever_it_answers_and_never_otherwise(provider, reranker, tmp_path):
    rerankers = {"first": provider.settings(reranker), "spare": provider.settings(f"{reranker}-spare")}
    with Server(tmp_path, {"rerank": {"chain": ["first", "spare"]}, "rerankers": rerankers}) as running:
        climb = ladder(running, 3, ranking={"rerankers": {"spare": {"min_rerank_score": 2, "prior": 7}}})
        assert climb().evidence == report.EVIDENCE_UNCHECKED
        assert climb().rerank_report.prior == 0
        assert climb(reranker="spare").evidence == report.EVIDENCE_INSUFFICIENT
        provider.behaviour[reranker] = mock.reset
        as_spare = climb(bypass_cache=True, min_rerank_score=0)
        assert as_spare.evidence == report.EVIDENCE_INSUFFICIENT
        assert as_spare.rerank_report.prior == 7
