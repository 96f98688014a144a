"""The tables that Shortlist makes: one for each collection, and one for their settings."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence

import asyncpg

from shortlist.stores.engines.postgres.client import PostgresClient
from shortlist.stores.engines.postgres.sql import Statement, identifier
from shortlist.stores.engines.protocol import BM25_B, BM25_K1, VECTOR, EncodedRecord, Fields, Record, named_bounds
from shortlist.stores.facets import FACETS, FIELD_TERM_LENGTH
from shortlist.stores.protocol import Matches
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter, Range
from shortlist.values.vectors import Vector

_TYPES = {"key": "text", "name": "text", "tenant": "text", "facets": "_text"}
_MAX_INDEXED_DIMENSIONS = 4_000
# A tsvector holds under 1 MiB.
_TSVECTOR_BYTES = 900_000
# More repeats than this hardly change a score.
_MAX_REPEATS = 64

_CREATE = """
CREATE TABLE {table} (
    key text COLLATE "C" PRIMARY KEY, name text COLLATE "C" NOT NULL, tenant text COLLATE "C" NOT NULL,
    length integer NOT NULL, facets text[] NOT NULL, words tsvector NOT NULL, vector vector, body text NOT NULL
) WITH (toast_tuple_target = 8000);
CREATE INDEX ON {table} (tenant, key);
CREATE INDEX ON {table} USING gin (facets);
CREATE INDEX ON {table} USING gin (words) WITH (gin_pending_list_limit = 512);
"""
_WRITE = """
INSERT INTO {table} VALUES ($1, $2, $3, $4, $5, $6::text::tsvector, $7::real[]::vector, $8)
ON CONFLICT (key) DO UPDATE SET
    length = excluded.length, facets = excluded.facets, words = excluded.words,
    vector = excluded.vector, body = excluded.body
