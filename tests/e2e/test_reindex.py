"""Reindexing: restarts, failures, cancelling and the command."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing
from functools import partial

from shortlist_client import Client
from tests.support import provider as mock
from tests.support.reindexing import Model, described, finished, reindex
from tests.support.server import document, ids, refusal, run_cli, wait_until

DOCUMENTS = [document(f"d{n}", f"passage {n}") for n in range(200)]


def saved_collections(server, name):
    with closing(sqlite3.connect(server.data_dir / "shortlist.db")) as database:
        return database.execute("SELECT count(*) FROM collections WHERE settings ->> 'name' = ?", (name,)).fetchone()[0]


def test_it_resumes_after_kill_9_without_embedding_again_and_leaves_nothing_behind(start_server, provider):
    provider.behaviour["resumed"] = mock.slow(0.05, mock.openai)
    embedders = {"new": provider.settings("resumed", "openai", max_concurrency=1)}
    running = start_server({"rerank": {"chain": []}, "embedders": embedders})
    name = running.collection(DOCUMENTS, embedder="none")
    model = Model([running], name, count=10)
    with model.running(0.05):
        started = running.call("ReindexCollection", name=name, embedder="new").collection
        for is_time in (lambda it: it.reindex.copied, lambda it: it.index_id != started.index_id):
            wait_until(lambda is_time=is_time: is_time(described(running, name)), 60)
            with model.outage():
                running.restart(signal.SIGKILL)
        assert finished(running, name).embedder == "new"
    model.check(running)
    texts = [text for call in provider.calls["resumed"] for text in call["input"] if text.startswith("passage")]
    assert len(set(texts)) == len(DOCUMENTS)
    assert len(texts) < 1.5 * len(DOCUMENTS)
    wait_until(lambda: saved_collections(running, name) == 1)


def test_a_failing_embedder_holds_it_up_but_not_the_collection_and_it_can_be_cancelled(server, provider, embedder):
    provider.behaviour[embedder] = mock.reply("", 401)
    name = server.collection(DOCUMENTS[:5], embedder="none")
    with Client(server.address) as client:
        started = client.reindex_collection(name, embedder=embedder)
        assert embedder in wait_until(lambda: client.get_collection(name).reindex.error)
        assert client.reindex_collection(name, embedder=embedder).HasField("reindex")
        assert "cancel it" in refusal(server.call, "ReindexCollection", name=name)[2]
        server.upsert(name, [document("new", "apple")])
        assert f"{name} is being reindexed" in server.cli("collections", "list").stdout
        client.cancel_reindex(name)
    after = described(server, name)
    assert (after.index_id, after.embedder, after.HasField("reindex")) == (started.index_id, "none", False)
    assert ids(server.retrieve(name, "apple")) == ["new"]
    assert saved_collections(server, name) == 1
    assert refusal(server.call, "CancelReindex", name=name)[0] == "FAILED_PRECONDITION"
    assert refusal(server.call, "ReindexCollection", name=name, store="nowhere")[1] == "store"

    server.call("ReindexCollection", name=name, embedder=embedder)
    server.call("DeleteCollection", name=name)
    assert saved_collections(server, name) == 0


def test_steady_writes_cannot_keep_it_from_ending_nor_a_hung_embedder_keep_writers_out(server, provider, embedder):
    async def hang_once_it_is_switching(body, request):
        with closing(sqlite3.connect(server.data_dir / "shortlist.db")) as database:
            saved = database.execute("SELECT settings FROM collections WHERE name = ?", (name,)).fetchall()
        if '"switching"' in str(saved) and not hung:
            hung.append(body)
            await asyncio.to_thread(released.wait, 30)
        return await mock.slow(0.1, mock.openai)(body, request)

    hung, released = [], threading.Event()
    name = server.collection(DOCUMENTS[:20], embedder="none")
    provider.behaviour[embedder] = hang_once_it_is_switching
    with Model([server], name, count=10).running(0.02) as model:
        server.call("ReindexCollection", name=name, embedder=embedder)
        wait_until(lambda: hung)
        server.call("DeleteDocuments", collection=name, ids=["d0"], timeout=10)
        released.set()
        finished(server, name)
    model.check(server)
    assert "d0" not in ids(server.retrieve(name, "passage 0", top_k=50))


def test_a_document_that_the_new_embedder_refuses_is_named_and_can_be_deleted(server, provider, embedder):
    async def refuse_one(body, request):
        return await (mock.reply("", 400) if "passage 3" in body["input"] else mock.openai)(body, request)

    provider.behaviour[embedder] = refuse_one
    name = server.collection(DOCUMENTS[:8], embedder="none")
    server.call("ReindexCollection", name=name, embedder=embedder)
    assert "'d3'" in wait_until(lambda: described(server, name).reindex.error)
    server.call("DeleteDocuments", collection=name, ids=["d3"])
    assert finished(server, name).embedder == embedder


def test_the_command_needs_no_server_and_keeps_the_caller_s_own_vectors(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": "a", "text": "apple", "vector": [0.6, 0.8]}\n')
    where = ["--data-dir", tmp_path / "data"]
    run_cli("ingest", "c", tmp_path / "a.jsonl", "--embedder", "none", *where)
    before = run_cli("export", "c", *where).stdout.splitlines()[1:]
    assert "Reindexed c" in run_cli("collections", "reindex", "c", *where).stdout
    assert run_cli("export", "c", *where).stdout.splitlines()[1:] == before
    assert "0.6" in before[0]


def test_after_a_change_of_model_a_caller_s_own_vectors_must_name_the_new_one(server, embedder):
    vector = mock.embedding("apple")
    name = server.collection([document("a", "apple", vector=vector)], embedder="mock")
    old = described(server, name).vector_space
    new = reindex(server, name, embedder=embedder).vector_space
    calls = [
        partial(server.retrieve, name, "apple", query_vector=vector),
        partial(server.upsert, name, [document("b", "pear", vector=vector)]),
    ]
    for call in calls:
        for space in ("", old):
            assert refusal(call, vector_space=space)[:2] == ("FAILED_PRECONDITION", "vector_space")
        call(vector_space=new)
    server.upsert(name, [document("c", "plum")])
    assert sorted(ids(server.retrieve(name, "apple"))) == ["a", "b", "c"]


def test_a_threshold_stays_with_its_reranker_when_the_language_changes(start_server):
    running = start_server()
    name = running.collection(DOCUMENTS[:1], embedder="none", ranking={"min_rerank_score": 0.999})
    assert ids(running.retrieve(name, "passage of time")) == []
    after = reindex(running, name, language="en")
    assert (after.reranker, list(after.ranking.rerankers)) == ("english", ["multilingual"])
    assert ids(running.retrieve(name, "passage of time")) == ["d0"]
