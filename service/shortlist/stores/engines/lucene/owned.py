"""The indexes that Shortlist makes: one for each collection, behind an alias, and one for their settings."""

import base64
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

import orjson

from shortlist.stores.engines.lucene.client import Json, LuceneClient, cosine_of, path_of, whole
from shortlist.stores.engines.lucene.filters import translate
from shortlist.stores.engines.protocol import BODY, KEY, NAME, TENANT, VECTOR, WORDS, EncodedRecord, Fields, Record
from shortlist.stores.facets import FACETS
from shortlist.stores.protocol import Matches
from shortlist.stores.records import pack_vector, unpack_vector
from shortlist.values import limits
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter
from shortlist.values.vectors import Vector

# The vector's exact bytes: an engine may round the indexed one, or leave it out of `_source`.
_PACKED = "packed"
_MAPPINGS = {
    "dynamic": "strict",
    "properties": {
        **{field: {"type": "keyword"} for field in (KEY, NAME, TENANT)},
        FACETS: {"type": "keyword", "doc_values": False},
        WORDS: {"type": "text", "analyzer": "whitespace", "index_options": "freqs"},
        BODY: {"type": "text", "index": False},
        _PACKED: {"type": "binary"},
    },
}
_SCROLL = "5m"
_PAGE = 1_000
_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


