"""Collections over indexes that something else has filled, in that something's own layout."""

import asyncio
import uuid
from urllib.parse import urlsplit

import asyncpg
import httpx
import numpy as np
import pytest
import tomli_w
from qdrant_client import QdrantClient, models

from shortlist.values.vectors import unit_length
from tests.support import provider as mock
from tests.support.relay import Relay
from tests.support.server import document, ids, reasons, refusal, run_cli, wait_until

ROWS = [
    {"ref": 1, "heading": "Fruit", "content": "apple tart", "org": "Acme", "readers": [], "year": 2023},
    {"ref": 2, "heading": "Secret", "content": "apple pie", "org": "Acme", "readers": ["hr"], "year": 2024},
    {"ref": 3, "heading": "Theirs", "content": "apple juice", "org": "Acme Two", "readers": [], "year": 2024},
    {"ref": 4, "heading": "Other", "content": "plum jam", "org": "Acme", "readers": None, "year": None},
    {"ref": 5, "heading": "Nobody's", "content": "apple sauce", "org": None, "readers": None, "year": 2020},
]
MAPPING = {
    "id": "ref",
    "text": "content",
    "title": "heading",
    "tenant": "org",
    "principals": "readers",
    "metadata": ["year"],
}


def vector_of(text):
    return unit_length(np.array(mock.embedding(text), "f")).tolist()


def fill(settings):
    name = f"theirs_{uuid.uuid4().hex[:8]}"
    rows = [row | {"embedding": vector_of(row["content"])} for row in ROWS]
    if settings["kind"] == "postgres":
        asyncio.run(fill_postgres(settings["url"], name, rows))
    elif settings["kind"] == "qdrant":
        is_local = settings["url"].startswith("file:")
        client = QdrantClient(path=urlsplit(settings["url"]).path) if is_local else QdrantClient(settings["url"])
        client.create_collection(name, {"embedding": models.VectorParams(size=8, distance=models.Distance.EUCLID)})
        client.upsert(
            name,
            [
                models.PointStruct(id=row["ref"], vector={"embedding": row.pop("embedding")}, payload=row)
                for row in rows
            ],
        )
        client.close()
    else:
        is_opensearch = settings["kind"] == "opensearch"
        knn = {"type": "knn_vector", "dimension": 8, "method": {"name": "hnsw", "engine": "lucene", "space_type": "l2"}}
        fields = {"org": {"type": "keyword"}, "readers": {"type": "keyword"}}
        fields["embedding"] = (
            knn if is_opensearch else {"type": "dense_vector", "dims": 8, "index_options": {"type": "hnsw"}}
        )
        body = {"settings": {"index.knn": True} if is_opensearch else {}, "mappings": {"properties": fields}}
        with httpx.Client(base_url=settings["url"], timeout=60, trust_env=False) as client:
            client.put(f"/{name}", json=body).raise_for_status()
            for row in rows:
                client.post(f"/{name}/_doc?refresh=true", json=row).raise_for_status()
    return name


async def fill_postgres(url, name, rows):
    connection = await asyncpg.connect(url)
    columns = "ref bigint, heading text, content text, org varchar(20), readers text[], year int, embedding vector(8)"
    await connection.execute(f"CREATE EXTENSION IF NOT EXISTS vector; CREATE TABLE {name} ({columns})")
    await connection.executemany(
        f"INSERT INTO {name} VALUES ($1, $2, $3, $4, $5, $6, $7::real[])", [list(row.values()) for row in rows]
    )
    await connection.close()


@pytest.fixture
def attach(engine, provider):
    def config(keyword, dense, mapping=MAPPING, **urls):
        stores = {kind: engine(kind) for kind in {keyword, dense}}
        indexes = {kind: fill(settings) for kind, settings in stores.items()}
        breaker = {"breaker": {"failures": 2, "reset_after_s": 0.5}}
        wiki = {
            "embedder": "e",
            "keyword": {"store": keyword, "index": indexes[keyword], **mapping},
            "dense": {"store": dense, "index": indexes[dense], "vector": "embedding", **mapping},
        }
        return {
            "rerank": {"chain": []},
            "defaults": {"embedder": "e"},
            "embedders": {"e": provider.settings("attach", "openai")},
            "stores": {
                kind: stores[kind] | breaker | ({"url": urls[kind]} if kind in urls else {}) for kind in indexes
            },
            "attached": {"wiki": wiki},
        }

    return config


def check(config, tmp_path):
    (tmp_path / "check.toml").write_text(tomli_w.dumps(config))
    return run_cli("check", "--config", tmp_path / "check.toml", check=False)


