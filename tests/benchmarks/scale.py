"""The embedded store from fifty thousand passages to a million, and every other call at two sizes."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import psutil

from shortlist.values.vectors import unit_length
from tests.benchmarks.harness import cold_server, passages, percentile_ms, queries, timed
from tests.support.engines import ENGINES
from tests.support.server import document, ids, wait_until
from tests.support.tables import print_table

_DIMENSIONS, _BATCH, _QUERIES = 384, 2_000, 100
_SHARES = (1, 0.5, 0.1, 0.01, 0.001)
NO_RERANK = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}


def clustered(count, seed):
    """A thousand topics in 48 latent dimensions, and some noise in all of them, much as real embeddings lie."""
    world, chance = np.random.default_rng(0), np.random.default_rng(seed)
    topics, axes = world.standard_normal((1_000, 48), np.float32), world.standard_normal((48, _DIMENSIONS), np.float32)
    latent = topics[chance.integers(1_000, size=count)] + 0.7 * chance.standard_normal((count, 48), np.float32)
    return unit_length(latent @ axes + 2 * chance.standard_normal((count, _DIMENSIONS), np.float32))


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


def width(data):
    texts, timings = list(passages(data / "scale-msmarco").values()), {}
    for kind in ("embedded", "opensearch", "elasticsearch", "postgres"):
        with ExitStack() as stack:
            stores = {kind: stack.enter_context(ENGINES[kind]())} if kind in ENGINES else {}
            server = stack.enter_context(cold_server(NO_RERANK | {"stores": stores}))
            # The first pass warms the engine up.
            _, usual, tenfold = (_every_call(server, kind, texts, factor) for factor in (1, 1, 10))
            for call in usual:
                timings.setdefault(call, {})[kind] = f"{usual[call] * 1000:.0f} → {tenfold[call] * 1000:.0f}"
    print_table([{"ms, usual size → ten times": call} | by_store for call, by_store in timings.items()])


def _every_call(server, kind, texts, factor):
    name, documents = server.collection(store=kind), batch_of(texts, 0, 500 * factor)
    ask = partial(server.retrieve, name, "what is the cost of a new house", query_vector=documents[0].vector)

    def typical(call):
        return median(timed(call)[0] for _ in range(5))

    seconds = {
        "upsert 500": timed(server.upsert, name, documents)[0],
        "upsert 1 into 500": median(timed(server.upsert, name, batch_of(texts, at, 1, "one"))[0] for at in range(5)),
        "get 50": typical(
            partial(server.call, "GetDocuments", collection=name, ids=[str(at) for at in range(50 * factor)])
        ),
        "list 500": timed(server.documents, name)[0],
        "explain 50 candidates": typical(partial(ask, explain=True, candidates=50 * factor)),
        "context of 5 hits": typical(partial(ask, top_k=5 * factor, context={"max_tokens": 2_000 * factor})),
        "diversity over 20": typical(partial(ask, top_k=5 * factor, candidates=20 * factor, diversity=0.3)),
        "export 500": timed(lambda: list(server.call("ExportCollection", name=name)))[0],
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "questions.jsonl")
        file.write_text(
            "".join(json.dumps({"query": texts[at][:60], "expected": [at]}) + "\n" for at in range(20 * factor))
        )
        seconds["eval 20 questions"] = timed(server.cli, "eval", file, "--collection", name)[0]
    where = {"range": {"field": "n", "gte": {"int_value": 0}}}
    return seconds | {"delete 500 by filter": timed(server.call, "DeleteDocuments", collection=name, filter=where)[0]}
