"""`make drill`: load on a real server while its reranker fails, at ten times capacity, and beside a costly tenant."""

import asyncio
import sys
import tempfile
from collections import Counter
from functools import cache, partial
from time import monotonic

import aiohttp
import grpc
import numpy as np
import psutil
from google.protobuf import json_format

from shortlist.v1.retrieval_pb2 import RerankRequest, RetrieveRequest
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from tests.load.bystander import bystander_drill
from tests.load.make_data import COLLECTION, passages, queries, rerank_request
from tests.load.many_collections import collections_drill
from tests.load.reindex import reindex_drill
from tests.support import provider as mock
from tests.support.http import WITH_HTTP, read_reply, timeout_header
from tests.support.server import Server, document, reasons
from tests.support.tables import print_table

DEADLINE_S = 0.5
RESET_S = 1.0
RATE = 100
_BURST = 150
FAULTS = {
    "hangs": mock.hang,
    "drips": mock.drip,
    "resets": mock.reset,
    "429": mock.reply("", 429),
    "500": mock.reply("oops", 500),
    "HTML": mock.html,
    "bad indexes": mock.bad_index,
}
RERANKS = [RerankRequest(**rerank_request(query, seed)) for seed, query in enumerate(queries())]
RETRIEVES = [RetrieveRequest(collection=COLLECTION, query=query, bypass_cache=True) for query in queries()]


async def timed_call(method, request):
    """When it started, how long it took, and its response or None."""
    started = monotonic()
    try:
        response = await method(request, timeout=DEADLINE_S)
    except grpc.RpcError:
        response = None
    seconds = monotonic() - started
    return started, seconds, response if seconds <= DEADLINE_S else None


class HttpStub:
    """The two calls, through the HTTP front. Python is slow at proto3 JSON, so that is done off the clock."""

    def __init__(self, session):
        self.Rerank, self.Retrieve = (partial(self._call, session, method) for method in ("Rerank", "Retrieve"))
        self._bodies = {}

    async def _call(self, session, method, request, timeout=None):
        path, key = f"/shortlist.v1.RetrievalService/{method}", request.SerializeToString()
        if key not in self._bodies:
            self._bodies[key] = json_format.MessageToJson(request, indent=None).encode()
        headers = timeout_header(timeout) | {"Content-Type": "application/json"}
        async with session.post(path, data=self._bodies[key], headers=headers) as reply:
            body = await reply.json()
        return LazyReply(path, body) if reply.ok else read_reply(path, reply.status, body)


class LazyReply:
    def __init__(self, path, body):
        self._read = cache(partial(read_reply, path, 200, body))

    def __getattr__(self, name):
        return getattr(self._read(), name)


async def at_fixed_rate(method, requests, rate, count):
    start, calls = monotonic(), []
    for number in range(count):
        await asyncio.sleep(start + number / rate - monotonic())
        calls.append(asyncio.create_task(timed_call(method, requests[number % len(requests)])))
    return await asyncio.gather(*calls)


def summary(phase, calls, server):
    answered, process = [response for _, _, response in calls if response], psutil.Process(server.process.pid)
    causes = Counter(reason for response in answered for reason in reasons(response))
    p50, slowest = np.percentile([seconds * 1000 for _, seconds, _ in calls], (50, 100))
    return {
        "phase": phase,
        "calls": len(calls),
        "OK in time": len(answered),
        "reranked": sum(response.reranker != "noop" for response in answered),
        "p50 ms": p50,
        "max ms": slowest,
        "MB": process.memory_info().rss >> 20,
        "sockets": len(process.net_connections()),
        "degradations": ", ".join(f"{reason} {count}" for reason, count in causes.most_common()),
    }


