import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shortlist_client import Client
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
