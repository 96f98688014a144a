"""One tenant sends the costliest requests that the limits allow, while another asks a tiny collection."""

import asyncio
import multiprocessing
import random
import time
from itertools import count

import grpc
import numpy as np
import psutil

from shortlist.v1 import index_pb2, retrieval_pb2
from shortlist.values import limits
from tests.load.make_data import passages
from tests.support.server import UNLIMITED, document, wait_until
from tests.support.tables import print_table

DEADLINE_S = 0.3
RATE = 25
PHASE_S = 4
CALLERS = 3
TENANT = "costly"
DOCUMENTS = 30_000
TINY = ["Refunds take five working days.", "The canteen is closed on Sundays.", "差旅报销需要发票。"]
# Leaves room in a message for its other fields.
PAYLOAD = limits.MESSAGE_BYTES - 2 * limits.MIB
LARGEST_TEXT = ("Refunds take five working days, and travel is booked by the desk. " * 70_000)[: limits.TEXT_BYTES]


def chinese(length, seed):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x5E00), k=length)))


def ranges(number):
    bounds = ({"gte": {"int_value": at * 30}, "lt": {"int_value": at * 30 + 15_000}} for at in range(number))
    return {"any_of": {"filters": [{"range": {"field": "at", **each}} for each in bounds]}}


def nested(condition):
    for _ in range(limits.FILTER_DEPTH - 2):
        condition = {"none_of": {"filters": [condition]}}
    return condition


def fill(server):
    texts, chance = passages(1_000), np.random.default_rng(0)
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
    for start in range(0, 60, 15):
        server.upsert("large", [document(str(at), LARGEST_TEXT) for at in range(start, start + 15)], tenant=TENANT)
    server.upsert("lists", [document(str(at), "apple", long_list()) for at in range(20)], tenant=TENANT)
    server.retrieve("tiny", "warm up", tenant="bystander")
    wait_until(server.is_idle, 120)


def long_list():
    return {"at": list(range(-40_000, -22_600))}


def costly_requests():
    """For each phase: the method, its request's fields, and its deadline."""
    texts = passages(1_000)
    query, vector = texts[0][:200], [1.0] * 16
    wide = {"collection": "wide", "query": query, "query_vector": vector}
    variants = {"query_variants": [text[:200] for text in texts[1:9]]}
    principals = [f"p{number}" for number in range(limits.PRINCIPALS)]
    values = {"one_of": {"field": "at", "values": [{"int_value": at} for at in range(limits.FILTER_VALUES)]}}
    long_queries = [chinese(limits.QUERY, seed) for seed in range(9)]
    ids = [str(at) for at in range(limits.BATCH)]
    many = [{"id": id_, "text": texts[at % 1_000][:600] * 9 + id_} for at, id_ in enumerate(ids)]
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
    yield "240 Mi characters, reranked", "Retrieve", large | {"candidates": 60, "context": {"max_tokens": 10**6}}, None
    yield "a refused reply", "Retrieve", large | {"top_k": 60, "reranker": "noop"}, None
    yield "Rerank 10,000", "Rerank", {"query": query, "documents": many, "bypass_cache": True}, None
    rankings = [{"ids": ids[at:] + ids[:at]} for at in range(limits.RANKINGS)]
    yield "32 rankings", "Rerank", {"query": query, "documents": many, "rankings": rankings, "reranker": "noop"}, None
    yield "Rerank 4 MiB texts", "Rerank", {"query": long_queries[0], "documents": largest, "bypass_cache": True}, None
    yield "get 10,000", "GetDocuments", {"collection": "wide", "ids": ids, "principals": principals}, None
    yield "get 60 MiB", "GetDocuments", {"collection": "large", "ids": ids[:15]}, None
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


