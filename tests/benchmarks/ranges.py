"""Range filters over a million distinct timestamps, against an equality that keeps as many."""

from datetime import UTC, datetime

import numpy as np

from tests.benchmarks.harness import cold_server, passages, percentile_ms, queries, timed
from tests.benchmarks.scale import NO_RERANK, clustered
from tests.support.server import document, ids, wait_until
from tests.support.tables import print_table

_BATCH, _QUERIES = 2_000, 100
_ONE_IN = (2, 10, 30, 100, 1_000)
_FIRST_SECOND, _SECONDS_APART = 1_600_000_000, 97


def as_number(place):
    return _FIRST_SECOND + int(place) * _SECONDS_APART


def as_date(place):
    return datetime.fromtimestamp(as_number(place), UTC).isoformat()


def metadata(place):
    return {"second": as_number(place), "date": as_date(place)} | {f"of_{n}": int(place) % n for n in _ONE_IN}


def filters(one_in, size, chance):
    """Three that each keep one passage in `one_in`. The bounds are new each time."""
    start = chance.integers(size - size // one_in)
    stop = start + size // one_in
    numbers = {"gte": {"int_value": as_number(start)}, "lt": {"int_value": as_number(stop)}}
    dates = {"gte": {"string_value": as_date(start)}, "lt": {"string_value": as_date(stop)}}
    return {
        "equality": {"equals": {"field": f"of_{one_in}", "value": {"int_value": chance.integers(one_in)}}},
        "numbers": {"range": {"field": "second", **numbers}},
        "dates": {"range": {"field": "date", **dates}},
    }


def ranges(data, size=1_000_000):
    texts = list(passages(data / "scale-msmarco").values())
    asked = queries(data / "scale-msmarco")[:_QUERIES]
    chance = np.random.default_rng(0)
    # Shuffled, so that a range is no run of neighbouring documents.
    places = chance.permutation(size)
    rows = []
    with cold_server(NO_RERANK) as server:
        name = server.collection()
        for start in range(0, size, _BATCH):
            vectors = enumerate(clustered(_BATCH, start + 1).tolist(), start)
            batch = [document(str(n), texts[n % len(texts)], metadata(places[n]), vector=v) for n, v in vectors]
            server.upsert(name, batch)
        wait_until(server.is_idle, 3_000)
        for one_in in _ONE_IN:
            times = {}
            for query, probe in zip(asked, clustered(_QUERIES, 0), strict=True):
                for kind, where in filters(one_in, size, chance).items():
                    seconds, reply = timed(server.retrieve, name, query, query_vector=probe, filter=where)
                    assert len(ids(reply)) == 5
                    times.setdefault(kind, []).append(seconds)
            p95 = {f"{kind} ms": percentile_ms(each, 95) for kind, each in times.items()}
            slower_range = max(p95["numbers ms"], p95["dates ms"])
            rows.append({"filter keeps": f"1 in {one_in:,}", **p95, "× equality": slower_range / p95["equality ms"]})
    print_table(rows)
