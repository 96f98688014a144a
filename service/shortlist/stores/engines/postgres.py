"""PostgreSQL with pgvector 0.8 or later."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
import orjson

from shortlist.resilience.turns import in_turns
from shortlist.stores.engines.engine import VECTOR, Index, Record, Row, Shape, connection_failure
from shortlist.stores.engines.postgres_sql import Statement, identifier, lexeme, tsvector
from shortlist.stores.engines.settings import EngineSettings, SourceSettings
from shortlist.stores.protocol import Matches
from shortlist.text.terms import MAX_QUERY_TERMS, query_terms
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter
from shortlist.values.steps import map_steps
from shortlist.values.vectors import Vector

_SESSION = {
    "application_name": "shortlist",
    # Keeps scanning the graph until enough rows pass the filter.
    "hnsw.iterative_scan": "relaxed_order",
    "hnsw.ef_search": "128",
    # The best plan depends on how selective the tenant and the filter are.
    "plan_cache_mode": "force_custom_plan",
    "jit": "off",
    # Stops a query whose caller has gone.
    "client_connection_check_interval": "1s",
}
_OWN_TYPES = {"key": "text", "name": "text", "tenant": "text", "facets": "_text"}
_MAX_INDEXED_DIMENSIONS = 4_000
# By the first two characters of SQLSTATE. A missing table or a bad value is not the server's fault.
_REASONS = {"28": Reason.UNAUTHORIZED, "22": Reason.REJECTED, "42": Reason.REJECTED, "54": Reason.REJECTED}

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
SELECT name, sum(weight * times * 2.2 / (times + 0.3 + 0.9 * length / usual))::real AS score
FROM occurrences JOIN weights USING (lexeme) GROUP BY name ORDER BY score DESC, name LIMIT {limit}
"""


