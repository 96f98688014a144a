"""Reindexing, and a model of what a collection must hold whatever happens meanwhile."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.support.server import document, wait_until

EVERYONE = ["hr"]


def reindex(server, name, seconds=60, **fields):
    """Returns the collection once it has switched."""
    started = server.call("ReindexCollection", name=name, **fields).collection
    done = finished(server, name, seconds)
    assert done.index_id != started.index_id
    return done


def described(server, name):
    return server.call("GetCollection", name=name).collection


def finished(server, name, seconds=60):
    wait_until(lambda: not described(server, name).HasField("reindex"), seconds)
    return described(server, name)


class Model:
    """One writer changes a few hundred documents while a reader with no principals searches for them.

    A document's state is (version, is_restricted), or None when it is deleted. A write that fails may or may not have
    been made, so `allowed` has every state that it may be in. `servers` may be changed while it runs; a call may fail
    only if `is_up` was false at some time during it.
    """

    def __init__(self, servers, name, tenants=("", "acme"), count=150, seed=0):
        self.servers, self.name = servers, name
        self.keys = [(tenant, f"m{number}") for tenant in tenants for number in range(count)]
        self.allowed = defaultdict(lambda: {None})
        self.history = defaultdict(list)
        self.outages = 0
        self.is_up = True
        self.writes, self.query_seconds = 0, []
        self._random = random.Random(seed)
        self._stop = threading.Event()

    @contextmanager
    def running(self, pause=0.005):
        self._stop.clear()
        with ThreadPoolExecutor(2) as pool:
            loops = [pool.submit(self._repeat, step, pause) for step in (self.write, self.query)]
            try:
                yield self
            finally:
                self._stop.set()
            for loop in loops:
                loop.result()

    @contextmanager
    def outage(self):
        self.is_up, self.outages = False, self.outages + 1
        yield
        self.is_up = True

    def write(self):
        key = tenant, id_ = self._random.choice(self.keys)
        self.writes += 1
        server, where = self._random.choice(self.servers), {"collection": self.name, "tenant": tenant}
        kind = self._random.choice(["public", "public", "restricted", "restricted", "by id", "by filter"])
        state = None if kind.startswith("by") else (self.writes, kind == "restricted")
        self.allowed[key] = self.allowed[key] | {state}
        self.history[key].append(state)
        if state:
            readers = EVERYONE * state[1]
            written = document(id_, f"{id_} version {state[0]}", {"key": id_}, allowed_principals=readers)
            server.call("UpsertDocuments", documents=[written], **where)
        elif kind == "by id":
            server.call("DeleteDocuments", ids=[id_], **where)
        else:
            server.call("DeleteDocuments", filter={"equals": {"field": "key", "value": {"string_value": id_}}}, **where)
        self.allowed[key] = {state}

    def query(self):
        key = tenant, id_ = random.choice(self.keys)
        written, possible = len(self.history[key]), set(self.allowed[key])
        started = time.perf_counter()
        response = random.choice(self.servers).retrieve(self.name, id_, tenant=tenant, top_k=50, reranker="noop")
        self.query_seconds.append(time.perf_counter() - started)
        possible |= {*self.history[key][max(written - 1, 0) :]}
        seen = next(((int(hit.text.split()[-1]), False) for hit in response.hits if hit.id == id_), None)
        assert seen in {state if state and not state[1] else None for state in possible}, (key, seen, possible)

    def check(self, server):
        for tenant in {tenant for tenant, _ in self.keys}:
            ids = [id_ for owner, id_ in self.keys if owner == tenant]
            found = server.call("GetDocuments", collection=self.name, tenant=tenant, ids=ids, principals=EVERYONE)
            states = {it.id: (int(it.text.split()[-1]), bool(it.allowed_principals)) for it in found.documents}
            for id_ in ids:
                assert states.get(id_) in self.allowed[tenant, id_], (tenant, id_)

    def _repeat(self, step, pause):
        while not self._stop.wait(pause):
            was_up, outages = self.is_up, self.outages
            try:
                step()
            # A closed channel raises ValueError.
            except grpc.RpcError, ValueError:
                if was_up and outages == self.outages:
                    raise
