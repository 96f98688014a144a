"""What OpenSearch and Elasticsearch have in common: everything but the client and the syntax of kNN."""

import base64
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import quote

import orjson

from shortlist.stores.engines.engine import (
    BODY,
    KEY,
    NAME,
    TENANT,
    VECTOR,
    WORDS,
    Index,
    Metric,
    Record,
    Row,
    Shape,
    value_at,
)
from shortlist.stores.engines.settings import NATIVE_ID
from shortlist.stores.facets import FACETS
from shortlist.stores.protocol import Matches
from shortlist.stores.records import pack_vector, unpack_vector
from shortlist.text.terms import MAX_QUERY_TERMS, query_terms
from shortlist.values import limits
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import AllOf, AnyOf, Exists, Filter, OneOf, Range
from shortlist.values.vectors import Vector

Json = dict[str, Any]

MIN_KNN_CANDIDATES = 128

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
_RESULT_WINDOW = 10_000
_SCROLL = "5m"
_NUMERIC_TYPES = {"long", "integer", "short", "byte", "unsigned_long", "double", "float", "half_float", "scaled_float"}


class Lucene(ABC):
    writes_atomically = False
    index_settings: ClassVar[Json] = {}

    def __init__(self, prefix: str) -> None:
        self._directory = f"{prefix}_collections"
        self._shapes: dict[tuple[str, str], Shape] = {}

    @abstractmethod
    async def request(self, method: str, path: str, body: Json | bytes | None = None, **params: str) -> Any:
        """Bytes are newline-delimited JSON."""

    @abstractmethod
    def status_of(self, error: Exception) -> int | None: ...

    @abstractmethod
    def vector_mapping(self, dimensions: int) -> Json: ...

    @abstractmethod
    def vector_shape(self, mapping: Json) -> tuple[int | None, Metric]: ...

    @abstractmethod
    def knn(self, field: str, vector: list[float], limit: int, where: Json) -> Json:
        """The part of a search's body that finds the nearest within `where`."""

    async def version(self) -> str:
        nodes = await self.request("GET", "/_cat/nodes", h="version", format="json")
        return f"version {nodes[0]['version']}"

    async def shape(self, index: Index) -> Shape:
        reply = await self.request("GET", _path(index, "_mapping"))
        fields = {name: each for part in reply.values() for name, each in _flattened(part["mappings"], "")}
        types = {name: each.get("type", "object") for name, each in fields.items()}
        inexact = frozenset(name for name, kind in types.items() if kind in ("text", "match_only_text"))
        return Shape(types, *self.vector_shape(fields.get(index.vector_field, {})), inexact)

    async def count(self, index: Index, where: Filter) -> int:
        reply = await self._search(
            index, {"query": await self._query(index, where), "size": 0, "track_total_hits": True}
        )
        return int(reply["hits"]["total"]["value"])

    async def select(self, index: Index, where: Filter, fields: Sequence[str], limit: int) -> list[Row]:
        body = {"query": await self._query(index, where), "size": min(limit, _RESULT_WINDOW), **_source(index, fields)}
        return _rows(index, await self._search(index, body), fields)

    async def search_text(self, index: Index, where: Filter, query: str, limit: int) -> Matches:
        if index.mapping:
            fields = [field for field in (index.mapping.text, index.mapping.title) if field]
            should: list[Json] = [{"multi_match": {"query": query, "fields": fields, "type": "most_fields"}}]
        else:
            terms = query_terms(query).most_common(MAX_QUERY_TERMS)
            should = [{"term": {WORDS: {"value": term, "boost": repeats}}} for term, repeats in terms]
        if not should:
            return []
        body = {
            "query": {"bool": {"should": should, "minimum_should_match": 1, "filter": await self._query(index, where)}}
        }
        return await self._matches(index, body, limit)

    async def search_vector(self, index: Index, where: Filter, vector: Vector, limit: int) -> Matches:
        metric = (await self._known_shape(index)).metric if index.mapping else "cosine"
        body = self.knn(index.vector_field, vector.tolist(), limit, await self._query(index, where))
        return [(id_, _cosine(score, metric)) for id_, score in await self._matches(index, body, limit)]

    async def saved_collections(self) -> dict[str, str]:
        reply = await self._search(Index(self._directory), {"size": limits.COLLECTIONS}, ignore_unavailable="true")
        return {hit["_source"][NAME]: hit["_source"][BODY] for hit in reply["hits"]["hits"]}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        # The prefix keeps a name such as ".." from being taken for a part of the path.
        path, guard = f"/{self._directory}/_doc/c{quote(name, safe='')}", {"op_type": "create"}
        if old is None:
            # 400 means that it exists already.
            await self._unless((400,), "PUT", f"/{self._directory}", {"mappings": {"dynamic": False}})
        else:
            current = await self._unless((404,), "GET", path)
            if current is None or current["_source"][BODY] != old:
                return False
            guard = {"if_seq_no": str(current["_seq_no"]), "if_primary_term": str(current["_primary_term"])}
        method, body = ("DELETE", None) if new is None else ("PUT", {NAME: name, BODY: new})
        return await self._unless((404, 409), method, path, body, refresh="true", **guard) is not None

    async def create_index(self, index: Index) -> None:
        body = {"settings": self.index_settings, "mappings": _MAPPINGS, "aliases": {index.name: {}}}
        await self.request("PUT", f"/{index.name}_1", body)

    async def add_vectors(self, index: Index, dimensions: int) -> None:
        await self.request("PUT", _path(index, "_mapping"), {"properties": {VECTOR: self.vector_mapping(dimensions)}})

    async def drop_index(self, index: Index) -> None:
        await self._unless((404,), "DELETE", f"/{index.name}_1")

    async def write(self, index: Index, records: Sequence[Record]) -> None:
        lines = (line for each in records for line in ({"index": {"_id": each.key}}, _indexed(each)))
        body = b"".join(
            orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY) for line in lines
        )
        # Through the alias only, or a write to a deleted collection would create its index again.
        reply = await self.request("POST", _path(index, "_bulk"), body, refresh="true", require_alias="true")
        if errors := [item["index"]["error"]["type"] for item in reply["items"] if "error" in item["index"]]:
            raise DependencyError(
                Reason.UNAVAILABLE, f"it refused {len(errors)} of {len(records)} records ({errors[0]})"
            )

    async def delete(self, index: Index, where: Filter) -> int:
        body = {"query": await self._query(index, where)}
        deleted = 0
        # A document that changes while the delete runs is passed over as a conflict, and must be looked at again.
        while True:
            reply = await self.request(
                "POST",
                _path(index, "_search"),
                {**body, "size": 1_000, "_source": False, "seq_no_primary_term": True},
                allow_partial_search_results="false",
            )
            if not (hits := reply["hits"]["hits"]):
                return deleted
            actions = (
                {"delete": {"_id": hit["_id"], "if_seq_no": hit["_seq_no"], "if_primary_term": hit["_primary_term"]}}
                for hit in hits
            )
            lines = b"".join(orjson.dumps(action, option=orjson.OPT_APPEND_NEWLINE) for action in actions)
            items = (await self.request("POST", _path(index, "_bulk"), lines, refresh="true"))["items"]
            statuses = [item["delete"]["status"] for item in items]
            deleted += statuses.count(200)
            if set(statuses) - {200, 404, 409}:
                raise DependencyError(Reason.UNAVAILABLE, f"it failed after deleting {deleted} documents")

    async def page(self, index: Index, where: Filter, after: str, limit: int) -> list[Row]:
        body = {"query": await self._query(index, where), "size": limit, "sort": [KEY], "search_after": [after]}
        return _rows(index, await self._search(index, body | _source(index, [KEY, NAME])), [KEY, NAME])

    async def tenants(self, index: Index, where: Filter) -> list[str]:
        composite: Json = {"size": 1_000, "sources": [{TENANT: {"terms": {"field": TENANT}}}]}
        body = {"query": await self._query(index, where), "size": 0, "aggs": {"all": {"composite": composite}}}
        found: list[str] = []
        while buckets := (await self._search(index, body))["aggregations"]["all"]["buckets"]:
            found += [bucket["key"][TENANT] for bucket in buckets]
            composite["after"] = buckets[-1]["key"]
        return found

    async def snapshot(self, index: Index) -> AsyncIterator[list[Row]]:
        fields = [NAME, TENANT, BODY, VECTOR]
        body = {"size": 100, "sort": ["_doc"], "track_total_hits": True, **_source(index, fields)}
        reply = await self._search(index, body, scroll=_SCROLL)
        try:
            while rows := _rows(index, reply, fields):
                yield rows
                reply = _whole(
                    await self.request("POST", "/_search/scroll", {"scroll": _SCROLL, "scroll_id": reply["_scroll_id"]})
                )
        finally:
            with suppress(Exception):  # It expires by itself.
                await self.request("DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]})

    async def _unless(
        self, statuses: Sequence[int], method: str, path: str, body: Json | None = None, **params: str
    ) -> Any:
        """None when the engine answers with one of these statuses."""
        try:
            return await self.request(method, path, body, **params)
        except Exception as error:
            if self.status_of(error) not in statuses:
                raise
            return None

    async def _search(self, index: Index, body: Json, **params: str) -> Any:
        body = {"track_total_hits": False} | body
        return _whole(
            await self.request("POST", _path(index, "_search"), body, allow_partial_search_results="false", **params)
        )

    async def _matches(self, index: Index, body: Json, limit: int) -> Matches:
        if index.mapping:
            hits = (await self._search(index, body | {"size": limit} | _source(index, [index.id_field])))["hits"][
                "hits"
            ]
            return [(str(_field(index, hit, index.id_field)), hit["_score"]) for hit in hits]
        # The sort both breaks ties and returns the name, without the cost of reading `_source`.
        reply = await self._search(index, body | {"size": limit, "sort": ["_score", NAME], "stored_fields": "_none_"})
        return [(name, score) for score, name in (hit["sort"] for hit in reply["hits"]["hits"])]

    async def _known_shape(self, index: Index) -> Shape:
        key = (index.name, index.vector_field)
        if key not in self._shapes:
            self._shapes[key] = await self.shape(index)
        return self._shapes[key]

    async def _query(self, index: Index, where: Filter) -> Json:
        return _translate(where, ((await self._known_shape(index)).types or {}) if index.mapping else {})


def _translate(condition: Filter, types: Mapping[str, str]) -> Json:
    """A value that does not suit a field's type would be coerced or refused, where it must simply not match."""

    def suits(field: str, value: object) -> bool:
        kind = types.get(field)
        if kind in _NUMERIC_TYPES:
            return type(value) in (int, float)
        return isinstance(value, bool if kind == "boolean" else str)

    match condition:
        case OneOf(field, values):
            return {"terms": {field: [value for value in values if suits(field, value)]}}
        case Exists(field):
            return {"exists": {"field": field}}
        case Range(field, lower, upper):
            bounds = {
                side + "e" * bound.inclusive: bound.value for side, bound in (("gt", lower), ("lt", upper)) if bound
            }
            return (
                {"range": {field: bounds}}
                if all(suits(field, each) for each in bounds.values())
                else {"match_none": {}}
            )
    parts = [_translate(part, types) for part in condition.filters]
    if isinstance(condition, AnyOf):
        return {"bool": {"should": parts, "minimum_should_match": 1}} if parts else {"match_none": {}}
    return {"bool": {"filter" if isinstance(condition, AllOf) else "must_not": parts}} if parts else {"match_all": {}}


def _cosine(score: float, metric: Metric) -> float:
    """Undoes the engine's mapping of each measure to positive scores, taking vectors to have unit length."""
    if metric == "l2":
        return 1 - (1 / score - 1) / 2
    if metric == "dot":
        return score - 1 if score >= 1 else 1 - 1 / score
    return 2 * score - 1


def _whole(reply: Any) -> Any:
    if reply["timed_out"] or reply["_shards"]["failed"]:
        raise DependencyError(Reason.UNAVAILABLE, "some of its shards did not answer")
    return reply


def _path(index: Index, endpoint: str) -> str:
    return f"/{quote(index.name, safe=',*')}/{endpoint}"


def _indexed(record: Record) -> Json:
    fields = {KEY: record.key, NAME: record.name, TENANT: record.tenant, BODY: record.body, FACETS: record.facets}
    vector = (
        {}
        if record.vector is None
        else {VECTOR: record.vector, _PACKED: base64.b64encode(pack_vector(record.vector)).decode()}
    )
    return {**fields, WORDS: " ".join(record.words), **vector}


def _stored_as(index: Index, field: str) -> str:
    # A keyword sub-field has its parent's value.
    return field.removesuffix(".keyword") if index.mapping else _PACKED if field == VECTOR else field


def _source(index: Index, fields: Sequence[str]) -> Json:
    return {"_source": [_stored_as(index, field) for field in fields if field != NATIVE_ID] or False}


def _field(index: Index, hit: Json, field: str) -> Any:
    value = hit[NATIVE_ID] if field == NATIVE_ID else value_at(hit.get("_source"), _stored_as(index, field))
    return unpack_vector(base64.b64decode(value)) if value and not index.mapping and field == VECTOR else value


def _rows(index: Index, reply: Any, fields: Sequence[str]) -> list[Row]:
    return [{field: _field(index, hit, field) for field in fields} for hit in reply["hits"]["hits"]]


def _flattened(mapping: Json, prefix: str) -> Iterator[tuple[str, Json]]:
    for name, field in (mapping.get("properties", {}) | mapping.get("fields", {})).items():
        yield prefix + name, field
        yield from _flattened(field, f"{prefix}{name}.")
