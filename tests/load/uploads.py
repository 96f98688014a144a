"""Real questions at a steady rate, while files are uploaded without pause."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import fmean
from time import monotonic

import grpc
import numpy as np
import psutil
import uvloop

from shortlist.v1.retrieval_pb2 import RetrieveRequest
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from tests.benchmarks.files import pdf_of, texts_of
from tests.benchmarks.harness import questions
from tests.benchmarks.sets import serving
from tests.load.calls import at_fixed_rate
from tests.support.tables import print_table

_SET, _RATE, _CALLS, _UPLOADERS = "squad-dev", 10, 400, 8


def uploads_drill(data):
    texts, rows = texts_of(data), []
    pdf = pdf_of(texts, 300)
    requests = [
        RetrieveRequest(collection=_SET, query=it.text, bypass_cache=True) for it in questions(data / _SET, 300)
    ]
    with serving(data, [_SET], language="en") as server:
        server.retrieve(_SET, "loads the models")
        plain = server.collection(embedder="none")
        loads = {
            "none": None,
            "notes, embedded into the same collection": lambda n: (_SET, ".md", "\n\n".join(texts[n * 8 : n * 8 + 8])),
            "notes, with no embedder": lambda n: (plain, ".md", texts[n % len(texts)]),
            "PDFs of 300 pages, with no embedder": lambda n: (plain, ".pdf", pdf + b"\n%" + str(n).encode()),
        }
        rows = [{"uploads": label} | _measure(server, requests, file_for) for label, file_for in loads.items()]
        for path in server.paths(_SET, prefix="uploads/"):
            server.call("DeleteFile", collection=_SET, path=path)
    print_table(rows)
    in_time = sum(row["in time"] for row in rows[1:]) / (_CALLS * len(rows[1:]))
    return {f"while files are uploaded, {in_time:.2%} of queries are answered in time": in_time >= 0.999}


def _measure(server, requests, file_for):
    is_over, numbers, started = threading.Event(), count(), monotonic()

    def upload(uploader):
        passages = 0
        while file_for and not is_over.is_set():
            collection, suffix, content = file_for(next(numbers))
            passages += server.put(collection, f"uploads/{uploader}{suffix}", content).file.passages
        return passages

    async def ask():
        async with grpc.aio.insecure_channel(server.address) as channel:
            return await at_fixed_rate(RetrievalServiceStub(channel).Retrieve, requests, _RATE, _CALLS)

    with ThreadPoolExecutor(_UPLOADERS) as pool:
        uploaded = pool.map(upload, range(_UPLOADERS))
        try:
            calls = uvloop.run(ask())
        finally:
            is_over.set()
        passages = sum(uploaded)
    return {
        "calls": len(calls),
        "in time": sum(bool(call.response) for call in calls),
        "p50 ms": np.median([call.seconds for call in calls]) * 1000,
        "reranked": f"{fmean(call.response.rerank_report.scored / 20 if call.response else 0 for call in calls):.0%}",
        "passages stored/s": passages / (monotonic() - started),
        "server MB": psutil.Process(server.process.pid).memory_info().rss >> 20,
    }
