import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shortlist.v1.retrieval_pb2 import RetrieveRequest
from shortlist_client import Client
from tests.support import provider as mock
from tests.support.reindexing import Model, described, finished
from tests.support.relay import Relay
from tests.support.server import document, ids, refusal, scores, wait_until


def on(engine, kind):
    return {"rerank": {"chain": []}, "defaults": {"store": kind, "embedder": "none"}, "stores": {kind: engine(kind)}}


def test_a_client_with_the_shipped_config_sees_no_failure_when_a_replica_is_killed(start_server, engine):
    first, second = (start_server(on(engine, "postgres")) for _ in range(2))
    name = first.collection([document("a", "apple")])
    second.call("UpdateCollection", name=name, ranking={"candidates": 9})
    wait_until(lambda: first.call("GetCollection", name=name).collection.ranking.candidates == 9, 3)

    with Client(f"ipv4:{first.address},{second.address}") as client, ThreadPoolExecutor(8) as pool:
        until = time.monotonic() + 3

        def load():
            answers = []
            while time.monotonic() < until:
                answers.append(client.retrieve(name, "apple", timeout=2).hits[0].id)
            return answers

        callers = [pool.submit(load) for _ in range(8)]
        time.sleep(1.5)
        first.process.send_signal(signal.SIGKILL)
        assert all(set(caller.result()) == {"a"} for caller in callers)


def test_a_passage_gets_the_same_rerank_score_on_every_store(start_server, engine):
    kinds = ["opensearch", "elasticsearch", "postgres", "qdrant"]
    running = start_server({"cache": {"enabled": False}, "stores": {kind: engine(kind) for kind in kinds}})
    passage = document("a", "Refunds take five working days.", title="Refunds")
    names = [running.collection([passage], language="en", store=kind) for kind in ("embedded", *kinds)]
    [(score,)] = {tuple(scores(running.retrieve(name, "how long do refunds take"))) for name in names}
    assert score > 0.5


@pytest.mark.parametrize("kind", ["opensearch", "elasticsearch"])
def test_a_partly_failed_write_or_search_is_never_passed_as_whole(start_server, engine, kind):
    running = start_server(on(engine, kind) | {"stores": {kind: engine(kind) | {"prefix": "partial"}}})
    name = running.collection([document("a", "apple")])
    with httpx.Client(base_url=engine(kind)["url"], trust_env=False, timeout=60) as client:
        [index] = set(client.get("/partial_*_1").json())
        # The bulk request itself still succeeds; only its items fail.
        client.put(f"/{index}/_settings", json={"index.blocks.write": True}).raise_for_status()
        code, _, message = refusal(running.upsert, name, [document("b", "apple")])
        assert code == "UNAVAILABLE"
        assert "refused 1 of 1" in message
        assert "send the batch again" in message
        assert ids(running.retrieve(name, "apple")) == ["a"]
        # A second index behind the alias, whose shard has no node to live on.
        nowhere = {
            "settings": {"index.routing.allocation.require._name": "nowhere"},
            "aliases": {index.removesuffix("_1"): {}},
        }
        client.put("/partial_lost?wait_for_active_shards=0", json=nowhere).raise_for_status()
        assert refusal(running.retrieve, name, "apple")[0] == "UNAVAILABLE"
        client.delete("/partial_lost")


@pytest.mark.parametrize("kind", ["postgres", "opensearch"])
def test_replicas_follow_a_reindex_and_one_finishes_it_when_its_runner_is_killed(start_server, engine, provider, kind):
    provider.behaviour["replicated"] = mock.slow(0.1, mock.openai)
    config = on(engine, kind) | {"embedders": {"new": provider.settings("replicated", "openai", max_concurrency=1)}}
    runner, other, idle = (start_server(config) for _ in range(3))
    name = runner.collection([document(f"d{n}", f"passage {n}") for n in range(300)])
    assert ids(idle.retrieve(name, "passage 7"))[0] == "d7"
    idle.process.send_signal(signal.SIGSTOP)
    model = Model([other], name, count=10)
    try:
        with model.running(0.02):
            runner.call("ReindexCollection", name=name, embedder="new")
            wait_until(lambda: described(runner, name).reindex.copied)
            runner.stop(signal.SIGKILL)
            model.servers.append(start_server(config))
            assert finished(other, name, 120).embedder == "new"
        other.upsert(name, [document("d7", "passage 7", allowed_principals=["hr"])])
    finally:
        idle.process.send_signal(signal.SIGCONT)
    response = idle.retrieve(name, "passage 7")
    assert "d7" not in ids(response)
    assert len(response.hits[0].recall) == 2
    model.check(idle)
    other.call("DeleteCollection", name=name)


