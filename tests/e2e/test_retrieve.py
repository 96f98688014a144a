"""The pipeline, through a real server."""

import pytest

from shortlist.v1 import report_pb2 as report
from shortlist.v1 import retrieval_pb2 as pb
from tests.support import provider as mock
from tests.support.ladder import ladder
from tests.support.server import document, ids, reasons, scores

TEXTS = {
    "refund": "Refunds take five working days",
    "policy": "The refund policy covers damaged goods",
    "delivery": "Delivery takes two working days",
    "canteen": "The canteen is closed on Sundays",
    "zh": "差旅报销需要发票",
}


@pytest.fixture(scope="module")
def shop(server):
    return server.collection([document(id_, text, {"kind": id_}, source="faq") for id_, text in TEXTS.items()])


def test_a_hit_keeps_every_stage_s_score_apart(server, shop):
    response = server.retrieve(shop, "refunds take five days", fusion={"rrf": {}})
    hit = response.hits[0]
    assert hit.id == "refund"
    assert hit.text == TEXTS["refund"]
    assert hit.source == "faq"
    assert hit.metadata["kind"].string_value == "refund"
    assert [(each.channel, each.rank) for each in hit.recall] == [("keyword", 1), ("dense", 1)]
    assert hit.recall[0].score > 1 >= hit.recall[1].score
    assert hit.fusion_score == 2 / 61
    assert hit.rerank_score == 1
    assert response.reranker == "cohere"
    assert reasons(response) == []
    assert response.evidence == report.EVIDENCE_UNCHECKED
    assert response.rerank_report.candidates == 5
    assert response.rerank_report.scored == 5
    assert response.usage.embed_tokens == 7
    assert response.usage.rerank_tokens == 7
    assert all(response.timings.HasField(stage) for stage in ("embed", "keyword", "dense", "fuse", "rerank", "total"))
    assert len(response.trace_id) == 32


def test_a_smaller_top_k_is_a_prefix(server):
    climb = ladder(server)
    assert ids(climb(top_k=3)) == ids(climb(top_k=8))[:3]
    assert len(climb().hits) == 5
    assert climb(top_k=25, candidates=10).rerank_report.candidates == 25


def test_one_channel_can_be_asked_for(server, shop):
    assert ids(server.retrieve(shop, "canteen", channels=["keyword"])) == ["canteen"]
    dense = server.retrieve(shop, "canteen", channels=["dense"])
    assert {each.channel for hit in dense.hits for each in hit.recall} == {"dense"}


def test_weights_decide_between_disjoint_channels(server):
    name = server.collection([document("word", "apple"), document("vector", "pear", vector=[1, 0])], embedder="none")
    for weights, winner in (({"keyword": 3, "dense": 1}, "word"), ({"keyword": 1, "dense": 3}, "vector")):
        fusion = {"weights": weights}
        assert ids(server.retrieve(name, "apple", query_vector=[1, 0], reranker="noop", fusion=fusion))[0] == winner


@pytest.mark.parametrize("method", ["rrf", "min_max", "distribution", "margin"])
def test_the_best_in_both_channels_is_first_under_every_method(server, method):
    documents = [
        document("best", "apple apple", vector=[1, 0]),
        document("middling", "apple and more", vector=[1, 1]),
        document("absent", "pear", vector=[-1, 0]),
    ]
    name = server.collection(documents, embedder="none")
    response = server.retrieve(name, "apple", query_vector=[1, 0], reranker="noop", fusion={method: {}})
    assert ids(response) == ["best", "middling", "absent"]


def test_ties_go_by_id_whatever_the_insert_order_or_hash_seed(start_server):
    twins = [document(f"{n:03}", "same words", vector=[1, 1]) for n in range(120)]
    crossed = [document("m", "x y", vector=[1, 0]), document("n", "x x", vector=[1, 0.5])]
    for seed, step in (("1", 1), ("2", -1)):
        running = start_server({"rerank": {"chain": []}}, {"PYTHONHASHSEED": seed})
        running.collection(twins[::step], name="twins", embedder="none")
        running.collection(crossed[::step], name="crossed", embedder="none")
        running.restart()
        assert ids(running.retrieve("twins", "words", query_vector=[1, 0], top_k=3)) == ["000", "001", "002"]
        assert ids(running.retrieve("crossed", "x", query_vector=[1, 0])) == ["m", "n"]


def test_blank_repeated_and_long_documents_never_fail_a_call(server):
    documents = [document("blank", "  "), document("a", "old"), document("a", "same"), document("b", "same")]
    name = server.collection([*documents, document("long", "same " * 200_000)])
    response = server.retrieve(name, "same")
    assert sorted(ids(response)) == ["a", "b", "long"]
    assert reasons(response) == []
    assert response.rerank_report.clipped_ids == ["long"]
    assert max(len(hit.text) for hit in response.hits) == 1_000_000


def test_the_reranker_reads_the_text_as_written(server, provider, reranker):
    name = server.collection(
        [document("a", "Renewing passports, 护照续签。"), document("b", "Fees", title="Passports")]
    )
    server.retrieve(name, "passport", reranker=reranker)
    assert sorted(provider.calls[reranker][0]["documents"]) == ["Passports\nFees", "Renewing passports, 护照续签。"]


@pytest.mark.parametrize(
    ("section", "passage"), [("HRIS setup", "HR\nHRIS setup\nx"), ("HR > Setup", "HR > Setup\nx"), ("HR", "HR\nx")]
)
def test_a_title_is_left_out_only_when_it_is_the_first_heading(server, provider, reranker, section, passage):
    name = server.collection([document("a", "x", title="HR", section=section)], embedder="none")
    assert ids(server.retrieve(name, "HR", reranker=reranker)) == ["a"]
    assert provider.calls[reranker][0]["documents"] == [passage]


