"""A scope gives the same answers however the embedded store chooses to evaluate it."""

import asyncio
import random

import numpy as np
import pytest

from shortlist.stores.embedded import keyword_search, restrictions
from shortlist.stores.embedded import store as embedded
from shortlist.stores.protocol import Search
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.filters import AllOf, AnyOf, Bound, NoneOf, OneOf, Range, leaves_of
from tests.support.vectors import unit_rows

COLLECTION = Collection("c", "uid", "embedded", dimensions=4)
QUERY = unit_rows(np.ones(4))


def random_filter(chance, depth=3):
    if depth and chance.random() < 0.7:
        parts = tuple(random_filter(chance, depth - 1) for _ in range(chance.randrange(4)))
        return chance.choice([AllOf, AnyOf, NoneOf])(parts)
    low = chance.randrange(600)
    within = Range("n", Bound(low, True), Bound(low + chance.choice([5, 400]), False))
    return chance.choice([within, within, OneOf("team", tuple(chance.sample("abcz", 2)))])


@pytest.fixture
async def filled(tmp_path):
    chance, vectors = random.Random(2), unit_rows(np.random.default_rng(2).normal(size=(600, 4)))
    documents = [
        Document(
            f"{n:03}",
            "word " + "filler " * (n // 20),
            metadata={"n": n, "team": chance.choice("abc")},
            allowed_principals=chance.choice([(), (), ("hr",)]),
            vector=vectors[n],
        )
        for n in range(600)
    ]
    store = embedded.EmbeddedStore(tmp_path)
    await store.create_collection(COLLECTION)
    await store.upsert(COLLECTION, "other", documents[:50])
    await store.upsert(COLLECTION, "", documents)
    yield store, documents
    await store.close()


@pytest.mark.parametrize("longest_query", [1, 2e-4, 0], ids=["as a query", "in groups", "a condition at a time"])
async def test_every_way_agrees_with_a_scan(filled, monkeypatch, longest_query):
    store, documents = filled
    monkeypatch.setattr(restrictions, "_LONGEST_QUERY_S", longest_query)
    monkeypatch.setattr(keyword_search, "_HITS_AT_ONCE", 128)
    monkeypatch.setattr(keyword_search, "_VERSIONS_AT_ONCE", 50)
    chance = random.Random(3)
    for _ in range(60):
        scope = Scope("", frozenset(chance.sample(["hr", "x"], 1)), random_filter(chance))
        allowed = [document for document in documents if scope.admits(document)]
        nearest = sorted(allowed, key=lambda document: -document.vector @ QUERY)
        search = Search(COLLECTION, scope, 10)
        # Shorter documents score higher, and equal ones go by id.
        assert [id_ for id_, _ in await store.search_keyword(search, "word")] == [each.id for each in allowed[:10]]
        assert [id_ for id_, _ in await store.search_dense(search, QUERY)] == [each.id for each in nearest[:10]]
        assert [listed.id for listed in await store.list_ids(search, "")] == [each.id for each in allowed[:10]]


async def test_a_costly_scope_is_evaluated_once_for_all_channels_and_variants(filled, monkeypatch):
    store, _ = filled
    made = []

    def watched(*arguments, **keywords):
        made.append(restrictions.restrict(*arguments, **keywords))
        return made[-1]

    monkeypatch.setattr(embedded, "restrict", watched)
    ranges = AnyOf(tuple(Range("n", Bound(n, True), Bound(n + 2, False)) for n in range(100)))
    search = Search(COLLECTION, Scope("", filter=ranges), 10, searches=8)
    await asyncio.gather(
        *(call for _ in range(4) for call in (store.search_keyword(search, "word"), store.search_dense(search, QUERY)))
    )
    [restriction] = made
    assert restriction.versions is not None


def test_the_leaves_of_a_filter_are_found_at_any_depth():
    first, second = OneOf("a", (1,)), OneOf("b", (2,))
    assert list(leaves_of(AllOf((first, NoneOf((AnyOf((second,)),)))))) == [first, second]
