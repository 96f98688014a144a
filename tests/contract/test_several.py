"""Several collections in one query, boosts and synonyms, on every store."""

from tests.support.server import document, ids, reasons


def found(response):
    return [(hit.collection, hit.id) for hit in response.hits]


def test_collections_may_share_ids_and_sources_and_each_keeps_its_permissions(store):
    def pages(*texts, **first):
        return [
            document(str(at), text, source="guide.md", position=at, **(first if not at else {}))
            for at, text in enumerate(texts)
        ]

    wiki = store.collection(pages("apple secret", "apple pie", "wiki end", allowed_principals=["hr"]), embedder="mock")
    tickets = store.collection(pages("ticket start", "apple pie recipe"), store="embedded")
    fields = {
        "reranker": "witness",
        "neighbors": 1,
        "context": {"max_tokens": 200},
        "explain_ids": ["2"],
        "diversity": 0.1,
    }
    response = store.call("Retrieve", collections=[wiki, tickets], query="apple pie recipe", top_k=2, **fields)
    assert reasons(response) == []
    assert found(response) == [(tickets, "1"), (wiki, "1")]
    assert [[near.text for near in hit.neighbors] for hit in response.hits] == [["ticket start"], ["wiki end"]]
    cited = [(it.collection, list(it.passage_ids)) for it in response.context.citations]
    assert cited == [(tickets, ["0", "1"]), (wiki, ["1", "2"])]
    assert {it.collection for it in response.explanations if it.id == "2"} == {wiki, tickets}
    assert "secret" not in str(response)


def test_boosts_and_synonyms_are_saved_and_apply_at_once(store):
    name = store.collection(
        [document(id_, "Kubernetes 带薪假期", {"tier": tier}) for id_, tier in (("a", 2), ("b", 1))]
    )
    assert ids(store.retrieve(name, "k8s")) == []
    ranking = {
        "synonyms": [{"terms": ["k8s", "Kubernetes"]}, {"terms": ["PTO", "带薪假期"]}],
        "boosts": {"values": [{"field": "tier", "value": "1", "weight": 1}]},
    }
    store.call("UpdateCollection", name=name, ranking=ranking)
    assert ids(store.retrieve(name, "K8S")) == ids(store.retrieve(name, "pto")) == ["b", "a"]
    assert ids(store.retrieve(name, "k8s", boosts={})) == ["a", "b"]
