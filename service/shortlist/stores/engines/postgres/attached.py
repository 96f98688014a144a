"""A table or view that something else fills."""

import json
import math
import re
from typing import Any, NamedTuple

from shortlist.stores.engines.postgres.client import PostgresClient
from shortlist.stores.engines.postgres.sql import Statement, identifier
from shortlist.stores.engines.protocol import Fields, IndexSchema, ScoredFields
from shortlist.stores.engines.settings import SourceSettings
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter
from shortlist.values.vectors import Vector

_COLUMNS = """
SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = $1::text::regclass AND attnum > 0
"""
_VECTOR_INDEXES = """
SELECT pg_get_indexdef(indexrelid, 1, true), opcname,
    (SELECT option_value::int FROM pg_options_to_table(reloptions) WHERE option_name = 'lists')
FROM pg_index JOIN pg_opclass ON pg_opclass.oid = indclass[0] JOIN pg_class ON pg_class.oid = indexrelid
WHERE indrelid = $1::text::regclass AND indisvalid AND opcname ~ '^(vector|halfvec)_(cosine|ip|l2)_ops$'
ORDER BY opcname
"""
_VECTOR_TYPES = ("vector", "halfvec")
_OPERATORS = {"cosine": "<=>", "ip": "<#>", "l2": "<->"}
_DEFAULT_LISTS = 100


class _Ordering(NamedTuple):
    """The distance that a vector index serves, with `{}` for the query's vector, and how many IVFFlat lists to read."""

    distance: str
    probes: int = 1


async def attach(client: PostgresClient, source: SourceSettings) -> AttachedTable:
    table = identifier(source.index)
    columns = await client.fetch(_COLUMNS, table)
    types = {name: type_name for name, type_name, _ in columns}
    if not source.vector or types.get(source.vector) not in _VECTOR_TYPES:
        return AttachedTable(client, source, IndexSchema(types), None)
    column = identifier(source.vector)
    dimensions = next(size for name, _, size in columns if name == source.vector)
    if dimensions < 0:
        # The column's type leaves them open.
        sample = await client.fetch(f"SELECT vector_dims({column}) FROM {table} WHERE {column} IS NOT NULL LIMIT 1")
        dimensions = sample[0][0] if sample else 0
    indexes = await client.fetch(_VECTOR_INDEXES, table)
    return AttachedTable(client, source, IndexSchema(types, dimensions), _ordering(source.vector, indexes))


class AttachedTable:
    """`ordering` is None when no vector column is mapped."""

    def __init__(self, client: PostgresClient, source: SourceSettings, schema: IndexSchema, ordering: _Ordering | None):
        self.schema = schema
        self._client = client
        self._source = source
        self._ordering = ordering
        self._table = identifier(source.index)
        # Another's columns may be of any type, so they come as JSON.
        self._columns = ", ".join(f"to_jsonb({identifier(field)})" for field in source.fields)

    async def count(self, where: Filter) -> int:
        sql = self._statement()
        return await self._client.count(self._table, sql.where(where), sql)

    async def select(self, where: Filter, limit: int) -> list[Fields]:
        sql = self._statement()
        query = f"SELECT {self._columns} FROM {self._table} WHERE {sql.where(where)} LIMIT {limit:d}"
        return list(map(self._fields, await self._client.fetch(query, *sql.parameters)))

    async def search_text(self, where: Filter, query: str, limit: int) -> ScoredFields:
        sql, source = self._statement(), self._source
        config = sql.bind(source.text_search_config, "text::regconfig")
        texts = ", ".join(identifier(field) for field in (source.title, source.text) if field)
        words = identifier(source.tsvector) if source.tsvector else f"to_tsvector({config}, concat_ws(' ', {texts}))"
        all_terms = f"plainto_tsquery({config}, {sql.bind(query.replace(chr(0), ' '), 'text')})"
        # A question seldom has every one of its words in one passage.
        any_term = f"replace({all_terms}::text, ''' & ''', ''' | ''')::tsquery"
        rows = await self._client.fetch(
            f"SELECT {self._columns}, ts_rank({words}, {any_term}, 1) AS rank FROM {self._table} "
            f"WHERE {words} @@ {any_term} AND {sql.where(where)} ORDER BY rank DESC, 1 LIMIT {limit:d}",
            *sql.parameters,
        )
        return [(self._fields(row), row["rank"]) for row in rows]

    async def search_vector(self, where: Filter, vector: Vector, limit: int) -> ScoredFields:
        if not self._ordering:
            raise DependencyError(Reason.REJECTED, f"{self._source.index} has no such vector column")
        sql = self._statement()
        column = f"{identifier(self._source.vector or '')}::vector"
        wanted = sql.bind(vector.tolist(), "real[]::vector")
        # A zero vector has no cosine, and the NaN in its place would sort above every number.
        select = (
            f"SELECT {self._columns}, 1 - ({column} <=> {wanted}) AS cosine FROM {self._table} "
            f"WHERE vector_norm({column}) > 0 AND {sql.where(where)}"
        )
        distance = self._ordering.distance.replace("{}", wanted)
        rows = await self._client.nearest(select, distance, sql, limit, self._ordering.probes)
        return [(self._fields(row), row["cosine"]) for row in rows]

    def _statement(self) -> Statement:
        return Statement(self.schema.types or {})

    def _fields(self, row: Any) -> Fields:
        # The standard parser keeps a whole number of any size exact.
        values = zip(self._source.fields, row, strict=False)
        return {field: None if value is None else json.loads(value) for field, value in values}


def _ordering(column: str, indexes: list[Any]) -> _Ordering:
    """An index is used only when the order is by its own expression and operator."""
    whole_column = re.compile(rf'\(?"?{re.escape(column)}"?(::\w+\(\d+\))?\)?')
    for expression, operator_class, lists in indexes:
        if whole_column.fullmatch(expression):
            type_name, metric, _ = operator_class.split("_")
            # pgvector suggests starting from the square root of the lists.
            probes = math.ceil(math.sqrt(lists or _DEFAULT_LISTS))
            return _Ordering(f"{expression} {_OPERATORS[metric]} {{}}::{type_name}", probes)
    return _Ordering(f"{identifier(column)}::vector <=> {{}}")