@pytest.mark.parametrize(
    ("keyword", "dense"),
    [
        ("elasticsearch", "qdrant"),
        ("opensearch", "postgres"),
        ("postgres", "opensearch"),
        ("elasticsearch", "elasticsearch"),
    ],
)
def test_channels_in_any_engines_are_joined_by_id_within_the_scope(start_server, attach, tmp_path, keyword, dense):
    config = attach(keyword, dense)
    assert check(config, tmp_path).returncode == 0
    running = start_server(config)

    def each_channel(**scope):
        responses = [
            running.retrieve("wiki", 'apple "(', channels=[channel], **scope) for channel in ("keyword", "dense")
        ]
        assert all(
            [hit.recall[0].rank for hit in each.hits] == list(range(1, len(each.hits) + 1)) for each in responses
        )
        return [sorted(ids(each)) for each in responses]

    hit = running.retrieve("wiki", "apple tart", tenant="Acme").hits[0]
    assert hit.id == "1"
    assert hit.title == "Fruit"
    assert hit.text == "apple tart"
    assert hit.metadata["year"].int_value == 2023
    assert [each.channel for each in hit.recall] == ["keyword", "dense"]
    assert hit.recall[1].score == pytest.approx(1, abs=1e-3)
    assert each_channel(tenant="Acme") == [["1"], ["1", "4"]]
    assert each_channel(tenant="Acme", principals=["hr", "7"]) == [["1", "2"], ["1", "2", "4"]]
    assert each_channel() == [["5"], ["5"]]
    recent = {"range": {"field": "year", "gt": {"int_value": 2023}}}
    assert each_channel(tenant="Acme", principals=["hr"], filter=recent) == [["2"], ["2"]]
    assert each_channel(tenant="Acme", principals=["hr"], filter={"none_of": {"filters": [recent]}}) == [
        ["1"],
        ["1", "4"],
    ]
    assert each_channel(tenant="Acme", filter={"equals": {"field": "year", "value": {"string_value": "x"}}}) == [[], []]
    found = running.call("GetDocuments", collection="wiki", tenant="Acme", ids=["1", "2", "3", "x"]).documents
    assert [each.id for each in found] == ["1"]
    assert refusal(running.upsert, "wiki", [document("1")])[0] == "FAILED_PRECONDITION"
    assert refusal(running.call, "DeleteCollection", name="wiki")[0] == "FAILED_PRECONDITION"


def test_a_scope_that_the_mapping_cannot_enforce_is_refused(start_server, attach):
    running = start_server(attach("postgres", "postgres", {"id": "ref", "text": "content"}))
    for field, value in (("tenant", "Acme"), ("principals", ["hr"]), ("filter", {"exists": {"field": "year"}})):
        assert refusal(running.retrieve, "wiki", "apple", **{field: value})[:2] == ("INVALID_ARGUMENT", field)


def test_a_wrong_mapping_is_explained_and_opens_nothing(start_server, attach, tmp_path):
    config = attach("elasticsearch", "qdrant", MAPPING | {"principals": "raeders", "metadata": ["heading"]})
    report = check(config, tmp_path).stdout
    for fault in ("it has no field 'raeders'", "'heading' is analysed text", "no record has the field 'raeders'"):
        assert fault in report
    assert refusal(start_server(config).retrieve, "wiki", "apple", tenant="Acme")[0] == "FAILED_PRECONDITION"
    config = attach("postgres", "postgres")
    config["attached"]["wiki"]["embedder"] = "english"
    assert "have 8 dimensions, but the embedder makes 384" in check(config, tmp_path).stdout


@pytest.mark.parametrize("lost", ["opensearch", "postgres"])
@pytest.mark.parametrize(("mode", "reason"), [("down", "unavailable"), ("hung", "timeout")])
def test_one_engine_s_outage_leaves_the_other_channel_and_heals_itself(
    start_server, attach, engine, lost, mode, reason
):
    with Relay(engine(lost)["url"]) as relay:
        running = start_server(attach("opensearch", "postgres", **{lost: relay.url}))

        def ask():
            return running.retrieve("wiki", "apple tart", tenant="Acme", timeout=1.5)

        wait_until(lambda: not ask().degradations)
        relay.mode = mode
        for expected in (reason, reason, "circuit_open"):
            response = ask()
            assert ids(response)[0] == "1"
            assert reasons(response) == [expected]
            assert len(response.hits[0].recall) == 1
        relay.mode = "up"
        wait_until(lambda: not ask().degradations, 10)
        running.stop()
