"""Boosts, synonyms and several collections, with the real models and with faults."""

import json
from datetime import date, timedelta

import pytest

from shortlist.values import limits
from shortlist_client import Client
from tests.support import provider as mock
from tests.support.server import document, ids, reasons, refusal, scores

RECENT = {"recency": {"field": "updated", "half_life_days": 365}}


def dated(id_, text, years_ago):
    return document(id_, text, {"updated": str(date.today() - timedelta(days=365 * years_ago))})


@pytest.fixture(scope="module", params=[(90, 110, 140), (140, 110, 90)])
def policies(server, request):
    """Whichever wording the models prefer, it is not the newest in both."""
    policy = "Travel policy. Staff may claim up to {} euros a night for a hotel."
    ages = {"old": 6, "mid": 4, "new": 1}
    documents = [dated(id_, policy.format(sum_), ages[id_]) for id_, sum_ in zip(ages, request.param, strict=True)]
    documents.append(dated("parking", "Parking permits are issued by reception.", 8))
    documents.append(dated("party", "The staff party is at the reception.", 0))
    return server.collection(documents, embedder="granite-multilingual")


@pytest.mark.parametrize("reranker", ["multilingual", "english", "noop"])
def test_the_newest_of_like_policies_comes_first_but_an_old_answer_beats_a_new_irrelevance(server, policies, reranker):
    question = "How much can I claim for a hotel?"
    plain = server.retrieve(policies, question, reranker=reranker)
    boosted = server.retrieve(policies, question, reranker=reranker, boosts=RECENT, explain=True)
    assert ids(boosted)[0] == "new"
    assert set(ids(boosted)[:3]) == {"old", "mid", "new"}
    assert dict(zip(ids(plain), scores(plain), strict=True)) == dict(zip(ids(boosted), scores(boosted), strict=True))
    assert {it.id: it.boost for it in boosted.explanations}["new"] == pytest.approx(2, abs=0.01)
    assert (
        ids(server.retrieve(policies, "Who issues parking permits?", reranker=reranker, boosts=RECENT))[0] == "parking"
    )


def test_a_boost_brings_a_document_among_the_candidates_but_never_over_a_threshold(server):
    documents = [document(f"d{n:02}", "apple pie") for n in range(30)] + [document("z", "apple pie", {"pinned": True})]
    name = server.collection([*documents, document("weak", "apple", {"pinned": True})], embedder="none")
    pinned = {"values": [{"field": "pinned", "value": "true", "weight": 10}]}
    assert "z" not in ids(server.retrieve(name, "apple pie"))
    hits = ids(server.retrieve(name, "apple pie", boosts=pinned, min_rerank_score=0.9, top_k=40))
    assert (hits[0], "weak" in hits) == ("z", False)
    assert ids(server.retrieve(name, "apple pie", boosts=pinned))[0] == "z"


def test_synonyms_help_the_reranker_too(server):
    name = server.collection(
        [document("a", "员工每年可享受十五天鸽子假。"), document("b", "Restart Zephyr with its console.")],
        embedder="none",
    )
    questions = {"年假有几天": "a", "how do I restart the billing engine": "b"}

    def ask(question):
        return server.retrieve(name, question, reranker="multilingual")

    before = [scores(ask(question))[0] for question in questions]
    groups = [{"terms": ["年假", "鸽子假"]}, {"terms": ["Zephyr", "billing engines"]}]
    server.cli("collections", "update", name, json.dumps({"synonyms": groups}))
    for (question, answer), unaided in zip(questions.items(), before, strict=True):
        assert ids(response := ask(question))[0] == answer
        assert scores(response)[0] > max(unaided, 0.5)
    assert response.expanded_query == "how do I restart the billing engine (Zephyr)"


def test_a_synonym_does_not_lower_the_score_of_a_passage_in_the_query_s_own_words(server):
    name = server.collection([document("a", "An upstream does load balancing over its nodes.")], embedder="none")
    before = scores(server.retrieve(name, "what is load balancing", reranker="multilingual"))
    server.call("UpdateCollection", name=name, ranking={"synonyms": [{"terms": ["LB", "load balancing"]}]})
    assert scores(server.retrieve(name, "what is load balancing", reranker="multilingual")) == before
    assert server.retrieve(name, "what is LB", reranker="multilingual").hits[0].text.count("LB") == 0


def test_synonyms_are_marked_only_for_as_long_as_the_deadline_allows(server):
    documents = [document(str(n), f"{n}" + "员工的带薪假期五天" * 900) for n in range(200)]
    name = server.collection(documents, embedder="none", ranking={"synonyms": [{"terms": ["年假", "带薪假期"]}]})
    response = server.retrieve(name, "年假", candidates=200, timeout=1)
    assert response.hits
    assert reasons(response) == ["deadline"]


