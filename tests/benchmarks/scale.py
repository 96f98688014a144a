"""The embedded store from fifty thousand passages to a million, and each store's keyword search as it grows."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import fmean

import numpy as np
import psutil

from tests.benchmarks.harness import cold_server, passages, percentile_ms, queries, timed
from tests.support.engines import ENGINES
from tests.support.server import document, ids, wait_until
from tests.support.tables import print_table
from tests.support.vectors import unit_rows

_DIMENSIONS, _BATCH, _QUERIES = 384, 2_000, 100
_SHARES = (1, 0.5, 0.1, 0.01, 0.001)
NO_RERANK = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}


def clustered(count, seed):
    """A thousand topics in 48 latent dimensions, and some noise in all of them, much as real embeddings lie."""
    world, chance = np.random.default_rng(0), np.random.default_rng(seed)
    topics, axes = world.standard_normal((1_000, 48), np.float32), world.standard_normal((48, _DIMENSIONS), np.float32)
    latent = topics[chance.integers(1_000, size=count)] + 0.7 * chance.standard_normal((count, 48), np.float32)
    return unit_rows(latent @ axes + 2 * chance.standard_normal((count, _DIMENSIONS), np.float32))


def batch_of(texts, start, count=_BATCH, prefix=""):
    """`n` runs over 0..999, unrelated to the vector, for filters of any selectivity."""
    vectors = clustered(count, start + 1).tolist()
    return [
        document(
            f"{prefix}{start + at}", texts[(start + at) % len(texts)], {"n": (start + at) % 1_000}, vector=vectors[at]
        )
        for at in range(count)
    ]


def keeping(share):
    return None if share == 1 else {"range": {"field": "n", "lt": {"int_value": round(share * 1_000)}}}


def scale(data, sizes=(50_000, 500_000, 1_000_000)):
    texts, asked = list(passages(data / "scale-msmarco").values()), queries(data / "scale-msmarco")[:_QUERIES]
    probes, cosines, growth, recall = clustered(_QUERIES, 0), [], [], []
    with cold_server(NO_RERANK) as server, ThreadPoolExecutor(1) as writer:
        name = server.collection()

        def ask(at, share=1, **fields):
            return server.retrieve(
                name, asked[at % _QUERIES], query_vector=probes[at % _QUERIES], filter=keeping(share), **fields
            )

        def fill(start, stop):
            for at in range(start, stop, _BATCH):
                server.upsert(name, batch_of(texts, at))
                cosines.append(probes @ clustered(_BATCH, at + 1).T)

        def latencies_during(work, pause):
            times = []
            while not work.done():
                times.append(ask(len(times)).timings.total.ToNanoseconds() / 1e9)
                time.sleep(pause)
            work.result()
            return times

        def trickle():
            for at in range(300):
                server.upsert(name, batch_of(texts, 10 * at, 10, "extra"))
            server.call("DeleteDocuments", collection=name, ids=[f"extra{at}" for at in range(3_000)])

        for start, size in zip((0, *sizes), sizes, strict=False):
            loading, during_load = timed(latencies_during, writer.submit(fill, start, size), 0.2)
            building, during_build = timed(latencies_during, writer.submit(wait_until, server.is_idle, 3_000), 0.5)
            during_writes = latencies_during(writer.submit(trickle), 0)
            wait_until(server.is_idle, 600)
            resident = psutil.Process(server.process.pid).memory_info().rss
            server.stop()
            restart = timed(lambda: ids(server.start().retrieve(name, "q", query_vector=probes[0])))[0]
            growth.append(
                {"passages": f"{size:,}", "written/s": (size - start) / loading, "graphs done after s": building}
                | {
                    "longest query meanwhile ms": max(during_load + during_build) * 1000,
                    "p95 during writes ms": percentile_ms(during_writes, 95),
                }
                | {
                    "restart s": restart,
                    "resident MB": resident / 1e6,
                    "× raw vectors": resident / (size * _DIMENSIONS * 4),
                }
            )
            row, exact = {"passages": f"{size:,}"}, np.hstack(cosines)
            for share in _SHARES:
                times = [timed(ask, at, share)[0] for at in range(_QUERIES)]
                allowed = np.flatnonzero(np.arange(size) % 1_000 < share * 1_000)
                best = [set(map(str, allowed[np.argpartition(-each[allowed], 49)[:50]])) for each in exact]
                found = fmean(
                    len(best[at].intersection(ids(ask(at, share, channels=["dense"], top_k=50)))) / 50
                    for at in range(_QUERIES)
                )
                row[f"filter keeps {share * 100:g}%"] = f"{percentile_ms(times, 95):.1f} ms, {found:.3f}"
            recall.append(row)
    print_table(growth)
    print_table(recall)


def tenants(data):
    texts, asked, rows = list(passages(data / "scale-msmarco").values()), queries(data / "scale-msmarco"), []
    for count in (1, 10_000):
        with cold_server(NO_RERANK) as server:
            name, documents, size = server.collection(), batch_of(texts, 0, 50_000), min(50_000 // count, _BATCH)
            writing = sum(
                timed(server.upsert, name, documents[at : at + size], tenant=str(at * count // 50_000))[0]
                for at in range(0, 50_000, size)
            )
            wait_until(server.is_idle, 300)
            server.stop()
            restart = timed(server.start)[0]
            probes = clustered(len(asked), 0)
            times = [
                timed(server.retrieve, name, query, query_vector=probes[at], tenant=str(at * 37 % count))[0]
                for at, query in enumerate(asked)
            ]
            resident = psutil.Process(server.process.pid).memory_info().rss / 1e6
            rows.append(
                {
                    "tenants": f"{count:,}",
                    "ms a write": writing / (50_000 / size) * 1000,
                    "passages a write": size,
                    "p95 ms": percentile_ms(times, 95),
                    "restart s": restart,
                    "resident MB": resident,
                }
            )
    print_table(rows)


def keyword_growth(data, sizes=(20_000, 200_000)):
    """Keywords alone. The embedded store's BM25 is exact, so the others' first ten are compared with its own."""
    texts, asked = list(passages(data / "scale-msmarco").values()), queries(data / "scale-msmarco")[:_QUERIES]
    rows, exact = [], {}
    for kind in ("embedded", "opensearch", "postgres"):
        with on_store(kind) as server:
            name, row, medians = server.collection(store=kind), {"store": kind}, []
            for start, size in zip((0, *sizes), sizes, strict=False):
                for first in range(start, size, _BATCH):
                    batch = range(first, first + _BATCH)
                    server.upsert(name, [document(str(at), texts[at % len(texts)]) for at in batch])
                # The first passes warm the engine up.
                *_, runs = ([timed(server.retrieve, name, query, top_k=10) for query in asked] for _ in range(3))
                times, found = [seconds for seconds, _ in runs], [set(ids(reply)) for _, reply in runs]
                pairs = zip(found, exact.setdefault(size, found), strict=True)
                shared = fmean(len(ours & best) / len(best) for ours, best in pairs if best)
                row[f"{size:,}: p50, p95 ms"] = f"{percentile_ms(times, 50):.1f}, {percentile_ms(times, 95):.1f}"
                row[f"{size:,}: as exact"] = f"{shared:.0%}"
                medians.append(percentile_ms(times, 50))
            rows.append(row | {"growth of p50": medians[-1] / medians[0]})
    print_table(rows)


@contextmanager
def on_store(kind, config=None):
    with ExitStack() as stack:
        stores = {kind: stack.enter_context(ENGINES[kind]())} if kind in ENGINES else {}
        yield stack.enter_context(cold_server(NO_RERANK | {"stores": stores} | (config or {})))
