"""What HTTP adds to a rerank, and a rerank over HTTP against Infinity's server."""

import http.client
import json
import os
from contextlib import closing
from functools import partial
from statistics import fmean, median

from shortlist.models.built_in import BUILT_IN_RERANKERS
from shortlist.v1.retrieval_pb2 import RerankRequest
from tests.benchmarks.harness import cold_server, ndcg, passages, questions, timed
from tests.support.http import WITH_HTTP
from tests.support.programs import UV, answers, conda_install, free_port, installed, run, serving
from tests.support.provider import Provider
from tests.support.server import ids
from tests.support.tables import print_table

_DOCUMENTS = 64
_TIMED_QUESTIONS = 6
_GRADED_QUESTIONS = 40


def http_overhead(data):
    """Through a provider that answers at once. Each side's time includes encoding the request and reading the reply."""
    texts = list(passages(data / "squad-dev").values())[:20]
    with Provider(record=False) as provider:
        config = {
            "server": WITH_HTTP,
            "rerank": {"chain": ["quick"]},
            "rerankers": {"quick": provider.settings("quick")},
        }
        with cold_server(config) as server, _connected(server.url) as connection:

            def by_grpc():
                return server.retrieval.Rerank(RerankRequest(query="q", documents=[{"text": text} for text in texts]))

            runs = [(timed(by_grpc)[0], timed(_rerank, connection, "", "q", texts)[0]) for _ in range(1_000)]
            assert _rerank(connection, "", "q", texts)[1] == 20
    grpc_ms, http_ms = (median(side) * 1000 for side in zip(*runs, strict=True))
    print_table(
        [{"gRPC p50 ms": grpc_ms, "HTTP p50 ms": http_ms, "HTTP adds ms": http_ms - grpc_ms, "reranked": "100%"}]
    )


def infinity(data):
    """Each question's 64 best scifact abstracts by keywords, with the English model."""
    texts, asked = passages(data / "scifact"), questions(data / "scifact", _GRADED_QUESTIONS)
    model, port = BUILT_IN_RERANKERS["english"]["model"], free_port()
    command = [installed("infinity", _install) / "bin/infinity_emb", "v2", "--model-id", model, "--port", port]
    command += ["--host", "127.0.0.1", "--no-bettertransformer"]
    config = {"server": WITH_HTTP | {"http_timeout_ms": 600_000}}
    is_up, env = partial(answers, f"http://127.0.0.1:{port}/health"), os.environ | {"DO_NOT_TRACK": "1"}
    with cold_server(config) as server, serving(command, is_up, server.folder / "infinity.log", env=env):
        server.cli("ingest", "c", data / "scifact/corpus.jsonl", "--embedder", "none")
        lists = [ids(server.retrieve("c", question.text, top_k=_DOCUMENTS, reranker="noop")) for question in asked]
        calls = [(question.text, [texts[id_] for id_ in found]) for question, found in zip(asked, lists, strict=True)]
        sides = {
            "Infinity": (f"http://127.0.0.1:{port}", model, None),
            "Shortlist, whole": (server.url, "english", None),
            "Shortlist, within 250 ms": (server.url, "english", 250),
            "Shortlist, within 1 s": (server.url, "english", 1_000),
        }
        runs = [[_timed_rerank(*side, *call) for side in sides.values()] for call in calls[: _TIMED_QUESTIONS + 1]]
        rows = []
        for (name, side), timings in zip(sides.items(), zip(*runs[1:], strict=True), strict=True):
            # Infinity is too slow to ask every question, and ranks as reading whole does.
            graded = timings if name == "Infinity" else [_timed_rerank(*side, *call) for call in calls]
            rankings = [
                [found[it["index"]] for it in results] for (_, (results, _)), found in zip(graded, lists, strict=False)
            ]
            rows.append(
                {
                    "system": name,
                    "ms": fmean(seconds for seconds, _ in timings) * 1000,
                    "reranked": f"{fmean(scored for _, (_, scored) in graded) / _DOCUMENTS:.0%}",
                    "nDCG@10": "-" if name == "Infinity" else f"{ndcg(asked, rankings):.3f}",
                }
            )
    print_table([row | {"× Infinity": rows[0]["ms"] / row["ms"]} for row in rows])


def _install(folder):
    conda_install(folder, "python=3.11", "pytorch-cpu")
    run(UV, "pip", "install", "--python", folder, "infinity-emb[torch,server,logging]")


def _connected(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://")))


def _timed_rerank(url, model, timeout_ms, query, texts):
    with _connected(url) as connection:
        return timed(_rerank, connection, model, query, texts, timeout_ms)


def _rerank(connection, model, query, texts, timeout_ms=None):
    """The results, and how many of them a model scored."""
    headers = {"Content-Type": "application/json"} | ({"Connect-Timeout-Ms": timeout_ms} if timeout_ms else {})
    connection.request(
        "POST", "/rerank", json.dumps({"model": model, "query": query, "documents": texts}).encode(), headers
    )
    reply = connection.getresponse()
    results = json.load(reply)["results"]
    return results, int(reply.getheader("Shortlist-Scored", str(len(results))).partition("/")[0])