class Postgres:
    system = "postgresql"
    writes_atomically = True

    def __init__(self, settings: EngineSettings, connections: int) -> None:
        self._directory = identifier(f"{settings.prefix}_collections")
        self._types: dict[str, dict[str, str]] = {}
        self._opening = asyncio.Lock()
        self._is_open = False
        # With no connection to begin with, so that the server starts while the database is down.
        self._pool = asyncpg.create_pool(
            settings.url,
            user=settings.username,
            password=settings.password,
            ssl=ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else None,
            min_size=0,
            max_size=connections,
            server_settings=_SESSION,
            reset=_keep_session,
        )

    def failure(self, error: Exception) -> DependencyError | None:
        if isinstance(error, asyncpg.PostgresError):
            return DependencyError(
                _REASONS.get(error.sqlstate[:2], Reason.UNAVAILABLE), f"it answered {type(error).__name__}"
            )
        return connection_failure(error) if isinstance(error, OSError | asyncpg.InterfaceError) else None

    async def version(self) -> str:
        [(server, pgvector)] = await self._fetch(
            "SELECT current_setting('server_version'), "
            "(SELECT coalesce(installed_version, default_version) FROM pg_available_extensions WHERE name = 'vector')"
        )
        return f"version {server}, pgvector {pgvector or 'missing'}"

    async def close(self) -> None:
        if self._is_open:
            self._pool.terminate()

    async def shape(self, index: Index) -> Shape:
        columns = await self._fetch(
            "SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid "
            "WHERE attrelid = $1::text::regclass AND attnum > 0",
            identifier(index.name),
        )
        sizes = [size for name, kind, size in columns if name == index.vector_field and kind in ("vector", "halfvec")]
        return Shape({name: kind for name, kind, _ in columns}, sizes[0] if sizes else None)

    async def count(self, index: Index, where: Filter) -> int:
        sql = await self._statement(index)
        [(count,)] = await self._fetch(
            f"SELECT count(*) FROM {identifier(index.name)} WHERE {sql.where(where)}", *sql.parameters
        )
        return int(count)

    async def select(self, index: Index, where: Filter, fields: Sequence[str], limit: int) -> list[Row]:
        sql = await self._statement(index)
        # Another's columns may be of any type, so they come as JSON.
        columns = [f"to_jsonb({identifier(each)})" if index.mapping else _own_column(each) for each in fields]
        query = f"SELECT {', '.join(columns)} FROM {identifier(index.name)} WHERE {sql.where(where)} LIMIT {limit:d}"
        return [
            {
                field: orjson.loads(value) if value and index.mapping else value
                for field, value in zip(fields, row, strict=True)
            }
            for row in await self._fetch(query, *sql.parameters)
        ]

    async def search_text(self, index: Index, where: Filter, query: str, limit: int) -> Matches:
        sql = await self._statement(index)
        if index.mapping:
            return await self._matches(_attached_text_search(index.mapping, sql, where, query, limit), sql)
        if not (terms := dict(query_terms(query).most_common(MAX_QUERY_TERMS))):
            return []
        rank = _RANK.format(
            table=identifier(index.name),
            terms=sql.bind(list(terms), "text[]"),
            repeats=sql.bind(list(terms.values()), "float8[]"),
            any_term=sql.bind(" | ".join(map(lexeme, terms)), "text::tsquery"),
            where=sql.where(where),
            limit=limit,
        )
        return await self._matches(rank, sql)

    async def search_vector(self, index: Index, where: Filter, vector: Vector, limit: int) -> Matches:
        sql = await self._statement(index)
        column, wanted = identifier(index.vector_field), sql.bind(vector.tolist(), "real[]::vector")
        distance = f"{column} <=> {wanted}"
        query = (
            f"SELECT {identifier(index.id_field)}::text, 1 - ({distance}) FROM {identifier(index.name)} "
            f"WHERE {column} IS NOT NULL AND {sql.where(where)} ORDER BY "
        )
        halved = f"halfvec({len(vector)})"
        by_index = distance if index.mapping else f"{column}::{halved} <=> {wanted}::{halved}"
        found = await self._matches(f"{query}{by_index} LIMIT {limit:d}", sql)
        # Even an iterative scan gives up in the end. When it comes back short, few rows pass, and a scan is cheap.
        return found if len(found) == limit else await self._matches(f"{query}2 DESC LIMIT {limit:d}", sql)

    async def saved_collections(self) -> dict[str, str]:
        try:
            return dict(await self._fetch(f"SELECT name, settings FROM {self._directory}"))
        except asyncpg.UndefinedTableError:
            return {}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        if old is None:
            return bool(
                await self._fetch(
                    f"INSERT INTO {self._directory} VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1", name, new
                )
            )
        change = f"DELETE FROM {self._directory}" if new is None else f"UPDATE {self._directory} SET settings = $3"
        return bool(
            await self._fetch(
                f"{change} WHERE name = $1 AND settings = $2 RETURNING 1", name, old, *filter(None, [new])
            )
        )

    async def create_index(self, index: Index) -> None:
        await self._define(
            "CREATE EXTENSION IF NOT EXISTS vector;"
            f"CREATE TABLE IF NOT EXISTS {self._directory} (name text PRIMARY KEY, settings text NOT NULL);"
            + _CREATE.format(table=identifier(index.name))
        )

    async def add_vectors(self, index: Index, dimensions: int) -> None:
        name = identifier(f"{index.name}_hnsw")
        [(exists,)] = await self._fetch("SELECT to_regclass($1::text) IS NOT NULL", name)
        if not exists and dimensions <= _MAX_INDEXED_DIMENSIONS:
            method = f"hnsw ((vector::halfvec({dimensions:d})) halfvec_cosine_ops)"
            await self._define(f"CREATE INDEX IF NOT EXISTS {name} ON {identifier(index.name)} USING {method}")

    async def drop_index(self, index: Index) -> None:
        await self._define(f"DROP TABLE IF EXISTS {identifier(index.name)}")

    async def write(self, index: Index, records: Sequence[Record]) -> None:
        # In order of key, so that two batches cannot deadlock.
        rows = await in_turns(map_steps(_row, sorted(records, key=lambda record: record.key)), records[0].tenant)
        async with self._connection() as connection:
            await connection.executemany(_WRITE.format(table=identifier(index.name)), rows)

    async def delete(self, index: Index, where: Filter) -> int:
        sql = await self._statement(index)
        query = f"DELETE FROM {identifier(index.name)} WHERE {sql.where(where)}"
        async with self._connection() as connection:
            return int((await connection.execute(query, *sql.parameters)).split()[-1])

    async def page(self, index: Index, where: Filter, after: str, limit: int) -> list[Row]:
        sql = await self._statement(index)
        later = f"key > {sql.bind(after, 'text')}"
        query = f"SELECT key, name FROM {identifier(index.name)} WHERE {sql.where(where)} AND {later}"
        return await self._fetch(f"{query} ORDER BY key LIMIT {limit:d}", *sql.parameters)

    async def tenants(self, index: Index, where: Filter) -> list[str]:
        sql = await self._statement(index)
        query = f"SELECT DISTINCT tenant FROM {identifier(index.name)} WHERE {sql.where(where)}"
        return [tenant for (tenant,) in await self._fetch(query, *sql.parameters)]

    async def snapshot(self, index: Index) -> AsyncIterator[list[Row]]:
        query = f"SELECT name, tenant, body, {_own_column(VECTOR)} FROM {identifier(index.name)} ORDER BY tenant, key"
        async with self._connection() as connection, connection.transaction(readonly=True):
            cursor = await connection.cursor(query)
            while rows := await cursor.fetch(100):
                yield rows

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        async with self._opening:
            if not self._is_open:
                await self._pool
                self._is_open = True
        async with self._pool.acquire() as connection:
            try:
                yield connection
            except (asyncio.CancelledError, GeneratorExit):
                # Otherwise the pool waits for the server to confirm the cancellation, which a hung one never does.
                connection.terminate()
                raise

    async def _fetch(self, query: str, *parameters: Any) -> list[Any]:
        async with self._connection() as connection:
            return list(await connection.fetch(query, *parameters))

    async def _define(self, statements: str) -> None:
        async with self._connection() as connection:
            # IF NOT EXISTS does not guard against another replica doing the same at the same moment.
            await connection.execute(f"SELECT pg_advisory_xact_lock(hashtext('shortlist')); {statements}")

    async def _matches(self, query: str, sql: Statement) -> Matches:
        return [(id_, score) for id_, score in await self._fetch(query, *sql.parameters)]

    async def _statement(self, index: Index) -> Statement:
        if not index.mapping:
            return Statement(_OWN_TYPES, is_own=True)
        if index.name not in self._types:
            self._types[index.name] = dict((await self.shape(index)).types or {})
        return Statement(self._types[index.name], is_own=False)


