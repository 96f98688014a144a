"""Retrieve against LanceDB and Haystack, under a deadline, and on each store."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import fmean

import grpc
import numpy as np

from shortlist.models.built_in import BUILT_IN_EMBEDDERS, BUILT_IN_RERANKERS
from shortlist.v1.retrieval_pb2 import RetrieveRequest
from tests.benchmarks.harness import (
    checkouts,
    cold_server,
    ndcg,
    passages,
    peers,
    percentile_ms,
    queries,
    questions,
    share_reranked,
    timed,
)
from tests.support.engines import ENGINES
from tests.support.programs import installed
from tests.support.server import document, ids, wait_until
from tests.support.tables import print_table


def embedded(label, texts, embedder):
    """The texts' vectors, kept from one run to the next."""

    def embed(folder):
        with cold_server() as server:
            name = server.collection(embedder=embedder)
            for start in range(0, len(texts), 1_000):
                server.upsert(
                    name, [document(f"{at:08}", texts[at]) for at in range(start, min(start + 1_000, len(texts)))]
                )
            vectors = [each.vector for part in server.call("ExportCollection", name=name) for each in part.documents]
        folder.mkdir()
        np.save(folder / "vectors.npy", np.array(vectors, np.float32))

    return installed(f"vectors-{label}-{embedder}", embed) / "vectors.npy"


def recall(data):
    texts, asked = list(passages(data / "scale-msmarco").values())[:50_000], queries(data / "scale-msmarco")
    vectors_file = embedded("msmarco", texts, "english")
    vectors, query_vectors = np.load(vectors_file), np.load(embedded("msmarco-queries", asked, "english"))
    rows = []
    with ExitStack() as stack, peers() as peer, tempfile.TemporaryDirectory() as folder:
        servers, name = {side: stack.enter_context(cold_server(env=env)) for side, env in checkouts().items()}, "c"
        documents = [document(str(at), text, {"bucket": at % 10}, vector=vectors[at]) for at, text in enumerate(texts)]
        for server in servers.values():
            server.collection(name=name, embedder="none")
            for start in range(0, len(texts), 2_000):
                server.upsert(name, documents[start : start + 2_000])
            wait_until(server.is_idle, 300)
        server = servers["current"]
        peer("lancedb_index", folder, texts, str(vectors_file))
        for label, where, sql in (
            ("none", None, None),
            ("a tenth", {"equals": {"field": "bucket", "value": {"int_value": 3}}}, "bucket = 3"),
        ):
            common = {"collection": name, "reranker": "noop", "filter": where}
            requests = [
                RetrieveRequest(query=q, query_vector=v, top_k=10, **common)
                for q, v in zip(asked, query_vectors, strict=True)
            ]
            cosines = np.where((np.arange(len(texts)) % 10 == 3) | (where is None), query_vectors @ vectors.T, -2)
            exact = [set(map(str, np.argsort(-row)[:50])) for row in cosines]
            found = [
                ids(server.call("Retrieve", query="q", query_vector=v, channels=["dense"], top_k=50, **common))
                for v in query_vectors
            ]
            peer_found = peer("lancedb_search", asked, query_vectors.tolist(), sql, "vector", 50)[1]
            shares = [
                fmean(len(best.intersection(got)) / 50 for best, got in zip(exact, each, strict=True))
                for each in (found, peer_found)
            ]
            for callers in (1, 8):
                times = [
                    (
                        *(timed(_ask_all, side, requests, callers)[0] for side in servers.values()),
                        peer("lancedb_search", asked, query_vectors.tolist(), sql, "hybrid", 10, callers)[0],
                    )
                    for _ in range(6)
                ]
                ours, *baseline, theirs = np.median(times[1:], axis=0)
                rows.append(
                    {"filter keeps": label if where else "all", "callers": callers}
                    | {"queries/s": len(asked) / ours, "LanceDB's": len(asked) / theirs, "×": theirs / ours}
                    | ({"the baseline's": len(asked) / baseline[0]} if baseline else {})
                    | {"dense recall@50": f"{shares[0]:.3f}", "its recall@50": f"{shares[1]:.3f}"}
                )
    print_table(rows)


def _ask_all(server, requests, callers):
    with ThreadPoolExecutor(callers) as threads:
        return list(threads.map(server.retrieval.Retrieve, requests))


