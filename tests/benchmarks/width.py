"""Every other call, at its usual size and at ten times that. Nothing is reranked or embedded."""

import asyncio
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import mcp

from tests.benchmarks.harness import passages, timed
from tests.benchmarks.scale import batch_of, on_store
from tests.support.http import WITH_HTTP
from tests.support.reindexing import reindex
from tests.support.server import SHORTLIST, clean_env
from tests.support.tables import print_table

_QUERY = "what is the cost of a new house"
_MISSPELT = "whatt avrage kost houuse buildding materails labuor contracter squarre footagge"
_PASSAGES_IN_A_SOURCE = 50


def width(data):
    texts, timings = list(passages(data / "scale-msmarco").values()), {}
    for kind in ("embedded", "opensearch", "elasticsearch", "postgres"):
        with on_store(kind, {"server": WITH_HTTP}) as server:
            # The first pass warms the engine up.
            _, usual, tenfold = (_every_call(server, kind, texts, factor) for factor in (1, 1, 10))
            for call in usual:
                timings.setdefault(call, {})[kind] = f"{usual[call] * 1000:.0f} → {tenfold[call] * 1000:.0f}"
    print_table([{"ms, usual size → ten times": call} | by_store for call, by_store in timings.items()])


def _every_call(server, kind, texts, factor):
    name, documents = server.collection(store=kind), batch_of(texts, 0, 500 * factor)
    for at, each in enumerate(documents):
        source, each.position = divmod(at, _PASSAGES_IN_A_SOURCE)
        each.source = f"{source}.md"
    seconds = {
        "upsert 500": timed(server.upsert, name, documents)[0],
        "upsert 1 into 500": median(timed(server.upsert, name, batch_of(texts, at, 1, "one"))[0] for at in range(5)),
        "get 50": _typical(server.call, "GetDocuments", collection=name, ids=list(map(str, range(50 * factor)))),
        "list 500": timed(server.documents, name)[0],
        "export 500": timed(lambda: list(server.call("ExportCollection", name=name)))[0],
    }
    seconds |= _queries(server, name, documents[0].vector, factor)
    seconds |= _fronts(server, name, texts, factor)
    seconds["search 1 more collection"] = _several(server, kind, name, documents[:500], factor)
    seconds["eval 20 questions"] = _eval(server, name, texts[: 20 * factor])
    seconds["reindex 500"] = timed(reindex, server, name, 600)[0]
    where = {"range": {"field": "n", "gte": {"int_value": 0}}}
    return seconds | {"delete 500 by filter": timed(server.call, "DeleteDocuments", collection=name, filter=where)[0]}


def _queries(server, name, vector, factor):
    ask = partial(_typical, server.retrieve, name, query_vector=vector)
    values = [{"field": "n", "value": str(number), "weight": 1} for number in range(10 * factor)]
    seconds = {
        "explain 50 candidates": ask(_QUERY, explain=True, candidates=50 * factor),
        "context of 5 hits": ask(_QUERY, top_k=5 * factor, context={"max_tokens": 2_000 * factor}),
        "neighbours of 5 hits": ask(_QUERY, top_k=5 * factor, neighbors=2),
        "diversity over 20": ask(_QUERY, top_k=5 * factor, candidates=20 * factor, diversity=0.3),
        "10 boosts": ask(_QUERY, boosts={"values": values}),
        "1 misspelt word": ask(" ".join(_MISSPELT.split()[-factor:])),
    }
    synonyms = [{"terms": [f"term{number}", f"other name {number}"]} for number in range(500 * factor)]
    server.call("UpdateCollection", name=name, ranking={"synonyms": synonyms})
    seconds["1,000 synonyms"] = ask(f"{_QUERY} term7")
    server.call("UpdateCollection", name=name, ranking={})
    return seconds


def _fronts(server, name, texts, factor):
    with httpx.Client(base_url=server.url, trust_env=False) as http:

        def post(path, **body):
            return _typical(lambda: http.post(path, json=body).raise_for_status())

        retrieve = "/shortlist.v1.RetrievalService/Retrieve"
        return {
            "HTTP, 5 hits": post(retrieve, collection=name, query=_QUERY, topK=5 * factor),
            "HTTP rerank of 20": post("/v1/rerank", query=_QUERY, documents=texts[: 20 * factor]),
            "MCP, 5 hits": asyncio.run(_mcp_search(server, name, 5 * factor)),
        }


async def _mcp_search(server, name, top_k):
    command, *arguments = [*SHORTLIST, "mcp", name, "--server", server.address, "--top-k", str(top_k)]
    async with mcp.Client(mcp.StdioServerParameters(command=command, args=arguments, env=clean_env())) as client:
        times = []
        for _ in range(5):
            started = time.perf_counter()
            assert not (await client.call_tool("search", {"query": _QUERY})).is_error
            times.append(time.perf_counter() - started)
        return median(times)


def _several(server, kind, name, documents, factor):
    others = [server.collection(documents, store=kind) for _ in range(factor)]
    return _typical(server.retrieve, name, _QUERY, collections=others, query_vector=documents[0].vector)


def _eval(server, name, texts):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "questions.jsonl")
        rows = ({"query": text[:60], "expected": [at]} for at, text in enumerate(texts))
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return timed(server.cli, "eval", file, "--collection", name)[0]


def _typical(call, *arguments, **fields):
    return median(timed(call, *arguments, **fields)[0] for _ in range(5))