"""
# ts_rank knows nothing of how rare a term is, which ruins it for questions. This has BM25's form, but takes its
# statistics from the matching rows, the only ones that it can see at no extra cost.
_RANK = """
WITH matching AS MATERIALIZED (
    SELECT name, length, ts_filter(setweight(words, 'A', {terms}), '{{a}}') AS found FROM {table}
    WHERE words @@ {any_term} AND {where}
), totals AS (SELECT count(*)::float8 AS rows, avg(length)::float8 AS usual FROM matching
), occurrences AS MATERIALIZED (
    SELECT name, length, lexeme COLLATE "C", cardinality(positions)::float8 AS times FROM matching, unnest(found)
), weights AS (
    SELECT lexeme, repeats * ln(1 + (2 * rows - having_it + 0.5) / (having_it + 0.5)) AS weight, usual
    FROM (SELECT lexeme, count(*)::float8 AS having_it FROM occurrences GROUP BY lexeme) counted
    JOIN unnest({terms}, {repeats}) AS asked (lexeme, repeats) USING (lexeme), totals
)
SELECT name, sum(weight * times * ({k1} + 1) / (times + {k1} * (1 - {b} + {b} * length / usual)))::real AS score
FROM occurrences JOIN weights USING (lexeme) GROUP BY name ORDER BY score DESC, name LIMIT {limit}
"""


class OwnedTables:
    writes_atomically = True

    def __init__(self, client: PostgresClient, prefix: str) -> None:
        self._client = client
        self._registry = identifier(f"{prefix}_collections")

    async def saved_collections(self) -> dict[str, str]:
        [(exists,)] = await self._client.fetch("SELECT to_regclass($1::text) IS NOT NULL", self._registry)
        return dict(await self._client.fetch(f"SELECT name, settings FROM {self._registry}")) if exists else {}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        if old is None:
            statement = f"INSERT INTO {self._registry} VALUES ($1, $2) ON CONFLICT DO NOTHING"
        elif new is None:
            statement = f"DELETE FROM {self._registry} WHERE name = $1 AND settings = $2"
        else:
            statement = f"UPDATE {self._registry} SET settings = $3 WHERE name = $1 AND settings = $2"
        parameters = [value for value in (name, old, new) if value is not None]
        return bool(await self._client.fetch(f"{statement} RETURNING 1", *parameters))

    async def create_index(self, index: str) -> None:
        try:
            await self._define("CREATE EXTENSION IF NOT EXISTS vector")
        except asyncpg.InsufficientPrivilegeError:
            advice = "have a superuser run `CREATE EXTENSION vector` in this database"
            raise DependencyError(Reason.REJECTED, f"pgvector is not enabled; {advice}") from None
        except (asyncpg.FeatureNotSupportedError, asyncpg.UndefinedFileError):
            raise DependencyError(Reason.REJECTED, "pgvector is not installed on its server") from None
        await self._define(
            f"CREATE TABLE IF NOT EXISTS {self._registry} (name text PRIMARY KEY, settings text NOT NULL);"
            + _CREATE.format(table=identifier(index))
        )

    async def add_vectors(self, index: str, dimensions: int) -> None:
        name = identifier(f"{index}_hnsw")
        [(exists,)] = await self._client.fetch("SELECT to_regclass($1::text) IS NOT NULL", name)
        if not exists and dimensions <= _MAX_INDEXED_DIMENSIONS:
            method = f"hnsw ((vector::halfvec({dimensions:d})) halfvec_cosine_ops)"
            await self._define(f"CREATE INDEX IF NOT EXISTS {name} ON {identifier(index)} USING {method}")

    async def drop_index(self, index: str) -> None:
        await self._define(f"DROP TABLE IF EXISTS {identifier(index)}")

    def encode(self, record: Record) -> EncodedRecord:
        words = _tsvector(record.words)
        vector = None if record.vector is None else record.vector.tolist()
        row = (record.key, record.name, record.tenant, len(record.words), record.facets, words, vector, record.body)
        return EncodedRecord(row, len(words) + len(record.body))

    async def write(self, index: str, records: Sequence[EncodedRecord]) -> None:
        # In order of key, so that two batches cannot deadlock.
        rows = sorted((record.payload for record in records), key=lambda row: row[0])
        async with self._client.transaction() as connection:
            await connection.executemany(_WRITE.format(table=identifier(index)), rows)

    async def delete(self, index: str, where: Filter) -> int:
        sql = _FacetStatement(_TYPES)
        statement = f"DELETE FROM {identifier(index)} WHERE {sql.where(where)}"
        async with self._client.transaction() as connection:
            status = await connection.execute(statement, *sql.parameters)
        return int(status.removeprefix("DELETE "))

    async def count(self, index: str, where: Filter) -> int:
        sql = _FacetStatement(_TYPES)
        return await self._client.count(identifier(index), sql.where(where), sql)

    async def select(self, index: str, where: Filter, fields: Sequence[str], limit: int) -> list[Fields]:
        sql = _FacetStatement(_TYPES)
        columns = ", ".join(map(_column, fields))
        query = f"SELECT {columns} FROM {identifier(index)} WHERE {sql.where(where)} LIMIT {limit:d}"
        return await self._client.fetch(query, *sql.parameters)

    async def page(self, index: str, where: Filter, after: str, limit: int) -> list[Fields]:
        sql = _FacetStatement(_TYPES)
        condition = f"{sql.where(where)} AND key > {sql.bind(after, 'text')}"
        query = f"SELECT key, name FROM {identifier(index)} WHERE {condition} ORDER BY key LIMIT {limit:d}"
        return await self._client.fetch(query, *sql.parameters)

    async def tenants(self, index: str, where: Filter) -> list[str]:
        sql = _FacetStatement(_TYPES)
        query = f"SELECT DISTINCT tenant FROM {identifier(index)} WHERE {sql.where(where)}"
        return [tenant for (tenant,) in await self._client.fetch(query, *sql.parameters)]

    async def snapshot(self, index: str) -> AsyncIterator[list[Fields]]:
        query = f"SELECT name, tenant, body, {_column(VECTOR)} FROM {identifier(index)} ORDER BY tenant, key"
        async with self._client.transaction() as connection:
            # The client's own cursors need a named statement, which would outlive the transaction.
            await connection.execute(f"DECLARE snapshot CURSOR FOR {query}")
            while rows := await connection.fetch("FETCH 100 FROM snapshot"):
                yield rows

    async def search_terms(self, index: str, where: Filter, terms: Mapping[str, int], limit: int) -> Matches:
        sql = _FacetStatement(_TYPES)
        query = _RANK.format(
            table=identifier(index),
            terms=sql.bind(list(terms), "text[]"),
            repeats=sql.bind(list(terms.values()), "float8[]"),
            any_term=sql.bind(" | ".join(map(_lexeme, terms)), "text::tsquery"),
            where=sql.where(where),
            k1=BM25_K1,
            b=BM25_B,
            limit=limit,
        )
        return [(name, score) for name, score in await self._client.fetch(query, *sql.parameters)]

    async def search_vector(self, index: str, where: Filter, vector: Vector, limit: int) -> Matches:
        sql = _FacetStatement(_TYPES)
        wanted = sql.bind(vector.tolist(), "real[]::vector")
        select = (
            f"SELECT name, 1 - (vector <=> {wanted}) AS cosine FROM {identifier(index)} "
            f"WHERE vector IS NOT NULL AND {sql.where(where)}"
        )
        halved = f"halfvec({len(vector)})"
        rows = await self._client.nearest(select, f"vector::{halved} <=> {wanted}::{halved}", sql, limit)
        return [(name, cosine) for name, cosine in rows]

    async def _define(self, statements: str) -> None:
        async with self._client.transaction() as connection:
            # IF NOT EXISTS does not guard against another replica doing the same at the same moment.
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext('shortlist'))")
            # Other replicas wait meanwhile, so this must not wait long for a table that someone is reading.
            await connection.execute(f"SET LOCAL lock_timeout = '10s'; {statements}")


class _FacetStatement(Statement):
    """On our own tables, every range is over the terms in `facets`."""

    def _range(self, condition: Range) -> str:
        bounds = named_bounds(condition)
        has_field = self._one_of(FACETS, [bounds["gte"][:FIELD_TERM_LENGTH]])
        start, stop = self.bind(bounds["gte"], "text"), self.bind(bounds["lt"], "text")
        within = f'term COLLATE "C" >= {start} AND term COLLATE "C" < {stop}'
        return f"({has_field} AND EXISTS (SELECT FROM unnest({FACETS}) term WHERE {within}))"


def _column(field: str) -> str:
    return f"{VECTOR}::real[] AS {VECTOR}" if field == VECTOR else field


def _lexeme(term: str) -> str:
    return "'" + term.replace("\\", "\\\\").replace("'", "''") + "'"


def _tsvector(words: Sequence[str]) -> str:
    """Our own terms, bypassing PostgreSQL's parser, which leaves Chinese unsplit. Positions only count repeats."""
    entries, size = [], 0
    for word, count in Counter(words).items():
        repeats = min(count, _MAX_REPEATS)
        size += len(word.encode()) + 8 + 2 * repeats
        if size > _TSVECTOR_BYTES:
            break
        entries.append(f"{_lexeme(word)}:{','.join(map(str, range(1, repeats + 1)))}")
    return " ".join(entries)
