"""Kills a server at a random moment during concurrent writes and reads, and checks what is left.

For a long run: python -m tests.support.crashes 200
"""

import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from tests.support.server import Server, document, ids

_BATCH = [f"d{n}" for n in range(12)]
_TENANTS = ["a", "b", "c"]


def survive_crashes(running, rounds, seed=1):
    """Each tenant's writer rewrites or deletes one whole batch, over and over. Returns the writes acknowledged."""
    chance = random.Random(seed)
    name = running.collection(embedder="none")
    acknowledged = dict.fromkeys(_TENANTS, 0)

    def write(tenant):
        with suppress(grpc.RpcError):
            while True:
                step = acknowledged[tenant] + 1
                if _deletes(step):
                    running.call("DeleteDocuments", collection=name, tenant=tenant, ids=_BATCH)
                else:
                    running.upsert(
                        name, [document(id_, f"all s{step}", vector=[1, step % 7]) for id_ in _BATCH], tenant=tenant
                    )
                acknowledged[tenant] = step

    def read():
        with suppress(grpc.RpcError):
            while True:
                response = running.retrieve(name, "all", tenant="a", query_vector=[1, 0], top_k=50, reranker="noop")
                assert len({hit.text for hit in response.hits}) <= 1, "a reader saw half of a batch"
                assert not response.degradations

    for _ in range(rounds):
        with ThreadPoolExecutor(len(_TENANTS) + 1) as pool:
            work = [pool.submit(write, tenant) for tenant in _TENANTS] + [pool.submit(read)]
            time.sleep(chance.uniform(0.02, 0.4))
            running.process.send_signal(signal.SIGKILL)
            for each in work:
                each.result()
        running.restart()
        for tenant in _TENANTS:
            acknowledged[tenant] = _check(running, name, tenant, acknowledged[tenant])
    return sum(acknowledged.values())


def _deletes(step):
    return step % 5 == 0


def _check(running, name, tenant, acknowledged):
    """The write in flight at the kill may have landed or not, but whole. Returns the last one that did."""
    stored = {
        each.id: each.text
        for each in running.call("GetDocuments", collection=name, tenant=tenant, ids=_BATCH).documents
    }
    possible = {
        step: {} if _deletes(step) else dict.fromkeys(_BATCH, f"all s{step}")
        for step in (acknowledged, acknowledged + 1)
    }
    assert stored in possible.values(), f"after write {acknowledged}: {stored}"
    step = next(step for step, state in possible.items() if state == stored)
    scope = {"tenant": tenant, "query_vector": [1, step % 7], "top_k": 50, "reranker": "noop"}
    hits = running.retrieve(name, f"s{step}", **scope).hits
    assert sorted(hit.id for hit in hits) == sorted(stored)
    assert all(
        [each.channel for each in hit.recall] == ["keyword", "dense"] and hit.recall[1].score > 0.9999 for hit in hits
    )
    assert ids(running.retrieve(name, f"s{step - 1} s{step + 1}", channels=["keyword"], **scope)) == []
    return step


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server(folder, {"rerank": {"chain": []}}) as server:
        print(f"{sys.argv[1]} kills, {survive_crashes(server, int(sys.argv[1]))} acknowledged writes, none lost")
