"""Fills an index the way that some other program would, in its own layout."""

import asyncio
import json
import uuid
from urllib.parse import urlsplit

import asyncpg
import httpx
import numpy as np
from qdrant_client import QdrantClient, models

from shortlist.values.vectors import unit_length
from tests.support import provider as mock

MAPPING = {"id": "ref", "text": "content", "title": "heading", "tenant": "org", "principals": "readers"}
MAPPING |= {"metadata": ["year"]}


def row(ref, content, heading="", org="Acme", readers=None, year=2024, embedding=None):
    embedding = embedding or unit_length(np.array(mock.embedding(content), "f")).tolist()
    fields = {"ref": ref, "heading": heading, "content": content, "org": org, "readers": readers, "year": year}
    return fields | {"embedding": embedding}


def fill(settings, rows, **options):
    """Returns the index's name."""
    name = f"theirs_{uuid.uuid4().hex[:8]}"
    fill_kind = {"postgres": _fill_postgres, "qdrant": _fill_qdrant}.get(settings["kind"], _fill_lucene)
    fill_kind(settings, name, rows, **options)
    return name


def sql(settings, statement, *parameters):
    async def run():
        connection = await asyncpg.connect(settings["url"])
        try:
            return await connection.fetch(statement, *parameters)
        finally:
            await connection.close()

    return asyncio.run(run())


def rest(settings):
    return httpx.Client(base_url=settings["url"], timeout=60, trust_env=False)


def _fill_postgres(settings, name, rows, vector_type="vector(8)"):
    columns = "ref bigint, heading text, content text, org varchar(20), readers text[], year int"
    sql(settings, "CREATE EXTENSION IF NOT EXISTS vector")
    sql(settings, f"CREATE TABLE {name} ({columns}, embedding {vector_type})")
    sql(settings, f"INSERT INTO {name} SELECT * FROM json_populate_recordset(NULL::{name}, $1)", json.dumps(rows))


def _fill_qdrant(settings, name, rows):
    is_local = settings["url"].startswith("file:")
    client = QdrantClient(path=urlsplit(settings["url"]).path) if is_local else QdrantClient(settings["url"])
    client.create_collection(name, {"embedding": models.VectorParams(size=8, distance=models.Distance.EUCLID)})
    points = [
        models.PointStruct(id=number, vector={"embedding": fields["embedding"]}, payload=fields)
        for number, fields in enumerate(rows)
    ]
    client.upsert(name, points)
    client.close()


def _fill_lucene(settings, name, rows, has_graph=True):
    fields = {"org": {"type": "keyword"}, "readers": {"type": "keyword"}, "year": {"type": "integer"}}
    index_settings = {}
    if settings["kind"] == "elasticsearch":
        fields["embedding"] = {"type": "dense_vector", "dims": 8, "index_options": {"type": "hnsw"}}
    else:
        graph = {"method": {"name": "hnsw", "engine": "lucene", "space_type": "l2"}} if has_graph else {}
        fields["embedding"] = {"type": "knn_vector", "dimension": 8, **graph}
        index_settings = {"index.knn": has_graph}
    with rest(settings) as client:
        client.put(f"/{name}", json={"settings": index_settings, "mappings": {"properties": fields}}).raise_for_status()
        for fields in rows:
            client.post(f"/{name}/_doc", json=fields).raise_for_status()
        client.post(f"/{name}/_refresh").raise_for_status()
