import pytest

from tests.support.server import document, ids, refusal

EVERY_KIND = {
    "text": '报销 "quoted" \\ \'; --',
    "largest": 2**63 - 1,
    "smallest": -(2**63),
    "double": 1.0,
    "flag": False,
    "list": [1, "two", 3.5, True],
    "empty": [],
    "a.dotted key": "",
}


def get(store, name, *wanted, **fields):
    return list(store.call("GetDocuments", collection=name, ids=wanted, **fields).documents)


def found_by_both(store, name, word, vector=(1, 0), **fields):
    """What each channel finds by itself."""
    return [
        sorted(ids(store.retrieve(name, word, query_vector=vector, channels=[channel], top_k=50, **fields)))
        for channel in ("keyword", "dense")
    ]


def test_only_an_export_returns_vectors(store):
    name = store.collection([document("a", "apple", vector=[1, 0])])
    assert [list(found.vector) for found in (*get(store, name, "a"), *store.documents(name))] == [[], []]
    [exported] = (found for part in store.call("ExportCollection", name=name) for found in part.documents)
    assert exported.vector == [1, 0]


def test_a_document_comes_back_as_it_was_written(store):
    labels = {"title": "标题", "source": "a/b.md", "section": "A > B", "origin": "/a/b.md", "allowed_principals": ["x"]}
    written = document("id/with:odd 字符?#\0", "Text\0 with\r\na NUL 🙂", EVERY_KIND, **labels)
    name = store.collection([written, document("bare")])
    assert get(store, name, "missing", "bare", written.id, "bare", principals=["x"]) == [document("bare"), written]


def test_writes_hold_in_both_channels_once_acknowledged(store):
    name = store.collection([document("a", "apple", vector=[1, 0]), document("b", "apple", vector=[1, 1])])
    assert found_by_both(store, name, "apple") == [["a", "b"], ["a", "b"]]
    store.upsert(name, [document("a", "pear")])
    assert found_by_both(store, name, "apple") == [["b"], ["b"]]
    store.upsert(name, [document("b", "apple", vector=[1, 1], allowed_principals=["hr"])])
    assert found_by_both(store, name, "apple") == [[], []]
    assert found_by_both(store, name, "apple", principals=["hr"]) == [["b"], ["b"]]
    assert store.call("DeleteDocuments", collection=name, ids=["b", "b", "missing"]).deleted == 1
    assert found_by_both(store, name, "apple", principals=["hr"]) == [[], []]
    assert store.call("GetCollection", name=name).document_count == 1


def test_an_empty_collection_answers_with_nothing(store):
    name = store.collection()
    assert found_by_both(store, name, "apple") == [[], []]
    assert store.documents(name) == []
    assert get(store, name, "a") == []
    assert store.call("DeleteDocuments", collection=name, ids=["a"]).deleted == 0


def test_dense_scores_are_cosines(store):
    name = store.collection([document(id_, vector=v) for id_, v in (("a", [3, 4]), ("b", [-5, 0]), ("c", [9, 0]))])
    hits = store.retrieve(name, "x", query_vector=[2, 0], channels=["dense"]).hits
    assert [hit.id for hit in hits] == ["c", "a", "b"]
    assert [hit.recall[0].score for hit in hits] == pytest.approx([1, 0.6, -1], abs=1e-3)


def test_a_rejected_batch_changes_nothing(store):
    name = store.collection([document("a", "old", vector=[1, 0])])
    batch = [document("a", "new", vector=[1, 0]), document("b", "new", vector=[1, 0, 0])]
    assert refusal(store.upsert, name, batch)[:2] == ("INVALID_ARGUMENT", "documents[1].vector")
    assert store.documents(name) == [document("a", "old")]


def test_only_changed_text_is_embedded_again(store):
    name = store.collection([document("a", "apple"), document("b", "pear")], embedder="mock")
    reply = store.upsert(name, [document("a", "apple", {"new": 1}), document("b", "plum"), document("c", " ")])
    assert reply.upserted == 3
    assert reply.embedded == 1
    assert ids(store.retrieve(name, "apple", channels=["dense"])) == ["a", "b"]