class OwnedLuceneIndexes:
    def __init__(self, client: LuceneClient, prefix: str) -> None:
        self._client = client
        self._registry = f"{prefix}_collections"

    async def saved_collections(self) -> dict[str, str]:
        hits = await self._client.hits(self._registry, {"size": limits.COLLECTIONS}, ignore_unavailable="true")
        return {hit["_source"][NAME]: hit["_source"][BODY] for hit in hits}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        # The prefix keeps a name such as ".." from being taken for a part of the path.
        path = f"/{self._registry}/_doc/c{quote(name, safe='')}"
        if old is None:
            # 400 means that it exists already.
            await self._client.request_unless((400,), "PUT", f"/{self._registry}", {"mappings": {"dynamic": False}})
            condition = {"op_type": "create"}
        else:
            current = await self._client.request_unless((404,), "GET", path)
            if current is None or current["_source"][BODY] != old:
                return False
            condition = {"if_seq_no": str(current["_seq_no"]), "if_primary_term": str(current["_primary_term"])}
        method, body = ("DELETE", None) if new is None else ("PUT", {NAME: name, BODY: new})
        reply = await self._client.request_unless((404, 409), method, path, body, refresh="true", **condition)
        return reply is not None

    async def create_index(self, index: str) -> None:
        body = {"settings": self._client.index_settings, "mappings": _MAPPINGS, "aliases": {index: {}}}
        await self._client.request("PUT", f"/{index}_1", body)

    async def add_vectors(self, index: str, dimensions: int) -> None:
        mapping = {"properties": {VECTOR: self._client.vector_mapping(dimensions)}}
        await self._client.request("PUT", path_of(index, "_mapping"), mapping)

    async def drop_index(self, index: str) -> None:
        await self._client.request_unless((404,), "DELETE", f"/{index}_1")

    def encode(self, record: Record) -> EncodedRecord:
        source: Json = {KEY: record.key, NAME: record.name, TENANT: record.tenant, BODY: record.body}
        source |= {FACETS: record.facets, WORDS: " ".join(record.words)}
        if record.vector is not None:
            source |= {VECTOR: record.vector, _PACKED: base64.b64encode(pack_vector(record.vector)).decode()}
        lines = orjson.dumps({"index": {"_id": record.key}}, option=_LINE) + orjson.dumps(source, option=_LINE)
        return EncodedRecord(lines, len(lines))

    async def write(self, index: str, records: Sequence[EncodedRecord]) -> None:
        body = b"".join(record.payload for record in records)
        # Through the alias only, or a write to a deleted collection would create its index again.
        reply = await self._client.request("POST", path_of(index, "_bulk"), body, refresh="true", require_alias="true")
        if errors := [item["index"]["error"]["type"] for item in reply["items"] if "error" in item["index"]]:
            detail = f"it refused {len(errors)} of {len(records)} records ({errors[0]})"
            raise DependencyError(Reason.UNAVAILABLE, detail)

    async def delete(self, index: str, where: Filter) -> int:
        body = {"query": translate(where), "size": _PAGE, "_source": False, "seq_no_primary_term": True}
        deleted = 0
        # A document that changes while the delete runs is passed over as a conflict, and must be looked at again.
        while hits := await self._client.hits(index, body):
            lines = b"".join(map(_delete_if_unchanged, hits))
            reply = await self._client.request("POST", path_of(index, "_bulk"), lines, refresh="true")
            statuses = [item["delete"]["status"] for item in reply["items"]]
            deleted += statuses.count(200)
            if set(statuses) - {200, 404, 409}:
                raise DependencyError(Reason.UNAVAILABLE, f"it failed after deleting {deleted} documents")
        return deleted

    async def count(self, index: str, where: Filter) -> int:
        return await self._client.count(index, translate(where))

    async def select(self, index: str, where: Filter, fields: Sequence[str], limit: int) -> list[Fields]:
        body = {"query": translate(where), "size": limit, "_source": _stored_as(fields)}
        return list(map(_fields, await self._client.hits(index, body)))

    async def page(self, index: str, where: Filter, after: str, limit: int) -> list[Fields]:
        body = {"query": translate(where), "size": limit, "sort": [KEY], "search_after": [after]}
        return list(map(_fields, await self._client.hits(index, body | {"_source": [KEY, NAME]})))

    async def tenants(self, index: str, where: Filter) -> list[str]:
        composite: Json = {"size": _PAGE, "sources": [{TENANT: {"terms": {"field": TENANT}}}]}
        body = {"query": translate(where), "size": 0, "aggs": {"all": {"composite": composite}}}
        found: list[str] = []
        while buckets := (await self._client.search(index, body))["aggregations"]["all"]["buckets"]:
            found += [bucket["key"][TENANT] for bucket in buckets]
            composite["after"] = buckets[-1]["key"]
        return found

    async def snapshot(self, index: str) -> AsyncIterator[list[Fields]]:
        stored = _stored_as([NAME, TENANT, BODY, VECTOR])
        body = {"size": 100, "sort": ["_doc"], "track_total_hits": True, "_source": stored}
        reply = await self._client.search(index, body, scroll=_SCROLL)
        try:
            while hits := reply["hits"]["hits"]:
                yield list(map(_fields, hits))
                scroll = {"scroll": _SCROLL, "scroll_id": reply["_scroll_id"]}
                reply = whole(await self._client.request("POST", "/_search/scroll", scroll))
        finally:
            with suppress(Exception):  # It expires by itself.
                await self._client.request("DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]})

    async def search_terms(self, index: str, where: Filter, terms: Mapping[str, int], limit: int) -> Matches:
        should = [{"term": {WORDS: {"value": term, "boost": repeats}}} for term, repeats in terms.items()]
        query = {"bool": {"should": should, "minimum_should_match": 1, "filter": translate(where)}}
        return await self._matches(index, {"query": query}, limit)

    async def search_vector(self, index: str, where: Filter, vector: Vector, limit: int) -> Matches:
        body = self._client.knn(VECTOR, vector.tolist(), limit, translate(where))
        return [(name, cosine_of(score, "cosine")) for name, score in await self._matches(index, body, limit)]

    async def _matches(self, index: str, body: Json, limit: int) -> Matches:
        # The sort both breaks ties and returns the name, without the cost of reading `_source`.
        body |= {"size": limit, "sort": ["_score", NAME], "stored_fields": "_none_"}
        return [(name, score) for score, name in (hit["sort"] for hit in await self._client.hits(index, body))]


def _delete_if_unchanged(hit: Json) -> bytes:
    action = {"_id": hit["_id"], "if_seq_no": hit["_seq_no"], "if_primary_term": hit["_primary_term"]}
    return orjson.dumps({"delete": action}, option=_LINE)


def _stored_as(fields: Sequence[str]) -> list[str]:
    return [_PACKED if field == VECTOR else field for field in fields]


def _fields(hit: Json) -> Fields:
    source: Json = hit["_source"]
    if packed := source.pop(_PACKED, None):
        source[VECTOR] = unpack_vector(base64.b64decode(packed))
    return source
