"""A reindex under writes and queries that are checked against a model, with the server killed at random moments."""

import random
import signal
import time

import numpy as np

from tests.benchmarks.scale import clustered
from tests.load.make_data import passages, queries
from tests.support import provider as mock
from tests.support.reindexing import Model, described, finished
from tests.support.server import Server, document, wait_until
from tests.support.tables import print_table

_PASSAGES = 100_000
_EMBEDDED_PASSAGES = 1_000
_KILLS = 4
_QUERY_GAP_S = 0.02


def reindex_drill(folder):
    rows = [_copying(f"{folder}/copying"), _embedding(f"{folder}/embedding")]
    print_table(rows)
    return {f"{row['reindex']}: query p95 is {row['×']:.1f} times the idle figure": row["×"] <= 2 for row in rows}


def _copying(folder):
    """With the same model. A lost write, forbidden text or a failed call while the server is up ends the drill."""
    chance, texts = random.Random(0), passages(2_000)
    with mock.Provider(record=False) as provider:
        provider.behaviour["wide"] = mock.embedding_in(384)
        config = {"rerank": {"chain": []}, "embedders": {"wide": provider.settings("wide", "openai")}}
        with Server(folder, config) as server:
            name = server.collection(embedder="wide")
            for start in range(0, _PASSAGES, len(texts)):
                vectors = clustered(len(texts), start + 1).tolist()
                server.upsert(
                    name, [document(f"{start + at}", text, vector=vectors[at]) for at, text in enumerate(texts)]
                )
            wait_until(server.is_idle, 600)
            model = Model([server], name)
            with model.running(_QUERY_GAP_S):
                time.sleep(10)
                idle, started = model.query_seconds[:], time.monotonic()
                server.call("ReindexCollection", name=name)
                for share in sorted(chance.random() for _ in range(_KILLS)):
                    wait_until(lambda share=share: _has_reached(described(server, name), share), 3_600)
                    with model.outage():
                        server.restart(signal.SIGKILL)
                finished(server, name, 3_600)
                seconds = time.monotonic() - started
            model.check(server)
            assert sum(it.id.isdecimal() for it in server.documents(name, page_size=1_000)) == _PASSAGES
    print(f"{model.writes:,} writes and {len(model.query_seconds):,} queries agreed with the model.\n")
    return _row(f"{_PASSAGES:,} passages, copied", seconds, idle, model.query_seconds[len(idle) :], "0%")


def _embedding(folder):
    """To the default embedder, while queries are reranked by the default model."""
    with Server(folder, {"cache": {"enabled": False}}) as server:
        documents = [document(str(at), text) for at, text in enumerate(passages(_EMBEDDED_PASSAGES))]
        name, asked = server.collection(documents, embedder="multilingual"), queries()

        def ask():
            time.sleep(0.3)
            started = time.perf_counter()
            assert not server.retrieve(name, random.choice(asked)).degradations
            return time.perf_counter() - started

        idle, busy, started = [ask() for _ in range(41)][1:], [], time.monotonic()
        server.call("ReindexCollection", name=name, embedder="granite-multilingual")
        while described(server, name).HasField("reindex"):
            busy.append(ask())
    return _row(f"{_EMBEDDED_PASSAGES:,} passages, embedded", time.monotonic() - started, idle, busy, "100%")


def _has_reached(collection, share):
    return not collection.HasField("reindex") or collection.reindex.copied >= share * _PASSAGES


def _row(label, seconds, idle, busy, reranked):
    before, during = (float(np.percentile(times, 95)) * 1000 for times in (idle, busy))
    return {
        "reindex": label,
        "s": seconds,
        "idle p95 ms": before,
        "p95 ms": during,
        "×": during / before,
        "reranked": reranked,
    }
