"""Real questions at many times the rate that the default models can rerank."""

import gc
import os
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import fmean
from time import monotonic

import grpc
import numpy as np
import uvloop

from shortlist.v1.retrieval_pb2 import RerankRequest, RetrieveRequest, RetrieveResponse
from tests.benchmarks.harness import questions
from tests.benchmarks.sets import Asked, serving
from tests.load.calls import at_fixed_rate
from tests.load.plot import write_plot
from tests.support.tables import print_table

SETS = {"en": ("squad-dev", "scifact"), "": ("squad-dev", "scifact", "cmrc2018")}
MULTIPLES = (1, 3, 5, 10, 30)
SECONDS = 15
_QUESTIONS = 300
_TIMED_QUESTIONS = 30
_QUICK_REFUSAL_S = 0.05


def overload_drill(data):
    """With PLOT set to a file, it draws the results there."""
    rows = []
    for language, names in SETS.items():
        with serving(data, names, os.environ.get("BASELINE"), language) as server:
            for name in names:
                label = f"{name}, {'English' if language else 'multilingual'}"
                rows += [{"set and models": label} | row for row in uvloop.run(_ramp(server, name, data))]
            rerank = uvloop.run(_rerank_at_ten_times(server, names[0], data))
        print(f"Rerank of 20 whole passages at ten times capacity: {rerank:.2%} answered in time\n")
        rows[-1]["_rerank"] = rerank
    print_table([{name: _shown(name, value) for name, value in row.items() if name[0] != "_"} for row in rows])
    if plot := os.environ.get("PLOT"):
        write_plot(Path(plot), rows)
    return _verdicts(rows)


async def _ramp(server, name, data):
    asked = questions(data / name, _QUESTIONS)
    graders = [
        Asked(it.text, lambda hit, it=it: it.relevant.get(hit.id, 0), sorted(it.relevant.values())[::-1])
        for it in asked
    ]
    fields = {"collection": name, "top_k": 10, "bypass_cache": True}
    fused = [it.ndcg(server.retrieve(query=it.text, reranker="noop", **fields).hits) for it in graders]
    requests = [RetrieveRequest(query=it.text, **fields).SerializeToString() for it in asked]
    rows = []
    async with grpc.aio.insecure_channel(server.address) as channel:
        # Replies are parsed off the clock, since the caller shares the server's cores.
        retrieve = channel.unary_unary("/shortlist.v1.RetrievalService/Retrieve")
        capacity = await _capacity(retrieve, requests)
        for multiple in MULTIPLES:
            calls = await _load(retrieve, requests, capacity * multiple)
            responses = [call.response and RetrieveResponse.FromString(call.response) for call in calls]
            answered = list(filter(None, responses))
            refusals = [call.seconds for call in calls if call.is_refused]
            quality = (it.ndcg(response.hits) if response else 0 for it, response in zip(cycle(graders), responses))
            rows.append(
                {
                    "× capacity": multiple,
                    "calls/s": capacity * multiple,
                    "answers/s": len(answered) / SECONDS,
                    "in time": len(answered) / len(calls),
                    "refused": len(refusals) / len(calls),
                    "refusal p99 ms": np.percentile(refusals or [0], 99) * 1000,
                    "p50 ms": np.median([call.seconds for call in calls if call.response]) * 1000,
                    "reranked": sum(it.rerank_report.scored for it in answered) / (20 * len(calls)),
                    "keywords alone": sum(not it.timings.HasField("dense") for it in answered) / len(calls),
                    "nDCG@10": fmean(quality),
                    "fused nDCG@10": fmean(islice(cycle(fused), len(calls))),
                }
            )
    return rows


async def _rerank_at_ten_times(server, name, data):
    requests = []
    for question in questions(data / name, _TIMED_QUESTIONS):
        hits = server.retrieve(name, question.text, top_k=20, reranker="noop").hits
        request = RerankRequest(query=question.text, documents=[{"text": hit.text} for hit in hits], bypass_cache=True)
        request.reranker = server.call("GetCollection", name=name).collection.reranker
        requests.append(request.SerializeToString())
    async with grpc.aio.insecure_channel(server.address) as channel:
        rerank = channel.unary_unary("/shortlist.v1.RetrievalService/Rerank")
        calls = await _load(rerank, requests, 10 * await _capacity(rerank, requests))
    return fmean(bool(call.response) for call in calls)


async def _capacity(method, requests):
    """Calls a second, one at a time and fully reranked."""
    await method(requests[0])
    started = monotonic()
    for request in requests[:_TIMED_QUESTIONS]:
        await method(request)
    return _TIMED_QUESTIONS / (monotonic() - started)


async def _load(method, requests, rate):
    # A full collection here would make calls late that the server had answered.
    gc.disable()
    try:
        return await at_fixed_rate(method, requests, rate, round(rate * SECONDS))
    finally:
        gc.enable()


def _shown(name, value):
    if name in ("in time", "refused"):
        return f"{value:.2%}"
    return f"{value:.0%}" if name in ("reranked", "keywords alone") else f"{value:.3f}" if "nDCG" in name else value


def _verdicts(rows):
    within, beyond = [row for row in rows if row["× capacity"] <= 10], [row for row in rows if row["× capacity"] > 10]
    in_time = min([row["in time"] for row in within] + [row["_rerank"] for row in rows if "_rerank" in row])
    loss = max(row["fused nDCG@10"] - row["nDCG@10"] for row in within)
    late = max(1 - row["in time"] - row["refused"] for row in beyond)
    refusal = max(row["refusal p99 ms"] for row in beyond)
    steps = pairwise(rows)
    kept = min(after["answers/s"] / before["answers/s"] for before, after in steps if after["× capacity"] > 10)
    return {
        f"up to ten times capacity, at least {in_time:.2%} are answered in time": in_time >= 0.999,
        f"and nDCG@10 is at most {loss:.3f} below the fused order's": loss <= 0.01,
        f"beyond that, at most {late:.2%} are late": late <= 0.001,
        f"and 99% of refusals come within {refusal:.0f} ms": refusal <= _QUICK_REFUSAL_S * 1000,
        f"and answers a second are at least {kept:.2f} times those at the rate before": kept >= 1,
    }