def be_costly(address, pipe):
    """In a process of its own, so that the bystander's clock is not held up by building requests."""

    async def repeat(call, request, timeout, codes):
        while True:
            try:
                await call(request, timeout=timeout)
                codes.append("OK")
            except grpc.RpcError as error:
                codes.append(error.code().name)

    async def phases():
        async with grpc.aio.insecure_channel(address, UNLIMITED) as channel:
            for name, method, fields, timeout in costly_requests():
                is_retrieval = method in ("Retrieve", "Rerank")
                request = getattr(retrieval_pb2 if is_retrieval else index_pb2, f"{method}Request")(
                    tenant=TENANT, **fields
                )
                call = channel.unary_unary(f"/shortlist.v1.{'Retrieval' if is_retrieval else 'Index'}Service/{method}")
                encoded, codes = request.SerializeToString(), []
                pipe.send(name)
                pipe.recv()
                callers = [asyncio.create_task(repeat(call, encoded, timeout, codes)) for _ in range(CALLERS)]
                await asyncio.sleep(PHASE_S)
                for caller in callers:
                    caller.cancel()
                await asyncio.wait(callers)
                pipe.send(", ".join(f"{code} {codes.count(code)}" for code in sorted(set(codes))) or "none ended")
                pipe.recv()
        pipe.send(None)

    asyncio.run(phases())


async def ask_for_a_while(stub, numbers):
    async def ask():
        request = retrieval_pb2.RetrieveRequest(
            collection="tiny",
            query="how long?",
            tenant="bystander",
            principals=[f"u{next(numbers)}"],
            bypass_cache=True,
        )
        started = time.monotonic()
        try:
            response = await stub.Retrieve(request, timeout=DEADLINE_S)
        except grpc.RpcError:
            response = None
        return time.monotonic() - started, response

    start, calls = time.monotonic(), []
    for number in range(RATE * PHASE_S - 5):
        await asyncio.sleep(start + number / RATE - time.monotonic())
        calls.append(asyncio.create_task(ask()))
    return await asyncio.gather(*calls)


def seconds_until_idle(process):
    started = time.monotonic()
    while process.cpu_percent(0.1) > 20:
        pass
    return max(time.monotonic() - started - 0.1, 0.0)


async def bystander_drill(server, stub):
    fill(server)
    process, numbers, rows = psutil.Process(server.process.pid), count(), []
    pipe, far_end = multiprocessing.Pipe()
    costly = multiprocessing.get_context("spawn").Process(target=be_costly, args=(server.address, far_end), daemon=True)
    costly.start()
    memory_before = process.memory_info().rss >> 20
    while name := pipe.recv():
        pipe.send("go")
        calls = await ask_for_a_while(stub, numbers)
        outcomes = pipe.recv()
        answered = [response for seconds, response in calls if response and response.hits and seconds <= DEADLINE_S]
        p50, slowest = np.percentile([seconds * 1000 for seconds, _ in calls], (50, 100))
        rows.append(
            {
                "the other tenant sends": name,
                "calls": len(calls),
                "OK in time": len(answered),
                "reranked": sum(response.rerank_report.scored == 3 for response in answered),
                "p50 ms": p50,
                "max ms": slowest,
                "idle after s": seconds_until_idle(process),
                "MB": process.memory_info().rss >> 20,
                "its own calls": outcomes,
            }
        )
        pipe.send("next")
    print_table(rows)
    await asyncio.sleep(5)
    growth = (process.memory_info().rss >> 20) - memory_before
    in_time = sum(row["OK in time"] for row in rows) / sum(row["calls"] for row in rows)
    idle_after = max(row["idle after s"] for row in rows)
    exit_after = seconds_to_exit_after_costly_calls(server)
    return {
        f"a bystander has {in_time:.2%} of its calls OK in time": in_time >= 0.999,
        f"the server is idle within {idle_after:.2f} s of the last caller leaving": idle_after <= 1,
        f"afterwards, memory has changed by {growth:+} MB": growth < 300,
        f"it exits {exit_after:.2f} s after SIGTERM": exit_after <= 2,
    }


def seconds_to_exit_after_costly_calls(server):
    request = retrieval_pb2.RetrieveRequest(
        collection="wide", tenant=TENANT, query="the", query_variants=list("abc"), filter=ranges(999), explain=True
    )
    for call in [server.retrieval.Retrieve.future(request, timeout=DEADLINE_S) for _ in range(20)]:
        call.exception()
    started = time.monotonic()
    server.stop()
    return time.monotonic() - started
