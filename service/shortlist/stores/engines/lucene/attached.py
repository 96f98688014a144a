"""An index, alias or pattern that something else fills."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from shortlist.stores.engines.lucene.client import RESULT_WINDOW, Json, LuceneClient, cosine_of, path_of
from shortlist.stores.engines.lucene.filters import translate
from shortlist.stores.engines.protocol import Fields, IndexSchema, ScoredFields, StaleSchemaError, value_at
from shortlist.stores.engines.settings import NATIVE_ID, SourceSettings
from shortlist.text.terms import MAX_QUERY_TERMS
from shortlist.values.filters import AllOf, Exists, Filter
from shortlist.values.vectors import Vector

# What the usual analysers make one clause of: a Chinese character, kana or emoji alone, or else a run of letters.
_ALONE = r"\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U0001f000-\U0003ffff"
_MARKS = r"\u0300-\u036f\u0900-\u0eff"
_LIKELY_TERM = re.compile(rf"[{_ALONE}]|(?:(?![{_ALONE}])[\w{_MARKS}])+")
_ANALYSED_TYPES = ("text", "match_only_text")


async def attach(client: LuceneClient, source: SourceSettings) -> AttachedLuceneIndex:
    return AttachedLuceneIndex(client, source, await client.request("GET", path_of(source.index, "_mapping")))


class AttachedLuceneIndex:
    """`mappings` has that of each index behind the name."""

    def __init__(self, client: LuceneClient, source: SourceSettings, mappings: Mapping[str, Json]) -> None:
        self._client = client
        self._source = source
        self._indexes = set(mappings)
        self._can_filter_knn = True
        fields = dict(entry for index in mappings.values() for entry in _flattened(index["mappings"], ""))
        self._types = {name: mapping.get("type", "object") for name, mapping in fields.items()}
        inexact = frozenset(name for name, field_type in self._types.items() if field_type in _ANALYSED_TYPES)
        dimensions, metric = client.vector_schema(fields.get(source.vector or "", {}))
        self.schema = IndexSchema(self._types, dimensions, metric, inexact)

    async def count(self, where: Filter) -> int:
        return await self._client.count(self._source.index, translate(where, self._types))

    async def select(self, where: Filter, limit: int) -> list[Fields]:
        return [fields for fields, _ in await self._search({"query": translate(where, self._types)}, limit)]

    async def search_text(self, where: Filter, query: str, limit: int) -> ScoredFields:
        fields = [field for field in (self._source.text, self._source.title) if field]
        match = {"multi_match": {"query": _within_clause_limit(query), "fields": fields, "type": "most_fields"}}
        return await self._search({"query": {"bool": {"must": match, "filter": translate(where, self._types)}}}, limit)

    async def search_vector(self, where: Filter, vector: Vector, limit: int) -> ScoredFields:
        """A field that has no graph, or one that takes no filter, as nmslib's, is scanned within the filter."""
        script = self._client.cosine_script(self._source.vector or "", vector.tolist())
        if script is None:
            return await self._search_graph(where, vector, limit)
        if self._can_filter_knn:
            try:
                return await self._search_graph(where, vector, limit)
            except Exception as error:
                if self._client.status_of(error) != 400:
                    raise
        found = await self._scan(where, script, limit)
        self._can_filter_knn = False
        return found

    async def _search_graph(self, where: Filter, vector: Vector, limit: int) -> ScoredFields:
        body = self._client.knn(self._source.vector or "", vector.tolist(), limit, translate(where, self._types))
        return [(fields, cosine_of(score, self.schema.metric)) for fields, score in await self._search(body, limit)]

    async def _scan(self, where: Filter, script: Json, limit: int) -> ScoredFields:
        within = translate(AllOf((where, Exists(self._source.vector or ""))), self._types)
        query = {"script_score": {"query": within, "script": script}}
        return [(fields, score - 1) for fields, score in await self._search({"query": query}, limit)]

    async def _search(self, body: Json, limit: int) -> ScoredFields:
        stored = [_stored_as(field) for field in self._source.fields if field != NATIVE_ID]
        body |= {"size": min(limit, RESULT_WINDOW), "_source": stored or False}
        hits = await self._client.hits(self._source.index, body)
        if any(hit["_index"] not in self._indexes for hit in hits):
            raise StaleSchemaError
        return [({field: _value(hit, field) for field in self._source.fields}, hit["_score"]) for hit in hits]


def _within_clause_limit(query: str) -> str:
    """OpenSearch takes 1,024 clauses, and each term is one for each field."""
    first_excess = next(islice(_LIKELY_TERM.finditer(query), MAX_QUERY_TERMS, None), None)
    return query[: first_excess.start()] if first_excess else query


def _stored_as(field: str) -> str:
    """A keyword sub-field has its parent's value."""
    return field.removesuffix(".keyword")


def _value(hit: Json, field: str) -> object:
    return hit[NATIVE_ID] if field == NATIVE_ID else value_at(hit.get("_source"), _stored_as(field))


def _flattened(mapping: Json, prefix: str) -> Iterator[tuple[str, Json]]:
    for name, field in (mapping.get("properties", {}) | mapping.get("fields", {})).items():
        yield prefix + name, field
        yield from _flattened(field, f"{prefix}{name}.")