def test_a_collection_that_is_down_is_a_degradation_unless_all_are(server, provider, embedder):
    well, sick = (server.collection([document("a", "apple")], embedder=name) for name in ("mock", embedder))
    provider.behaviour[embedder] = mock.hang
    with Client(server.address) as client:
        answer = client.retrieve([sick, well], "apple", channels=["dense"], timeout=1)
        assert [hit.collection for hit in answer.hits] == [well]
        assert answer.reranker == "cohere"
        assert (answer.degradations[-1].stage, answer.degradations[-1].dependency) == ("collection", sick)
    provider.behaviour[embedder] = mock.reset
    twin = server.collection(embedder=embedder)
    assert refusal(server.call, "Retrieve", collections=[sick, twin], query="x", channels=["dense"])[0] == "UNAVAILABLE"
    assert refusal(server.call, "Retrieve", collections=[well, "missing"], query="x")[:2] == (
        "NOT_FOUND",
        "collections",
    )


def test_a_corpus_split_in_two_of_one_embedder_is_recalled_as_it_was_whole(server):
    documents = [document(f"d{n}", " ".join(f"w{n * step % 17}" for step in range(1, 9))) for n in range(1, 17)]
    whole, *halves = (server.collection(part) for part in (documents, documents[::2], documents[1::2]))
    fields = {"query": "w3 w5", "channels": ["dense"], "reranker": "noop", "top_k": 16}
    expected, split = (
        server.call("Retrieve", collection=whole, **fields),
        server.call("Retrieve", collections=halves, **fields),
    )
    assert reasons(split) == []
    assert [hit.recall[0].score for hit in split.hits] == [hit.recall[0].score for hit in expected.hits]
    assert f"{halves[1]}: d" in server.cli("search", ",".join(halves), "w3 w5").stdout


def test_a_small_collection_about_the_word_is_not_crowded_out_and_has_its_own_source_cap(server):
    guides = server.collection(
        [document(f"g{n}", f"vpn guide {n}", source="README.md") for n in range(5)], embedder="none"
    )
    others = [document(f"o{n}", f"note {n} " + "vpn" * (n < 25), source="README.md") for n in range(225)]
    names = [server.collection(others, embedder="none"), guides, server.collection(embedder="none")]
    fields = {"collections": names, "query": "vpn guide", "reranker": "noop"}
    assert {hit.collection for hit in server.call("Retrieve", **fields).hits} == set(names[:2])
    capped = server.call("Retrieve", max_hits_per_source=1, **fields)
    assert [hit.source for hit in capped.hits] == ["README.md"] * 2


@pytest.mark.parametrize(
    ("ranking", "field"),
    [
        ({"synonyms": [{"terms": ["alone"]}]}, "ranking.synonyms[0].terms"),
        ({"synonyms": [{"terms": ["a", "--"]}]}, "ranking.synonyms[0].terms[1]"),
        ({"boosts": {"recency": {"field": "at"}}}, "ranking.boosts.recency.half_life_days"),
        ({"boosts": {"values": [{"field": "a", "weight": 11}]}}, "ranking.boosts.values[0].weight"),
        ({"fusion": {"dense_spread": 1e-300}}, "ranking.fusion.dense_spread"),
    ],
)
def test_a_bad_setting_is_named(server, ranking, field):
    assert refusal(server.collection, ranking=ranking)[:2] == ("INVALID_ARGUMENT", field)


def test_search_cuts_no_id_or_outcome_from_an_explanation_and_keeps_a_table_s_rows_apart(server):
    id_ = "a-long-file-name-" * 4 + "#0123456789abcdef"
    name = server.collection([document(id_, "City | Limit\nOslo | 900", title="Hotels")], embedder="none")
    shown = server.cli("search", name, "oslo", "--explain", env={"COLUMNS": "80"}).stdout
    assert any(id_ in line and "returned" in line for line in shown.splitlines())
    assert not any("Limit" in line and "Oslo" in line for line in shown.splitlines())


def test_long_queries_over_many_collections_are_refused_beyond_a_limit(server):
    names = [server.collection([document("a", "apple")], embedder="none") for _ in range(limits.SEARCHED_COLLECTIONS)]
    longest = "apple".ljust(limits.QUERY)
    assert server.call("Retrieve", collections=names, query=longest, query_variants=[longest]).hits
    refused = refusal(server.call, "Retrieve", collections=names, query=longest, query_variants=[longest] * 2)
    assert refused[:2] == ("INVALID_ARGUMENT", "query_variants")