async def _keep_session(connection: object) -> None:
    """Nothing here changes a session's state, so the pool's reset would be a wasted round trip."""


def _own_column(field: str) -> str:
    return f"{VECTOR}::real[] AS {VECTOR}" if field == VECTOR else field


def _row(record: Record) -> tuple[object, ...]:
    vector = None if record.vector is None else record.vector.tolist()
    return (
        record.key,
        record.name,
        record.tenant,
        len(record.words),
        record.facets,
        tsvector(record.words),
        vector,
        record.body,
    )


def _attached_text_search(mapping: SourceSettings, sql: Statement, where: Filter, query: str, limit: int) -> str:
    config = sql.bind(mapping.text_search_config, "text::regconfig")
    words = (
        identifier(mapping.tsvector) if mapping.tsvector else f"to_tsvector({config}, {identifier(mapping.text or '')})"
    )
    all_terms = f"plainto_tsquery({config}, {sql.bind(query.replace(chr(0), ' '), 'text')})"
    # A question seldom has every one of its words in one passage.
    any_term = f"replace({all_terms}::text, ''' & ''', ''' | ''')::tsquery"
    return (
        f"SELECT {identifier(mapping.id)}::text, ts_rank({words}, {any_term}, 1) FROM {identifier(mapping.index)} "
        f"WHERE {words} @@ {any_term} AND {sql.where(where)} ORDER BY 2 DESC, 1 LIMIT {limit:d}"
    )
