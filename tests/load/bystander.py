"""One tenant sends the costliest requests that the limits allow, while another asks a tiny collection."""

import asyncio
import multiprocessing
import os
import random
import re
import resource
import time
from collections import Counter
from functools import partial

import grpc
import numpy as np
import psutil

from shortlist.gate.settings import ServerSettings
from shortlist.v1 import retrieval_pb2
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from shortlist.values import limits
from tests.benchmarks.harness import passages
from tests.load.calls import DEADLINE_S, at_fixed_rate
from tests.load.floods import Grpc, SilentConnections, UnreadReplies, peak_mib
from tests.support.http import WITH_HTTP
from tests.support.server import SHORTLIST, Server, document, wait_until
from tests.support.tables import print_table

RATE = 25
PHASE_S = 4
MANY = 50
KEY, TENANT = "a-key-for-both-tenants", "costly"
DOCUMENTS = 30_000
TINY = ["Refunds take five working days.", "The canteen is closed on Sundays.", "差旅报销需要发票。"]
# Leaves room in a message for its other fields.
PAYLOAD = limits.MESSAGE_BYTES - limits.MIB
LARGEST_TEXT = ("Refunds take five working days, and travel is booked by the desk. " * 70_000)[: limits.TEXT_BYTES]
WITH_SYNONYMS = [f"synonyms{number}" for number in range(limits.SEARCHED_COLLECTIONS)]


def chinese(length, seed):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x5E00), k=length)))


def ranges(number):
    bounds = ({"gte": {"int_value": at * 30}, "lt": {"int_value": at * 30 + 15_000}} for at in range(number))
    return {"any_of": {"filters": [{"range": {"field": "at", **each}} for each in bounds]}}


def nested(condition):
    for _ in range(limits.FILTER_DEPTH - 2):
        condition = {"none_of": {"filters": [condition]}}
    return condition


