"""Files on every store."""

import json

from tests.support import office
from tests.support.reindexing import finished
from tests.support.server import document, ids, refusal

PAGE = "# Policy\n\n## Travel\n\nBook through the desk.\n\n## Leave\n\nStaff have 25 days.\n"
TEXTS = ["Book through the desk.", "Staff have 25 days."]


def rows(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_file_is_put_replaced_restricted_moved_and_deleted(store):
    name = store.collection(embedder="mock")
    put = store.put(name, "hr/policy.md", PAGE, modified="2026-05-01T00:00:00Z")
    assert (put.embedded, put.file.passages, put.file.public, put.file.size) == (2, 2, True, len(PAGE))
    assert store.put(name, "hr/policy.md", PAGE).file == put.file
    where = {"equals": {"field": "file_type", "value": {"string_value": "md"}}}
    hit = store.retrieve(name, "leave", filter=where, channels=["keyword"]).hits[0]
    assert (hit.source, hit.metadata["file_modified"].string_value) == ("hr/policy.md", "2026-05-01T00:00:00Z")

    put = store.put(name, "hr/policy.md", PAGE.replace("25", "30"))
    assert (put.embedded, put.removed, store.texts(name)) == (1, 1, [TEXTS[0], "Staff have 30 days."])

    assert store.update(name, "hr/policy.md", principals=["hr"]).embedded == 0
    assert store.texts(name) == store.paths(name) == ids(store.retrieve(name, "leave")) == []
    assert refusal(store.call, "GetFile", collection=name, path="hr/policy.md")[:2] == ("NOT_FOUND", "path")
    store.put(name, "hr/policy.md", PAGE)
    assert (store.texts(name), store.texts(name, "hr")) == ([], TEXTS)

    assert store.update(name, "hr/policy.md", move_to="old/policy.md").embedded == 0
    assert store.paths(name, principals=["hr"]) == store.paths(name, all=True) == ["old/policy.md"]
    hits = store.retrieve(name, "leave", principals=["hr"], channels=["dense"], neighbors=1).hits
    assert [(hit.source, len(hit.neighbors)) for hit in hits] == [("old/policy.md", 1)] * 2

    assert store.call("DeleteFile", collection=name, path="old/policy.md").removed == 2
    assert store.texts(name, "hr") == store.paths(name, all=True) == []


def test_records_are_in_no_count_listing_or_search(store):
    name = store.collection()
    store.put(name, "a.txt", "apple", tenant="acme")
    assert store.call("ListTenants", collection=name).tenants == ["acme"]
    assert [store.call("GetCollection", name=name, tenant=it).document_count for it in ("acme", "")] == [1, 0]
    assert store.paths(name, all=True) == []
    assert refusal(store.documents, name, tenant="\x1fshortlist files acme")[:2] == ("INVALID_ARGUMENT", "tenant")


def test_a_file_that_cannot_be_read_changes_nothing(store):
    name = store.collection()
    before = store.put(name, "a.pdf", office.pdf([["Secret."]]), principals=["hr"]).file
    assert refusal(store.put, name, "a.pdf", b"%PDF-damaged", public=True)[:2] == ("INVALID_ARGUMENT", "content")
    assert store.call("GetFile", collection=name, path="a.pdf", all=True).file == before
    assert (store.texts(name), store.texts(name, "hr")) == ([], ["Secret."])


def test_rows_keep_their_ids_readers_tenants_and_vectors(store):
    name, terms = store.collection(), {"file_names_tenants": True}
    first, second = {"id": "1", "text": "open", "vector": [1, 0]}, {"id": "2", "text": "pay", "principals": ["hr"]}
    content = rows(first, second, {"id": "1", "text": "theirs", "tenant": "acme"})
    assert "names the tenant 'acme'" in refusal(store.put, name, "a.jsonl", content)[2]
    assert store.put(name, "a.jsonl", content, terms=terms).file.tenants == ["", "acme"]
    store.update(name, "a.jsonl", move_to="b.jsonl")
    assert ids(store.retrieve(name, "x", query_vector=[1, 0], channels=["dense"])) == ["1"]
    assert (store.texts(name), store.texts(name, "hr")) == (["open"], ["open", "pay"])
    assert [(it.id, it.source) for it in store.documents(name, tenant="acme")] == [("1", "b.jsonl")]
    store.put(name, "b.jsonl", rows({"text": "its own"}), tenant="acme", public=True)
    assert "has a file of its own" in store.put(name, "b.jsonl", content, terms=terms).file.problems[0].message
    store.call("DeleteFile", collection=name, path="b.jsonl", tenant="acme")
    store.put(
        name, "b.jsonl", content, public=True, terms=terms | {"readers_are_default": True, "lifts_restrictions": True}
    )
    assert store.put(name, "b.jsonl", rows(second), terms=terms).removed == 2
    assert store.texts(name, tenant="acme") == []


def test_listing_pages_through_what_the_caller_may_read(store):
    name, listed, token = store.collection(), [], ""
    for number in range(7):
        store.put(
            name, f"{'ab'[number % 2]}/{number}.txt", "x", **{"principals": ["hr"]} if number == 2 else {"public": True}
        )
    while (page := store.call("ListFiles", collection=name, prefix="a/", page_size=2, page_token=token)).files:
        listed += [file.path for file in page.files]
        if not (token := page.next_page_token):
            break
    assert sorted(listed) == ["a/0.txt", "a/4.txt", "a/6.txt"]


def test_a_file_whose_passage_was_deleted_is_read_again(store):
    name = store.collection([document("own", "not a file's")])
    store.put(name, "a.md", PAGE)
    store.call("DeleteDocuments", collection=name, filter={"source": "a.md"})
    store.put(name, "a.md", PAGE)
    assert store.texts(name) == [*TEXTS, "not a file's"]


def test_files_survive_a_reindex_and_can_be_put_during_it(store):
    name = store.collection()
    before = store.put(name, "a.md", PAGE, principals=["hr"], tenant="acme").file
    store.call("ReindexCollection", name=name, embedder="mock")
    for number in range(8):
        store.put(name, f"{number}.txt", f"text {number}", public=True)
        store.call("DeleteFile", collection=name, path=f"{number - 1}.txt") if number else None
    finished(store, name)
    assert store.call("GetFile", collection=name, tenant="acme", path="a.md", all=True).file == before
    assert store.paths(name) == ["7.txt"]
    assert [hit.text for hit in store.retrieve(name, "text", channels=["dense"]).hits] == ["text 7"]