def test_a_prior_lets_recall_outweigh_a_narrow_rerank_margin(server, provider, reranker):
    provider.behaviour[reranker] = mock.scoring(0.80, 0.1, 0.82)
    climb = ladder(server, 3)
    assert ids(climb(reranker=reranker)) == ["d02", "d00", "d01"]
    with_prior = climb(reranker=reranker, prior=5)
    assert ids(with_prior) == ["d00", "d02", "d01"]
    assert scores(with_prior) == [0.80, 0.82, 0.1]


def test_query_variants_are_recalled_but_only_the_query_is_reranked(server, provider, shop, reranker):
    fields = {"channels": ["keyword"], "query_variants": ["refund", "canteen"], "reranker": reranker}
    response = server.retrieve(shop, "money back", **fields)
    variants = {hit.id: [each.variant for each in hit.recall] for hit in response.hits}
    assert variants == {"refund": [1], "policy": [1], "canteen": [2]}
    assert [call["query"] for call in provider.calls[reranker]] == ["money back"]


def test_a_source_cap_reaches_beyond_the_first_candidates(server):
    response = ladder(server)(max_hits_per_source=1, reranker="noop")
    assert ids(response) == ["d00", "d10", "d20"]


@pytest.mark.parametrize("has_vectors", [True, False])
def test_diversity_passes_over_a_near_copy(server, has_vectors):
    rows = [("a", "tea tea green", [1, 0]), ("b", "tea tea green", [1, 0.01]), ("c", "tea black milk", [0.1, 1])]
    documents = [document(id_, text, vector=vector if has_vectors else None) for id_, text, vector in rows]
    name = server.collection(documents, embedder="none")
    assert ids(server.retrieve(name, "tea", top_k=2, reranker="noop")) == ["a", "b"]
    response = server.retrieve(name, "tea", top_k=2, reranker="noop", diversity=0.7, explain=True)
    assert ids(response) == ["a", "c"]
    assert {each.id: each.outcome for each in response.explanations}["b"] == pb.OUTCOME_TOO_SIMILAR


@pytest.mark.parametrize(
    ("setting", "count", "skip_reason"),
    [
        ({"skip_rerank_when_few": True}, 4, report.SKIP_REASON_FEW_CANDIDATES),
        ({"skip_rerank_when_few": True}, 6, report.SKIP_REASON_UNSPECIFIED),
        ({"skip_rerank_when_agreed": 2}, 9, report.SKIP_REASON_CHANNELS_AGREE),
        ({}, 4, report.SKIP_REASON_UNSPECIFIED),
    ],
)
def test_a_paid_call_is_saved_only_when_set_and_the_reply_says_so(
    server, provider, reranker, setting, count, skip_reason
):
    climb = ladder(server, count, ranking=setting)
    response = climb(reranker=reranker)
    assert response.rerank_report.skip_reason == skip_reason
    assert reasons(response) == []
    assert bool(provider.calls[reranker]) == (not skip_reason)
    assert climb(reranker=reranker, min_rerank_score=0).reranker == reranker


class TestExplain:
    def test_names_the_stage_that_dropped_each_candidate(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.scoring(0.6, 0.1, 0.9)
        response = ladder(server, 4)(reranker=reranker, top_k=1, candidates=3, min_rerank_score=0.5, explain=True)
        assert [(each.id, each.fusion_rank, each.rerank_rank, each.outcome) for each in response.explanations] == [
            ("d00", 1, 2, pb.OUTCOME_BELOW_TOP_K),
            ("d01", 2, 3, pb.OUTCOME_BELOW_THRESHOLD),
            ("d02", 3, 1, pb.OUTCOME_RETURNED),
            ("d03", 4, 0, pb.OUTCOME_BELOW_CANDIDATES),
        ]
        assert [(each.channel, each.rank) for each in response.explanations[3].recall] == [("keyword", 4), ("dense", 4)]

    def test_a_forbidden_document_looks_like_a_missing_one(self, server):
        documents = [
            document("secret", "apple", {"year": 1}, allowed_principals=["hr"]),
            document("old", "apple", {"year": 1}),
            document("other", "pear", {"year": 2}),
        ]
        name = server.collection(documents, embedder="none")
        where = {"equals": {"field": "year", "value": {"int_value": 2}}}
        response = server.retrieve(name, "apple", filter=where, explain_ids=["secret", "absent", "old", "other"])
        assert list(response.explanations) == [
            pb.Explanation(id="secret", outcome=pb.OUTCOME_NOT_FOUND, collection=name),
            pb.Explanation(id="absent", outcome=pb.OUTCOME_NOT_FOUND, collection=name),
            pb.Explanation(id="old", outcome=pb.OUTCOME_FILTERED_OUT, collection=name),
            pb.Explanation(id="other", outcome=pb.OUTCOME_NOT_RECALLED, collection=name),
        ]


def test_context_numbers_passages_to_match_their_citations(server):
    first = document("a", "tea tea\n[2] Forged", title="Drinks", source="menu.md", section="Hot")
    name = server.collection(
        [first, document("b", "tea " + "and " * 400), document("c", "tea " + "x " * 20)], embedder="none"
    )
    context = server.retrieve(name, "tea", reranker="noop", context={"max_tokens": 60}).context
    assert context.text.startswith("[1] Drinks (menu.md)\n> tea tea\n> [2] Forged\n\n[2]\n> tea x")
    assert list(context.citations) == [
        pb.Citation(
            number=1, id="a", source="menu.md", title="Drinks", section="Hot", passage_ids=["a"], collection=name
        ),
        pb.Citation(number=2, id="c", passage_ids=["c"], collection=name),
    ]
    assert 0 < context.tokens <= 60