def test_pages_cover_everything_once_despite_writes(store):
    name = store.collection([document(f"d{n:02}", "text") for n in range(25)])
    first = store.call("ListDocuments", collection=name, page_size=10)
    store.upsert(name, [document(first.documents[0].id, "changed")])
    store.call("DeleteDocuments", collection=name, ids=[first.documents[-1].id])
    second = store.call("ListDocuments", collection=name, page_size=15, page_token=first.next_page_token)
    assert sorted(each.id for each in [*first.documents, *second.documents]) == [f"d{n:02}" for n in range(25)]
    assert second.next_page_token == ""
    assert refusal(store.call, "ListDocuments", collection=name, page_token="?")[:2] == (
        "INVALID_ARGUMENT",
        "page_token",
    )


def test_a_page_of_large_documents_stays_under_the_default_message_limit(store):
    name = store.collection([document(str(n), "word " * 200_000) for n in range(5)])
    assert store.call("ListDocuments", collection=name).ByteSize() < 4 * 2**20
    assert len(store.documents(name)) == 5


def test_a_collection_remembers_that_it_held_restricted_text_or_another_tenant_s(store):
    name = store.collection([document("open", "x"), document("blank", allowed_principals=["hr"])])

    def has_held():
        reply = store.call("ListTenants", collection=name)
        return {"restricted": reply.has_held_restricted, "other tenants": reply.has_held_other_tenants}

    assert has_held() == {"restricted": False, "other tenants": False}
    store.upsert(name, [document("a", "x")], tenant="other")
    assert has_held() == {"restricted": False, "other tenants": True}
    store.upsert(name, [document("a", "x", allowed_principals=["hr"])], tenant="other")
    store.call("DeleteDocuments", collection=name, tenant="other", ids=["a"])
    store.call("UpdateCollection", name=name)
    assert has_held() == {"restricted": True, "other tenants": True}


def test_the_manifest_lists_a_file_s_restricted_documents_without_text(store):
    documents = [document("a", "secret", origin="/f", allowed_principals=["hr"]), document("b", "x", origin="/g")]
    name = store.collection(documents)
    [entry] = store.call("ListManifest", collection=name, origin="/f").entries
    assert entry.id == "a"
    assert entry.origin == "/f"
    assert entry.allowed_principals == ["hr"]
    assert [each.id for each in store.call("ListManifest", collection=name, ids=["b", "z"]).entries] == ["b"]
    store.upsert(name, documents[1:], tenant="other")
    tenants = [store.call("ListTenants", collection=name, origin=origin).tenants for origin in ("", "/f", "/h")]
    assert tenants == [["", "other"], [""], []]


def test_a_delete_by_filter_reaches_restricted_documents_of_one_tenant(store):
    documents = [document("a", "", {"n": 1}, allowed_principals=["hr"]), document("b", "", {"n": 1}), document("c")]
    name = store.collection(documents)
    store.upsert(name, documents, tenant="other")
    assert store.call("DeleteDocuments", collection=name, filter={"exists": {"field": "n"}}).deleted == 2
    assert [len(store.documents(name, tenant=tenant, principals=["hr"])) for tenant in ("", "other")] == [1, 3]


def test_an_export_has_every_tenant_permission_and_vector(store):
    secret, bare = document("a", "x", EVERY_KIND, allowed_principals=["hr"], vector=[0.6, 0.8]), document("a", "y")
    name = store.collection([secret], ranking={"candidates": 7})
    store.upsert(name, [bare], tenant="租户")
    header, *parts = store.call("ExportCollection", name=name)
    assert header.collection.dimensions == 2
    assert header.collection.ranking.candidates == 7
    assert {part.tenant: list(part.documents) for part in parts} == {"": [secret], "租户": [bare]}


def test_a_collection_s_life(store):
    name = store.collection([document("a", "apple", vector=[1, 0])], name="手册.V-1", language="zh")
    assert refusal(store.collection, name=name)[:2] == ("ALREADY_EXISTS", "name")
    store.call("UpdateCollection", name=name, ranking={"fusion": {"min_max": {}}, "prior": 0})
    store.restart()
    [saved] = [each for each in store.call("ListCollections").collections if each.name == name]
    assert saved.language == "zh"
    assert saved.store == store.kind
    assert saved.dimensions == 2
    assert saved.default_fusion.WhichOneof("method") == "min_max"
    assert saved.ranking.rerankers[saved.reranker].HasField("prior")
    assert found_by_both(store, name, "apple") == [["a"], ["a"]]
    store.call("DeleteCollection", name=name)
    assert refusal(store.retrieve, name, "apple")[:2] == ("NOT_FOUND", "collection")
    store.collection([document("b", "apple", vector=[1, 0, 0])], name=name)
    assert found_by_both(store, name, "apple", [1, 0, 0]) == [["b"], ["b"]]
