"""The embedded store's approximate search, with its sizes scaled down so that a few thousand vectors need graphs."""

import asyncio
import shutil

import numpy as np
import pytest

from shortlist.stores.embedded import dense_search, vector_graphs, vector_segments
from shortlist.stores.embedded.store import EmbeddedStore
from shortlist.stores.protocol import Search
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.filters import Bound, Range
from tests.support.damage import DAMAGES
from tests.support.vectors import unit_rows

COLLECTION = Collection("c", "uid", "embedded", dimensions=16)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    for module, sizes in (
        (vector_graphs, {"GRAPH_FROM_ROWS": 500, "_GRAPH_ROWS": 1_500, "_EXTEND_BY_ROWS": 100}),
        (vector_segments, {"_PLAIN_ROWS": 256, "_SCANNED_FOR_ONE_STEP": 2}),
        (dense_search, {"_LISTED_FOR_ONE_CHECK": 256}),
    ):
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


async def check_against_a_scan(store, live, chance):
    """With filters that keep all, half, a few, and only those far from the query."""
    for field, least in (("n", 0), ("n", 0.5), ("n", 0.99), ("first", 0.3)):
        found = wanted = 0
        for query in unit_rows(chance.normal(size=(10, 16)) - 3 * np.eye(16)[0]):
            scope = Scope("", filter=Range(field, Bound(least, True), None) if least else None)
            allowed = {id_: each.vector @ query for id_, each in live.items() if scope.admits(each)}
            best = set(sorted(allowed, key=allowed.get)[-10:])
            matches = dict(await store.search_dense(Search(COLLECTION, scope, 10), query))
            assert len(matches) == len(best)
            assert matches == pytest.approx({id_: allowed[id_] for id_ in matches}, abs=1e-4)
            found, wanted = found + len(best & set(matches)), wanted + len(best)
        assert found >= 0.97 * wanted


async def test_graphs_newer_than_a_restored_database_are_not_trusted(tmp_path):
    chance, database = np.random.default_rng(5), tmp_path / "shortlist.db"

    async def write(prefix, count, graph_of=None):
        store = EmbeddedStore(tmp_path)
        if not store.last_seen_collections():
            await store.create_collection(COLLECTION)
        vectors = unit_rows(chance.normal(size=(count, 16)))
        await store.upsert(
            COLLECTION, "", [Document(f"{prefix}{n}", "", vector=each) for n, each in enumerate(vectors)]
        )
        for _ in range(500):
            if not graph_of or any(tmp_path.rglob(f"*-{graph_of}.crc")):
                break
            await asyncio.sleep(0.02)
        await store.close()
        return vectors

    await write("old", 600, graph_of=600)
    copy = database.read_bytes()
    await write("lost", 150, graph_of=750)
    database.write_bytes(copy)
    vectors = await write("new", 20)
    store = EmbeddedStore(tmp_path)
    assert await store.search_dense(Search(COLLECTION, Scope(""), 1), vectors[7]) == [("new7", 1)]
    await store.close()


async def test_other_things_in_the_data_folder_are_left_alone(tmp_path):
    (tmp_path / "indexes/mine").mkdir(parents=True)
    await EmbeddedStore(tmp_path).close()
    assert (tmp_path / "indexes/mine").is_dir()


async def load(folder, tenant, vectors):
    """Closes the store as soon as the vectors are in a graph, before it would save that by itself."""
    store = EmbeddedStore(folder)
    if not store.last_seen_collections():
        await store.create_collection(COLLECTION)
    await store.upsert(COLLECTION, tenant, [Document(str(n), "", vector=each) for n, each in enumerate(vectors)])
    async with asyncio.timeout(20):
        while store._indexes[COLLECTION.uid].needs_folding(tenant):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await store.close()


