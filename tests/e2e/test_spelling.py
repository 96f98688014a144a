"""What the embedded store does with a word that its documents spell in another way."""

import pytest

from tests.support.server import document, ids

TEXTS = {
    "claim": "Submit an expense claim",
    "clam": "Clam chowder on Fridays",
    "settings": "The configuration file",
    "joined": "Open a websocket",
    "apart": "Open a web socket",
    "window": "The refund window",
    "ticket": "Ticket ZK4410 has an ID",
    "russian": "Отпуск сотрудника",
}


def keyword_scores(server, collection, query, **fields):
    response = server.retrieve(collection, query, reranker="noop", **fields)
    return {hit.id: hit.recall[0].score for hit in response.hits}


@pytest.fixture(scope="module")
def handbook(server):
    return server.collection([document(id_, text) for id_, text in TEXTS.items()], embedder="none")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("expnese cliam", ["claim", "clam"]),
        ("claim", ["claim"]),
        ("configuraton", ["settings"]),
        ("web socket", ["apart", "joined"]),
        ("refundwindow", ["window"]),
        ("отпуук", ["russian"]),
        ("ZK4411", []),
        ("filr", []),
        ("CONFIGURATON", []),
        ("I'd", []),
    ],
)
def test_a_misspelt_word_is_tried_and_a_known_one_is_left_alone(server, handbook, query, found):
    assert list(keyword_scores(server, handbook, query)) == found


@pytest.mark.parametrize("query", ["falcons", "falcom", "nightjar", "web socket", "projectfalcon"])
def test_words_that_only_forbidden_documents_hold_change_nothing(server, query):
    """The two collections differ only in the words of the one document that the caller may not read."""
    visible = [document("a", "project falcor"), document("b", "night jar"), document("c", "websocket")]
    answers = [
        keyword_scores(
            server,
            server.collection([*visible, document("secret", words, allowed_principals=["board"])], embedder="none"),
            query,
        )
        for words in ("falcon nightjar web socket", "lorem ipsum dolor sit")
    ]
    assert answers[0] == answers[1]
    assert "secret" not in answers[0]


def test_a_costly_scope_knows_the_same_words_as_a_cheap_one(server):
    groups = [f"group{n}" for n in range(300)]
    many = [document(group, "travel expense", allowed_principals=[group]) for group in groups]
    name = server.collection([*many, document("rare", "expanse " + "and " * 50)], embedder="none")
    assert "rare" not in keyword_scores(server, name, "travel expense", principals=groups, top_k=400)
    assert list(keyword_scores(server, name, "expanse", principals=groups)) == ["rare"]
    assert len(keyword_scores(server, name, "travle", principals=groups)) == 5


def test_another_tenant_s_words_are_no_corrections(server):
    name = server.collection([document("a", "expense")], tenant="other", embedder="none")
    server.upsert(name, [document("b", "expanse")])
    assert ids(server.retrieve(name, "expense", reranker="noop")) == ["b"]
