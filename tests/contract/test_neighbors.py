"""Where a passage is, what surrounds it, and filters on its source."""

import pytest

from tests.support.server import document, reasons, refusal

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf"]


def page(source, prefix="", **changes):
    """Passages at positions from 0. `changes` has more fields for some of them, by their words."""
    return [
        document(prefix + word, f"{prefix}{word}.", title="Guide", source=source, position=at, **changes.get(word, {}))
        for at, word in enumerate(WORDS)
    ]


@pytest.fixture(scope="module")
def guide(store):
    changes = {
        "bravo": {"allowed_principals": ["hr"]},
        "charlie": {"location": {"page": 2, "line": 40, "anchor": "fees"}, "aliases": ["costs"], "section": "Fees"},
        "delta": {"metadata": {"draft": True}, "section": "Fees"},
    }
    twins = [document(f"twin{at}", "x", source="docs/a.md", origin="/elsewhere", position=at) for at in range(7)]
    name = store.collection([*page("docs/a.md", **changes), *page("docs/ab.md", "b"), *twins, document("loose", "x")])
    store.upsert(name, page("docs/a.md", "other"), tenant="other")
    return name


def around(store, guide, query, **fields):
    response = store.retrieve(guide, query, top_k=1, **fields)
    assert reasons(response) == []
    return [neighbor.id for neighbor in response.hits[0].neighbors]


def test_location_and_position_are_on_documents_hits_and_citations(store, guide):
    response = store.retrieve(guide, "costs", context={"max_tokens": 500})
    [stored] = store.call("GetDocuments", collection=guide, ids=["charlie"]).documents
    for found in (stored, response.hits[0], response.context.citations[0]):
        assert (found.location.page, found.location.line, found.location.anchor) == (2, 40, "fees")
        assert found.position == 2
    assert store.retrieve(guide, "alpha").hits[0].HasField("position")


def test_neighbors_are_of_the_same_source_origin_and_tenant(store, guide):
    assert around(store, guide, "foxtrot", neighbors=2) == ["delta", "echo", "golf"]
    assert around(store, guide, "foxtrot") == []


def test_each_neighbor_passes_the_principals_and_the_filter(store, guide):
    assert around(store, guide, "charlie", neighbors=1, principals=["hr"]) == ["bravo", "delta"]
    assert around(store, guide, "charlie", neighbors=1) == ["delta"]
    no_drafts = {"none_of": {"filters": [{"exists": {"field": "draft"}}]}}
    assert around(store, guide, "charlie", neighbors=2, filter=no_drafts) == ["alpha", "echo"]


def test_a_context_joins_what_adjoins_in_order_and_without_repeats(store, guide):
    context = store.retrieve(guide, "echo echo charlie", context={"max_tokens": 500}).context
    heading, text = context.text.split("\n> # Fees\n")
    assert heading == "[1] Guide (docs/a.md)\n(page 2)"
    assert text == "> charlie.\n>\n> delta.\n>\n> echo.\n>\n> foxtrot.\n>\n> golf."
    [citation] = context.citations
    assert citation.id == "echo"
    assert citation.passage_ids == WORDS[2:]
    alone = store.retrieve(guide, "echo echo charlie", context={"max_tokens": 500}, neighbors=0).context
    assert [citation.passage_ids for citation in alone.citations] == [["echo"], ["charlie"]]


@pytest.mark.parametrize(
    ("condition", "sources"),
    [
        ({"source": "docs/a.md"}, {"docs/a.md"}),
        ({"source": "docs/a"}, set()),
        ({"source_prefix": "docs/a"}, {"docs/a.md", "docs/ab.md"}),
        ({"source_prefix": "docs/ab.md"}, {"docs/ab.md"}),
        ({"none_of": {"filters": [{"source_prefix": "docs/a."}]}}, {"docs/ab.md", ""}),
    ],
)
def test_a_filter_may_test_the_source_or_its_start(store, guide, condition, sources):
    assert {found.source for found in store.documents(guide, filter=condition)} == sources
    assert {hit.source for hit in store.retrieve(guide, "alpha balpha x", filter=condition, top_k=20).hits} == sources


def test_bad_places_are_refused_by_field(store, guide):
    assert refusal(store.upsert, guide, [document("a", position=-1)])[1] == "documents[0].position"
    assert refusal(store.upsert, guide, [document("a", location={"page": -1})])[1] == "documents[0].location.page"
    assert refusal(store.retrieve, guide, "q", neighbors=11)[1] == "neighbors"
    assert refusal(store.retrieve, guide, "q", filter={"source_prefix": ""})[1] == "filter.source_prefix"


def test_documents_can_be_got_with_the_neighbors_that_the_caller_may_read(store):
    passages = [
        document(str(n), "text", source="s", position=n, allowed_principals=["hr"] * (n == 3)) for n in range(1, 9)
    ]
    got = store.call("GetDocuments", collection=store.collection(passages), ids=["4"], neighbors=2)
    assert sorted(each.id for each in got.neighbors) == ["2", "5", "6"]
