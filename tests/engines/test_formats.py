"""What each release wrote into an engine still opens. Never make these fixtures again."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest

from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.protocol import Record
from shortlist.stores.engines.settings import EngineSettings
from tests.support.reindexing import finished
from tests.support.server import document, ids, wait_until


async def write_fixture(settings, fixture):
    connection = EngineConnection("old", EngineSettings(**settings))
    owned, index = connection.owned, f"{settings['prefix']}_{fixture['uid']}"
    await owned.create_index(index)
    await owned.swap_collection("handbook", None, fixture["settings"])
    await owned.add_vectors(index, 2)
    records = [
        Record(**fields | {"vector": fields["vector"] and np.array(fields["vector"], "f")})
        for fields in fixture["records"]
    ]
    await owned.write(index, list(map(owned.encode, records)))
    await connection.client.close()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("kind", ["opensearch", "elasticsearch", "postgres", "qdrant"])
def test_a_collection_of_each_version_opens_whole(start_server, engine, kind, version):
    settings = engine(kind) | {"prefix": f"version{version}"}
    asyncio.run(
        write_fixture(settings, json.loads((Path(__file__).parents[1] / f"data/engine-v{version}.json").read_text()))
    )
    running = start_server({"rerank": {"chain": []}, "stores": {"old": settings}})
    scope = {"tenant": "acme", "principals": ["finance"], "query_vector": [0, 1]}
    [hit] = running.retrieve("handbook", "发票", **scope).hits
    assert len(hit.recall) == 2
    assert hit.metadata["big"].int_value == 2**63 - 1
    assert ids(running.retrieve("handbook", "发票", tenant="acme")) == []
    running.upsert("handbook", [document("new", "发票", {"at": "2026-03-02"})], tenant="acme")

    # Older terms are made again unasked, and then the two forms of the script match.
    wait_until(lambda: not running.retrieve("handbook", "發", channels=["keyword"], **scope).degradations, 60)
    assert len(running.retrieve("handbook", "發", channels=["keyword"], **scope).hits) == 2
    assert ids(running.retrieve("handbook", "发票", filter={"source": "a"})) == []
    day = {"string_value": "2026-03-02"}
    for condition in ({"equals": {"field": "at", "value": day}}, {"range": {"field": "at", "gte": day}}):
        assert sorted(ids(running.retrieve("handbook", "发票", filter=condition, **scope))) == ["invoice", "new"]
    if version > 2:
        assert running.paths("handbook", tenant="beta", principals=["hr"]) == ["share/hr/pay.md"]
        assert running.call("DeleteFile", collection="handbook", tenant="beta", path="share/hr/pay.md").removed == 1
    running.call("DeleteDocuments", collection="handbook", tenant="acme", ids=["invoice"])
    assert running.call("ListTenants", collection="handbook").has_held_restricted
    assert finished(running, "handbook").ranking.fusion.rrf.k == 7