def fill(server, texts):
    chance = np.random.default_rng(0)
    server.collection([document(str(at), text) for at, text in enumerate(TINY)], "bystander", "tiny")
    for name in ("wide", "plain", "large", "lists", "written"):
        server.collection(name=name, embedder="none")
    server.collection(name="embedded")
    for start in range(0, DOCUMENTS, 5_000):
        batch = [
            document(
                str(at),
                texts[at % 1_000],
                {"at": at},
                allowed_principals=[f"p{at % limits.PRINCIPALS}"] if at % 2 else [],
                vector=chance.normal(size=16),
            )
            for at in range(start, start + 5_000)
        ]
        server.upsert("wide", batch, tenant=TENANT)
    server.upsert("plain", [document(str(at), "apple " + chinese(4_000, at)) for at in range(1_000)], tenant=TENANT)
    server.upsert("large", [document(str(at), LARGEST_TEXT) for at in range(60)], tenant=TENANT)
    for name in WITH_SYNONYMS:
        groups = [{"terms": [f"{name} term{at}", f"{name} word{at}"]} for at in range(limits.SYNONYMS // 2)]
        server.collection([document("a", texts[0])], TENANT, name, ranking={"synonyms": groups})
    server.upsert("lists", [document(str(at), "apple", long_list()) for at in range(20)], tenant=TENANT)
    server.retrieve("tiny", "warm up", tenant="bystander")
    wait_until(server.is_idle, 120)


def long_list():
    return {"at": list(range(-40_000, -22_600))}


def loads(texts):
    """Each phase's name and load."""
    for name, method, fields, timeout in costly_requests(texts):
        yield name, Grpc(method, fields | {"tenant": TENANT}, KEY, 3, timeout)
    largest = [{"id": str(at), "text": LARGEST_TEXT[at : at + limits.MIB]} for at in range(61)]
    rerank = {"tenant": TENANT, "query": "refunds", "bypass_cache": True}
    yield "50 × Rerank of 61 MiB", Grpc("Rerank", rerank | {"documents": largest}, KEY, MANY)
    yield "50 × Rerank of 15 MiB", Grpc("Rerank", rerank | {"documents": largest[:15]}, KEY, MANY)
    yield "the same, with a wrong key", Grpc("Rerank", rerank | {"documents": largest[:15]}, "wrong", MANY)
    yield "50 × a million empty documents", Grpc("Rerank", rerank | {"documents": [{}] * 10**6}, KEY, MANY)
    yield (
        "50 × write of 15 MiB",
        Grpc("UpsertDocuments", {"collection": "written", "tenant": TENANT, "documents": largest[:15]}, KEY, MANY),
    )
    get = {"collection": "large", "tenant": TENANT}
    yield "50 × get 56 MiB", Grpc("GetDocuments", get | {"ids": list(map(str, range(14)))}, KEY, MANY)
    yield "50 × get 12 MiB", Grpc("GetDocuments", get | {"ids": list("012")}, KEY, MANY)
    yield "200 unread replies of 12 MiB", UnreadReplies("GetDocuments", get | {"ids": list("012")}, KEY, 200)
    yield "1,100 silent HTTP connections", SilentConnections(1_100)


def costly_requests(texts):
    """For each phase: the method, its request's fields, and its deadline."""
    query, vector = texts[0][:200], [1.0] * 16
    wide = {"collection": "wide", "query": query, "query_vector": vector}
    variants = {"query_variants": [text[:200] for text in texts[1:9]]}
    principals = [f"p{number}" for number in range(limits.PRINCIPALS)]
    values = {"one_of": {"field": "at", "values": [{"int_value": at} for at in range(limits.FILTER_VALUES)]}}
    long_queries = [chinese(limits.QUERY, seed) for seed in range(9)]
    ids = [str(at) for at in range(limits.BATCH)]
    many = [{"id": id_, "text": texts[at % 1_000][:1_400] + id_} for at, id_ in enumerate(ids)]
    largest = [{"id": str(at), "text": f"{at} {LARGEST_TEXT[9:]}"} for at in range(PAYLOAD // limits.TEXT_BYTES)]
    listed = document("", "", long_list())
    lists = [{"id": str(at), "metadata": listed.metadata} for at in range(PAYLOAD // listed.ByteSize())]
    restricted = [{"id": str(at), "allowed_principals": principals} for at in range(PAYLOAD // 70_000)]
    yield "one range", "Retrieve", wide | {"filter": ranges(1)}, None
    yield "100 ranges, 3 variants", "Retrieve", wide | {"filter": ranges(100), "query_variants": texts[1:4]}, 0.3
    yield "999 ranges, 8 variants", "Retrieve", wide | variants | {"filter": ranges(999), "explain": True}, None
    yield "16 levels, 10,000 values", "Retrieve", wide | variants | {"filter": nested(values)}, None
    yield "10,000 principals", "Retrieve", wide | variants | {"principals": principals}, 0.3
    yield "top_k 1,000, explained", "Retrieve", wide | variants | {"top_k": 1_000, "explain": True}, None
    plain = {"collection": "plain", "query": "apple", "reranker": "noop"}
    yield "diversity, no vectors", "Retrieve", plain | {"top_k": 1_000, "diversity": 0.5}, None
    yield "9 longest queries", "Retrieve", plain | {"query": long_queries[0], "query_variants": long_queries[1:]}, None
    yield "a query of marks", "Retrieve", {"collection": "embedded", "query": "\u0f73" * limits.QUERY}, None
    yield "ranges over long lists", "Retrieve", plain | {"collection": "lists", "filter": nested_none(998)}, None
    large = {"collection": "large", "query": "refunds"}
    yield (
        "60 Mi characters, reranked",
        "Retrieve",
        large | {"candidates": 15, "top_k": 2, "context": {"max_tokens": 10**6}},
        None,
    )
    yield "a refused reply", "Retrieve", large | {"top_k": 60, "reranker": "noop"}, None
    yield "Rerank 10,000", "Rerank", {"query": query, "documents": many, "bypass_cache": True}, None
    rankings = [{"ids": ids[at:] + ids[:at]} for at in range(limits.RANKINGS)]
    yield "32 rankings", "Rerank", {"query": query, "documents": many, "rankings": rankings, "reranker": "noop"}, None
    yield "Rerank 4 MiB texts", "Rerank", {"query": long_queries[0], "documents": largest, "bypass_cache": True}, None
    yield "get 10,000", "GetDocuments", {"collection": "wide", "ids": ids, "principals": principals}, None
    several = {"collections": WITH_SYNONYMS, "query": "synonyms3 term7"}
    yield "16 × 10,000 synonyms", "Retrieve", several, None
    yield (
        "16 × 2 longest queries",
        "Retrieve",
        several | {"query": long_queries[0], "query_variants": long_queries[1:2]},
        None,
    )
    yield "list by 999 ranges", "ListDocuments", {"collection": "wide", "filter": ranges(999), "page_size": 1_000}, None
    written = {"collection": "written"}
    marks = [{"id": "marks", "text": "a" + "\u0301\u0316" * 1_000_000}]
    yield "write 4 MiB of marks", "UpsertDocuments", written | {"documents": marks}, None
    yield "write 4 MiB texts", "UpsertDocuments", written | {"documents": largest}, None
    yield "write 10,000, embedded", "UpsertDocuments", {"collection": "embedded", "documents": many}, None
    yield "write 256 KiB lists", "UpsertDocuments", written | {"documents": lists}, None
    yield "write 10,000 principals", "UpsertDocuments", written | {"documents": restricted}, None
    yield "a refused write", "UpsertDocuments", written | {"documents": [*largest, {"id": ""}]}, None
    yield "delete by 998 ranges", "DeleteDocuments", {"collection": "wide", "filter": nested_none(998, DOCUMENTS)}, None


def nested_none(number, above=0):
    """None of so many ranges, which no stored value is within; or with `above`, any of them."""
    filters = [{"range": {"field": "at", "gt": {"int_value": above + at}}} for at in range(number)]
    return {"any_of" if above else "none_of": {"filters": filters}}


def be_costly(address, url, texts, pipe):
    """In a process of its own, so that the bystander's clock is not held up by building requests."""

    async def phases():
        for name, load in loads(texts):
            if not re.search(os.environ.get("LOADS", ""), name):
                continue
            pipe.send(name)
            pipe.recv()
            outcomes = Counter()
            running = asyncio.create_task(load.run(address, url, outcomes))
            await asyncio.sleep(PHASE_S)
            running.cancel()
            await asyncio.wait([running])
            pipe.send(", ".join(f"{code} {count}" for code, count in sorted(outcomes.items())) or "none ended")
            pipe.recv()
        pipe.send(None)

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    asyncio.run(phases())


async def ask_for_a_while(address):
    """On a new connection, which must be let in too."""
    fields = {"collection": "tiny", "query": "how long?", "tenant": "bystander", "bypass_cache": True}
    requests = [
        retrieval_pb2.RetrieveRequest(principals=[f"u{number}"], **fields) for number in range(RATE * PHASE_S - 5)
    ]
    async with grpc.aio.insecure_channel(address) as channel:
        method = partial(RetrievalServiceStub(channel).Retrieve, metadata=[("authorization", f"Bearer {KEY}")])
        return await at_fixed_rate(method, requests, RATE, len(requests))


def seconds_until_idle(process):
    started = time.monotonic()
    while process.cpu_percent(0.1) > 20:
        pass
    return max(time.monotonic() - started - 0.1, 0.0)


def bystander_drill(folder, data):
    texts = list(passages(data / "squad-dev").values())[:1_000]
    config = {"server": WITH_HTTP, "keys": {"both": {"key_env": "KEY", "access": "admin", "tenants": ["*"]}}}
    with Server(folder, config, {"KEY": KEY}, ["prlimit", "--nofile=1024", *SHORTLIST]) as server:
        server.metadata = [("authorization", f"Bearer {KEY}")]
        fill(server, texts)
        return _watch(server, texts)


def _watch(server, texts):
    process, rows = psutil.Process(server.process.pid), []
    pipe, far_end = multiprocessing.Pipe()
    arguments = (server.address, server.url, texts, far_end)
    multiprocessing.get_context("spawn").Process(target=be_costly, args=arguments, daemon=True).start()
    time.sleep(5)
    memory_before = process.memory_info().rss >> 20
    while name := pipe.recv():
        # Until what the last load freed has gone back. Indexes and caches stay, and count as its resting size.
        time.sleep(1.5)
        peak_mib(process)
        resting = process.memory_info().rss >> 20
        pipe.send("go")
        calls = asyncio.run(ask_for_a_while(server.address))
        outcomes = pipe.recv()
        answered = [call.response for call in calls if call.response and call.response.hits]
        p50, slowest = np.percentile([call.seconds * 1000 for call in calls], (50, 100))
        rows.append(
            {
                "the other tenant sends": name,
                "calls": len(calls),
                "OK in time": len(answered),
                "refused": sum(call.is_refused for call in calls),
                "reranked": sum(response.rerank_report.scored == 3 for response in answered),
                "p50 ms": p50,
                "max ms": slowest,
                "idle after s": seconds_until_idle(process),
                "peak MiB above rest": peak_mib(process) - resting,
                "its own calls": outcomes,
            }
        )
        pipe.send("next")
    print_table(rows)
    time.sleep(5)
    peak = max(row["peak MiB above rest"] for row in rows)
    print(f"what the loads stored, and the caches, hold {(process.memory_info().rss >> 20) - memory_before} MiB")
    in_time = sum(row["OK in time"] for row in rows) / sum(row["calls"] for row in rows)
    idle_after = max(row["idle after s"] for row in rows)
    exit_after = seconds_to_exit_after_costly_calls(server)
    return {
        f"a bystander has {in_time:.2%} of its calls OK in time": in_time >= 0.999,
        f"memory peaks {peak} MiB above its resting size": peak <= ServerSettings().max_memory_mib,
        f"the server is idle within {idle_after:.2f} s of the last caller leaving": idle_after <= 1,
        f"it exits {exit_after:.2f} s after SIGTERM": exit_after <= 2,
    }


def seconds_to_exit_after_costly_calls(server):
    request = retrieval_pb2.RetrieveRequest(
        collection="wide", tenant=TENANT, query="the", query_variants=list("abc"), filter=ranges(999), explain=True
    )
    for call in [server.retrieval.Retrieve.future(request, DEADLINE_S, server.metadata) for _ in range(20)]:
        call.exception()
    started = time.monotonic()
    server.stop()
    return time.monotonic() - started