def haystack(data):
    folder = data / "squad-dev"
    asked = questions(folder, 100)
    with cold_server() as server, peers() as peer:
        server.cli("ingest", "c", folder / "corpus.jsonl", "--language", "en")
        peer(
            "haystack_index",
            BUILT_IN_EMBEDDERS["granite-english"]["model"],
            BUILT_IN_RERANKERS["english"]["model"],
            passages(folder),
        )
        runs = [
            (timed(server.retrieve, "c", each.text, top_k=10), peer("haystack_search", each.text))
            for each in [asked[0], *asked]
        ]
    (our_times, responses), (their_times, rankings) = (zip(*side, strict=True) for side in zip(*runs[1:], strict=True))
    sides = (
        ("Shortlist", our_times, list(map(ids, responses)), share_reranked(responses)),
        ("Haystack", their_times, rankings, "100%"),
    )
    print_table(
        [
            {
                "system": system,
                "p50 ms": percentile_ms(times, 50),
                "p95 ms": percentile_ms(times, 95),
                "reranked": share,
            }
            | {"nDCG@10": f"{ndcg(asked, found):.3f}", "× Haystack": sum(their_times) / sum(times)}
            for system, times, found, share in sides
        ]
    )


def deadline(data):
    asked, rows = questions(data / "cmrc2018", 100), []
    with cold_server() as server:
        server.cli("ingest", "c", data / "cmrc2018/corpus.jsonl")
        server.retrieve("c", "预热")
        for timeout in (None, 0.5, 0.25, 0.1):
            times, responses, missed = [], [], 0
            for each in asked:
                try:
                    seconds, response = timed(server.retrieve, "c", each.text, top_k=10, timeout=timeout)
                except grpc.RpcError:
                    missed, seconds, response = missed + 1, timeout, None
                times.append(seconds)
                responses.append(response)
            depths = [each.rerank_report.scored for each in responses if each]
            rows.append(
                {"deadline": f"{timeout * 1000:.0f} ms" if timeout else "none", "late": missed}
                | {
                    "p50 ms": percentile_ms(times, 50),
                    "max ms": max(times) * 1000,
                    "mean depth": fmean(depths),
                    "least": min(depths),
                    "degraded": sum(bool(each.degradations) for each in responses if each),
                }
                | {"nDCG@10": f"{ndcg(asked, [ids(each) if each else [] for each in responses]):.3f}"}
            )
    print_table(rows)


def stores(data):
    """Recall and fusion only, with ready-made vectors: the models are the same on every store."""
    sets = {}
    for folder, embedder in (("scifact", "english"), ("cmrc2018", "multilingual")):
        texts = passages(data / folder)
        vectors = np.load(embedded(folder, list(texts.values()), embedder))
        sets[folder] = (embedder, [document(id_, texts[id_], vector=v) for id_, v in zip(texts, vectors, strict=True)])
    rows = _on_store(data, sets, "embedded", {})
    for kind, start in ENGINES.items():
        with start() as settings:
            rows += _on_store(data, sets, kind, {"stores": {kind: settings}})
    print_table(sorted(rows, key=lambda row: row["set"]))


def _on_store(data, sets, kind, config):
    rows = []
    with cold_server(config) as server:
        for folder, (embedder, documents) in sets.items():
            name, asked = server.collection(embedder=embedder, store=kind), questions(data / folder, 100)
            seconds = sum(
                timed(server.upsert, name, documents[at : at + 500])[0] for at in range(0, len(documents), 500)
            )
            keyword = [
                ids(server.retrieve(name, each.text, top_k=10, reranker="noop", channels=["keyword"])) for each in asked
            ]
            server.retrieve(name, "warm up", reranker="noop")
            times, fused = zip(
                *(timed(server.retrieve, name, each.text, top_k=10, reranker="noop") for each in asked), strict=True
            )
            assert not any(each.degradations for each in fused)
            rows.append(
                {
                    "set": folder,
                    "store": kind,
                    "keyword nDCG@10": f"{ndcg(asked, keyword):.3f}",
                    "fused": f"{ndcg(asked, list(map(ids, fused))):.3f}",
                }
                | {
                    "p50 ms": percentile_ms(times, 50),
                    "p95 ms": percentile_ms(times, 95),
                    "written/s": len(documents) / seconds,
                }
            )
    return rows