async def provider_drill(server, stub, provider):
    def load(seconds, requests=RERANKS):
        return at_fixed_rate(stub.Rerank, requests, RATE, round(RATE * seconds))

    rows, resumed_after, while_open = [summary("healthy", await load(2), server)], [], []
    noop = await load(
        2, [RerankRequest(query=each.query, documents=each.documents, reranker="noop") for each in RERANKS]
    )
    for name, fault in [*FAULTS.items(), (f"{_BURST} time out at once", mock.hang)]:
        provider.behaviour["drill"] = fault
        calls = await (load(3) if name in FAULTS else at_fixed_rate(stub.Rerank, RERANKS, 1e6, _BURST))
        rows.append(summary(name, calls, server))
        while_open += [seconds for _, seconds, response in calls if response and reasons(response) == ["circuit_open"]]
        del provider.behaviour["drill"]
        healed_at, calls = monotonic(), await load(RESET_S + 0.5)
        rows.append(summary("  recovers", calls, server))
        resumed = (started for started, _, response in calls if response and response.reranker != "noop")
        resumed_after.append(min(resumed, default=np.inf) - healed_at)
    print_table(rows)
    added_ms = (np.median(while_open) - np.median([seconds for _, seconds, _ in noop])) * 1000
    memory, sockets = (rows[-1][figure] - rows[2][figure] for figure in ("MB", "sockets"))
    return {
        "every call OK and in time": all(row["calls"] == row["OK in time"] for row in rows),
        f"an open breaker adds {added_ms:.2f} ms": added_ms < 1,
        f"reranking resumes within {max(resumed_after):.2f} s": max(resumed_after) <= RESET_S + 5 / RATE,
        f"after the first fault, memory changes by {memory:+} MB and sockets by {sockets:+}": memory < 30
        and sockets < 10,
    }


async def overload_drill(server, stub):
    rows, verdicts = [], {}
    for name, method, requests in (("Rerank", stub.Rerank, RERANKS), ("Retrieve", stub.Retrieve, RETRIEVES)):
        await method(requests[0])
        started = monotonic()
        unloaded = [await timed_call(method, request) for request in requests]
        capacity = len(unloaded) / (monotonic() - started)
        pace = sum(each.rerank_report.scored for _, _, each in unloaded) / (monotonic() - started)
        started = monotonic()
        loaded = await at_fixed_rate(method, requests, capacity * 10, round(capacity * 10 * 20))
        kept = sum(each.rerank_report.scored for _, _, each in loaded if each) / (monotonic() - started) / pace
        rows += [
            summary(f"{name}, {capacity:.0f}/s", unloaded, server),
            summary(f"{name}, {capacity * 10:.0f}/s", loaded, server),
        ]
        in_time = rows[-1]["OK in time"] / len(loaded)
        verdicts[f"{name} at ten times capacity: {in_time:.2%} OK in time"] = in_time >= 0.999
        verdicts[f"{name} at ten times capacity: {kept:.0%} of {pace:.0f} pairs scored a second"] = kept >= 0.8
    print_table(rows)
    return verdicts


async def against(server, drill, *arguments):
    async with grpc.aio.insecure_channel(server.address) as channel:
        return await drill(server, RetrievalServiceStub(channel), *arguments)


async def against_http(server, drill, *arguments):
    async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def connect():
            async with session.get("/health") as reply:
                await reply.read()

        # As a gRPC channel is, they are open before the clock starts: a timeout header knows nothing of connecting.
        await asyncio.gather(*(connect() for _ in range(_BURST)))
        return await drill(server, HttpStub(session), *arguments)


def faults(folder, through=against):
    with mock.Provider(record=False) as provider:
        hosted = provider.settings("drill", breaker={"reset_after_s": RESET_S})
        with Server(
            folder, {"server": WITH_HTTP, "rerank": {"chain": ["hosted"]}, "rerankers": {"hosted": hosted}}
        ) as server:
            return asyncio.run(through(server, provider_drill, provider))


def faults_http(folder):
    return {f"through HTTP, {verdict}": is_met for verdict, is_met in faults(folder, against_http).items()}


def overload(folder):
    with Server(folder) as server:
        server.collection([document(str(at), text) for at, text in enumerate(passages(500))], name=COLLECTION)
        return asyncio.run(against(server, overload_drill))


def bystander(folder):
    with Server(folder) as server:
        return asyncio.run(against(server, bystander_drill))


def collections(folder):
    with Server(folder, {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}) as server:
        return collections_drill(server)


def reindex(folder):
    return reindex_drill(folder)


if __name__ == "__main__":
    phases = {phase.__name__: phase for phase in (faults, faults_http, overload, bystander, collections, reindex)}
    verdicts = {}
    for name in sys.argv[1:] or phases:
        with tempfile.TemporaryDirectory() as scratch:
            verdicts |= phases[name](scratch)
    for verdict, is_met in verdicts.items():
        print("met   " if is_met else "MISSED", verdict)
    sys.exit(0 if all(verdicts.values()) else 1)