def test_a_collection_whose_engine_hangs_does_not_hold_up_the_others(start_server, engine):
    with Relay(engine("postgres")["url"]) as relay:
        running = start_server(
            on(engine, "postgres") | {"stores": {"postgres": engine("postgres") | {"url": relay.url}}}
        )
        names = [running.collection([document("a", "apple")], store=store) for store in ("postgres", "embedded")]
        relay.mode = "hung"
        response = running.call("Retrieve", collections=names, query="apple", timeout=1)
        relay.mode = "up"
    assert [hit.collection for hit in response.hits] == names[1:]
    assert (response.degradations[-1].stage, response.degradations[-1].dependency) == ("collection", names[0])


def test_a_late_write_by_a_replaced_runner_undoes_nothing_and_every_read_follows_the_switch(start_server, engine):
    config = on(engine, "postgres")
    with Relay(engine("postgres")["url"]) as relay:
        cut_off = start_server(config | {"stores": {"postgres": engine("postgres") | {"url": relay.url}}})
        other, stale = start_server(config), start_server(config)
        name = other.collection([document("a", "launch codes")])
        stale.call("GetCollection", name=name)
        relay.hangs_at = b"launch codes"
        cut_off.call("ReindexCollection", name=name)
        wait_until(lambda: relay.mode == "hung")
        wait_until(lambda: described(other, name).HasField("reindex"))
        finished(other, name)
        other.upsert(name, [document("a", "launch codes", allowed_principals=["hr"])])
        relay.hangs_at, relay.mode = None, "up"
        assert not stale.call("GetDocuments", collection=name, ids=["a"]).documents
        time.sleep(2)
        assert ids(other.retrieve(name, "launch")) == ids(cut_off.retrieve(name, "launch")) == []
        assert refusal(cut_off.call, "CreateCollection", name=name)[0] == "ALREADY_EXISTS"


def test_a_reindex_into_a_store_that_is_down_is_refused_and_leaves_nothing(start_server, engine):
    with Relay(engine("postgres")["url"]) as relay:
        running = start_server({"stores": {"down": engine("postgres") | {"url": relay.url}}})
        name = running.collection(embedder="none")
        relay.mode = "down"
        assert refusal(running.call, "ReindexCollection", name=name, store="down")[0] == "UNAVAILABLE"
        assert not described(running, name).HasField("reindex")
        running.call("DeleteCollection", name=name)


def test_a_name_cannot_be_taken_twice_while_its_store_is_down_and_a_clash_is_reported(start_server, engine):
    settings = engine("postgres") | {"prefix": "clash"}
    config = on(engine, "postgres") | {"stores": {"postgres": settings}}
    start_server(config).collection([document("a", "salaries", allowed_principals=["hr"])], name="twice")
    running = start_server({"rerank": {"chain": []}})
    with Relay(settings["url"]) as relay:
        relay.mode = "down"
        with_engine = {"stores": {"postgres": settings | {"url": relay.url, "breaker": {"reset_after_s": 0.1}}}}
        running.config |= with_engine
        code, _, message = refusal(running.restart().collection, name="twice")
        assert code == "UNAVAILABLE"
        assert "postgres" in message

        running.config["stores"] = {}
        running.restart().collection([document("a", "salaries")], name="twice", embedder="none")
        running.config |= with_engine
        running.restart()
        relay.mode = "up"
        wait_until(
            lambda: running.retrieval.Retrieve.future(RetrieveRequest(collection="twice", query="a")).exception()
        )
        for refused in (refusal(running.retrieve, "twice", "a"), refusal(running.upsert, "twice", [document("b")])):
            assert refused[0] == "FAILED_PRECONDITION"
            assert "embedded and postgres" in refused[2]
        assert "several stores have a collection named twice" in running.cli("collections", "list").stderr


def test_the_second_collection_s_settings_never_stand_in_for_the_first_s(start_server, engine):
    settings = engine("postgres") | {"prefix": "first"}
    with Relay(settings["url"]) as relay:
        running = start_server({"rerank": {"chain": []}, "stores": {"postgres": settings | {"url": relay.url}}})
        strict = running.collection(store="postgres", embedder="none", ranking={"min_rerank_score": 0.9})
        lax = running.collection([document("a", "apple")], embedder="none")
        relay.mode = "down"
        running.restart()
        assert refusal(running.call, "Retrieve", collections=[strict, lax], query="apple")[0] == "UNAVAILABLE"
        assert ids(running.call("Retrieve", collections=[lax, strict], query="apple")) == ["a"]