async def test_closing_saves_graphs_and_a_restored_database_takes_none_for_a_tenant_that_it_lacks(tmp_path):
    database = tmp_path / "shortlist.db"
    lost, kept = unit_rows(np.random.default_rng(6).normal(size=(2, 600, 16)))
    await load(tmp_path, "", kept[:1])
    backup = database.read_bytes()
    await load(tmp_path, "acme", lost)
    assert list(tmp_path.rglob("*-600.faiss"))
    database.write_bytes(backup)
    await load(tmp_path, "acme", kept)

    store = EmbeddedStore(tmp_path)
    assert await store.search_dense(Search(COLLECTION, Scope("acme"), 1), kept[7]) == [("7", 1)]
    await store.close()


async def test_search_stays_right_through_writes_graph_building_restarts_and_damage(tmp_path):
    chance, live = np.random.default_rng(3), {}
    store = EmbeddedStore(tmp_path)
    await store.create_collection(COLLECTION)
    for round_ in range(60):
        ids = [str(n) for n in chance.choice(5_000, chance.choice([3, 200]), replace=False)]
        if round_ % 6 == 5:
            await store.delete(COLLECTION, "", ids)
            live = {id_: each for id_, each in live.items() if id_ not in ids}
        else:
            vectors = unit_rows(chance.normal(size=(len(ids), 16)))
            batch = [
                Document(id_, "", metadata={"n": chance.random(), "first": float(vector[0])}, vector=vector)
                for id_, vector in zip(ids, vectors, strict=True)
            ]
            await store.upsert(COLLECTION, "", batch)
            live |= {each.id: each for each in batch}
        if round_ % 20 == 19:
            await check_against_a_scan(store, live, chance)

    for damage in (None, "one graph", "most documents"):
        for _ in range(500):
            if len(graphs := sorted(tmp_path.rglob("*.faiss"))) > 1:
                break
            await asyncio.sleep(0.02)
        if damage == "most documents":
            doomed = list(live)[::2]
            await store.delete(COLLECTION, "", doomed)
            live = {id_: live[id_] for id_ in live.keys() - doomed}
        await store.close()
        assert len(graphs) > 1
        if damage == "one graph":
            min(tmp_path.rglob("*.faiss")).write_bytes(b"garbage")
        store = EmbeddedStore(tmp_path)
        await check_against_a_scan(store, live, chance)
    await store.close()


@pytest.mark.parametrize("damage", [*DAMAGES, "stray files"])
async def test_damage_to_any_derived_file_changes_no_answer(tmp_path, damage):
    vectors = unit_rows(np.random.default_rng(1).normal(size=(700, 16)))
    documents = [Document(str(n), f"word{n} common", metadata={"n": n}, vector=each) for n, each in enumerate(vectors)]
    whole, store = tmp_path / "whole", EmbeddedStore(tmp_path)
    await store.create_collection(COLLECTION)
    await store.upsert(COLLECTION, "", documents)
    await store.delete(COLLECTION, "", ["0"])
    async with asyncio.timeout(10):
        while not any(tmp_path.rglob("*.crc")):  # noqa: ASYNC110  (another thread writes it)
            await asyncio.sleep(0.02)
    await store.close()
    shutil.copytree(tmp_path / "indexes", whole)

    async def answers():
        store = EmbeddedStore(tmp_path)
        search = Search(COLLECTION, Scope("", filter=Range("n", None, Bound(650, True))), 700)
        found = [await store.search_keyword(search, "word350 common"), await store.search_dense(search, vectors[0])]
        await store.close()
        return [dict(matches) for matches in found]

    expected = await answers()
    assert [len(matches) for matches in expected] == [650, 650]
    for file in [path.relative_to(whole) for path in whole.rglob("*.*") if path.suffix != ".lock"]:
        shutil.rmtree(tmp_path / "indexes")
        shutil.copytree(whole, tmp_path / "indexes")
        target = tmp_path / "indexes" / file
        DAMAGES[damage](target) if damage in DAMAGES else target.with_name(f"._{target.name}").write_bytes(
            b"\0\5\x16\7"
        )
        assert await answers() == [pytest.approx(matches, abs=0.02) for matches in expected], file
