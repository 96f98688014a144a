"""Reindexing, on every store."""

from tests.support.reindexing import Model, described, reindex
from tests.support.server import document, ids, refusal


def test_it_keeps_every_write_and_shows_nothing_forbidden_while_it_changes_the_embedder(store):
    name = store.collection([document(f"d{n}", f"passage {n}") for n in range(100)], ranking={"candidates": 7})
    model = Model([store], name, count=10)
    with model.running():
        done = reindex(store, name, embedder="mock")
    model.check(store)
    assert model.writes > 5
    assert (done.embedder, done.dimensions, done.ranking.candidates) == ("mock", 8, 7)
    assert [it.name for it in store.call("ListCollections").collections].count(name) == 1
    assert len(store.retrieve(name, "passage", channels=["dense"], top_k=200).hits) >= 100
    assert refusal(store.call, "CreateCollection", name=name)[0] == "ALREADY_EXISTS"
    store.call("DeleteCollection", name=name)
    assert refusal(store.retrieve, name, "passage")[0] == "NOT_FOUND"


def test_it_moves_between_stores_with_everything_and_embeds_nothing(store, provider):
    secret = document("s", "pay scale", {"n": 2**63 - 1}, allowed_principals=["hr"], source="a.md", position=3)
    name = store.collection([secret, document("blank"), document("p", "apple")], embedder="mock", store="embedded")
    store.upsert(name, [document("p", "pear")], tenant="acme")
    token = store.call("ListDocuments", collection=name, page_size=1).next_page_token
    before, embedded = store.documents(name, principals=["hr"]), len(provider.calls["mock"])

    assert reindex(store, name, store=store.kind).store == described(store, name).store == store.kind
    assert len(provider.calls["mock"]) == embedded
    assert sorted(store.documents(name, principals=["hr"]), key=str) == sorted(before, key=str)
    assert ids(store.retrieve(name, "pay scale", channels=["dense"], principals=["hr"])) == ["s", "p"]
    assert [hit.text for hit in store.retrieve(name, "pear", tenant="acme").hits] == ["pear"]
    assert store.call("ListTenants", collection=name).has_held_restricted
    assert "reindexed" in refusal(store.call, "ListDocuments", collection=name, page_token=token)[2]


def test_it_can_change_the_language_and_keeps_it_otherwise(store):
    name = store.collection([document("a", "die Häuser")], language="en")
    assert reindex(store, name).language == "en"
    assert ids(store.retrieve(name, "Haus")) == []
    assert reindex(store, name, language="de").language == "de"
    assert ids(store.retrieve(name, "Haus")) == ["a"]
