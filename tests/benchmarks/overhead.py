"""What the service itself costs: CPU for a call, memory, and time to start."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import grpc
import psutil
import uvloop

from shortlist.v1 import retrieval_pb2, retrieval_pb2_grpc
from tests.benchmarks.harness import checkouts, cold_server, passages, share_reranked, timed
from tests.load.make_data import rerank_request
from tests.support import provider as mock
from tests.support.otlp import otlp_receiver
from tests.support.programs import free_port
from tests.support.server import Api, run_cli
from tests.support.tables import print_table

_CALLS = 2_000
_ROUNDS = 6


class _Empty(retrieval_pb2_grpc.RetrievalServiceServicer):
    async def Rerank(self, request, context):  # noqa: N802
        return retrieval_pb2.RerankResponse()


def _serve_nothing(address):
    async def serve():
        server = grpc.aio.server()
        retrieval_pb2_grpc.add_RetrievalServiceServicer_to_server(_Empty(), server)
        server.add_insecure_port(address)
        await server.start()
        await asyncio.Event().wait()

    uvloop.run(serve())


def _cpu_for_a_call(api, pid, request):
    before = sum(psutil.Process(pid).cpu_times()[:2])
    with ThreadPoolExecutor(16) as callers:
        responses = list(
            callers.map(lambda _: api.retrieval.Rerank(request, timeout=30, wait_for_ready=True), range(_CALLS))
        )
    return (sum(psutil.Process(pid).cpu_times()[:2]) - before) / _CALLS * 1e6, responses


def overhead(data):
    request, address = retrieval_pb2.RerankRequest(**rerank_request("refunds", 0)), f"127.0.0.1:{free_port()}"
    empty = multiprocessing.get_context("spawn").Process(target=_serve_nothing, args=(address,), daemon=True)
    empty.start()
    with mock.Provider(record=False) as provider, grpc.insecure_channel(address) as channel:
        provider.behaviour |= {"instant": mock.scoring(*[0.5] * 20)}
        config = {
            "rerank": {"chain": ["r"]},
            "rerankers": {"r": provider.settings("instant")},
            "telemetry": {"metrics_listen": "127.0.0.1:0"},
        }
        with otlp_receiver() as (endpoint, spans), ExitStack() as stack:
            servers = {
                side: stack.enter_context(cold_server(config, env | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}))
                for side, env in checkouts().items()
            }
            sides = {side: (server, server.process.pid) for side, server in servers.items()}
            sides["empty handler"] = (Api(channel), empty.pid)
            rounds = [{side: _cpu_for_a_call(*it, request) for side, it in sides.items()} for _ in range(_ROUNDS)]
    empty.terminate()
    costs = {side: median(each[side][0] for each in rounds[1:]) for side in sides}
    print_table(
        [
            {"server": side, "µs of CPU a call": cost, "× the empty handler": cost / costs["empty handler"]}
            | {"reranked": share_reranked(rounds[-1][side][1])}
            for side, cost in costs.items()
        ]
    )
    print(f"{spans.qsize() / (2 * _ROUNDS * _CALLS * len(servers)):.0%} of the spans arrived\n")


def footprint(data):
    with cold_server() as server:
        server.cli("ingest", "c", data / "xquad-zh/corpus.jsonl")
        server.retrieve("c", "预热")
        server.stop()
        started = time.perf_counter()
        listening = timed(server.start)[0]
        assert not server.retrieve("c", "预热").degradations
        answering = time.perf_counter() - started
        for text in list(passages(data / "cmrc2018").values())[:40]:
            server.retrieve("c", text[:30])
        server.cli("ingest", "c", data / "xquad-en/corpus.jsonl", "--as", "en", "--id-prefix", "en")
        resident = psutil.Process(server.process.pid).memory_info().rss / 1e6
    helping = min(timed(run_cli, "--help")[0] for _ in range(5))
    print_table(
        [
            {
                "listening after s": listening,
                "first full answer s": answering,
                "resident MB": resident,
                "--help s": helping,
            }
        ]
    )
