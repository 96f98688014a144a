"""Keyword search on PostgreSQL, in a tenant that is too large to score every matching row."""

import random

import pytest

from tests.support.server import document, ids

WORDS = [f"w{number}" for number in range(2_000)]


@pytest.fixture
def large(start_server, engine):
    """The same documents in PostgreSQL and in the embedded store, whose BM25 is exact."""
    config = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}, "stores": {"engine": engine("postgres")}}
    running, chance = start_server(config), random.Random(0)
    texts = (chance.choices(WORDS, [1 / rank for rank in range(1, 2_001)], k=30) for _ in range(8_000))
    documents = [document(str(at), " ".join(words)) for at, words in enumerate(texts)]
    documents += [document("secret", "w900 w901 w0", allowed_principals=["hr"]), document("alone", "it's w0")]
    return running, [running.collection(documents, store=store) for store in ("engine", "embedded")]


def test_a_large_tenant_gets_nearly_the_exact_ranking_and_nothing_forbidden(large):
    (running, (pruned, exact)), chance, shared = large, random.Random(1), 0
    for _ in range(30):
        query = " ".join(chance.choice(WORDS[:commonest]) for commonest in (2, 30, 30, 300))
        found = ids(running.retrieve(pruned, query, top_k=50))
        assert len(found) == 50
        shared += len(set(found[:20]) & set(ids(running.retrieve(exact, query, top_k=10))))
    assert shared >= 0.97 * 300

    assert ids(running.retrieve(pruned, "w900 w901 w0", principals=["hr"]))[0] == "secret"
    assert "secret" not in ids(running.retrieve(pruned, "w900 w901 w0", top_k=50))
    rare_and_common = ids(running.retrieve(pruned, "it's w0 nowhere", top_k=50))
    assert (rare_and_common[0], len(rare_and_common)) == ("alone", 50)
    assert ids(running.retrieve(pruned, "w0 w1", tenant="other")) == []
