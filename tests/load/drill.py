"""`make drill`: load on a real server while its reranker fails, far past its capacity, and beside a costly tenant."""

import asyncio
import os
import sys
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path
from time import monotonic

import aiohttp
import grpc
import numpy as np
import psutil
from google.protobuf import json_format

from shortlist.v1.retrieval_pb2 import RerankRequest
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from tests.load.bystander import bystander_drill
from tests.load.calls import at_fixed_rate
from tests.load.make_data import queries, rerank_request
from tests.load.many_collections import collections_drill
from tests.load.overload import overload_drill
from tests.load.reindex import reindex_drill
from tests.load.uploads import uploads_drill
from tests.support import provider as mock
from tests.support.http import WITH_HTTP, read_reply, timeout_header
from tests.support.server import Server, reasons
from tests.support.tables import print_table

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


def summary(phase, calls, server):
    answered, process = [response for _, _, response, _ in calls if response], psutil.Process(server.process.pid)
    causes = Counter(reason for response in answered for reason in reasons(response))
    p50, slowest = np.percentile([seconds * 1000 for _, seconds, _, _ in calls], (50, 100))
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
        while_open += [
            seconds for _, seconds, response, _ in calls if response and reasons(response) == ["circuit_open"]
        ]
        del provider.behaviour["drill"]
        healed_at, calls = monotonic(), await load(RESET_S + 0.5)
        rows.append(summary("  recovers", calls, server))
        resumed = (started for started, _, response, _ in calls if response and response.reranker != "noop")
        resumed_after.append(min(resumed, default=np.inf) - healed_at)
    print_table(rows)
    added_ms = (np.median(while_open) - np.median([seconds for _, seconds, _, _ in noop])) * 1000
    memory, sockets = (rows[-1][figure] - rows[2][figure] for figure in ("MB", "sockets"))
    return {
        "every call OK and in time": all(row["calls"] == row["OK in time"] for row in rows),
        f"an open breaker adds {added_ms:.2f} ms": added_ms < 1,
        f"reranking resumes within {max(resumed_after):.2f} s": max(resumed_after) <= RESET_S + 5 / RATE,
        f"after the first fault, memory changes by {memory:+} MB and sockets by {sockets:+}": memory < 30
        and sockets < 10,
    }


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


def _data():
    if not Path(os.environ.get("DATA", ""), "squad-dev").is_dir():
        sys.exit("this phase needs real passages: make drill DATA=FOLDER_OF_BEIR_SETS")
    return Path(os.environ["DATA"])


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
    return overload_drill(_data())


def bystander(folder):
    return bystander_drill(folder, _data())


def collections(folder):
    with Server(folder, {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}) as server:
        return collections_drill(server)


def uploads(folder):
    return uploads_drill(_data())


def reindex(folder):
    return reindex_drill(folder)


if __name__ == "__main__":
    phases = {
        phase.__name__: phase for phase in (faults, faults_http, overload, bystander, collections, reindex, uploads)
    }
    verdicts = {}
    for name in sys.argv[1:] or phases:
        with tempfile.TemporaryDirectory() as scratch:
            verdicts |= phases[name](scratch)
    for verdict, is_met in verdicts.items():
        print("met   " if is_met else "MISSED", verdict)
    sys.exit(0 if all(verdicts.values()) else 1)
