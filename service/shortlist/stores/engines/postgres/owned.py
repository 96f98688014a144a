"""The tables that Shortlist makes: one for each collection, and one for their settings."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import asyncpg

from shortlist.stores.engines.postgres.client import PostgresClient
from shortlist.stores.engines.postgres.keywords import PLANNER_SETTINGS, KeywordSearch, tsvector
from shortlist.stores.engines.postgres.sql import OwnStatement, identifier
from shortlist.stores.engines.protocol import TENANT, VECTOR, EncodedRecord, Fields, Record
from shortlist.stores.protocol import Matches
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter, OneOf, leaves_of
from shortlist.values.vectors import Vector

_MAX_INDEXED_DIMENSIONS = 4_000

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


class OwnedTables:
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
        except asyncpg.FeatureNotSupportedError, asyncpg.UndefinedFileError:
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
        words = tsvector(record.words)
        vector = None if record.vector is None else record.vector.tolist()
        row = (record.key, record.name, record.tenant, len(record.words), record.facets, words, vector, record.body)
        return EncodedRecord(row, len(words) + len(record.body))

    async def write(self, index: str, records: Sequence[EncodedRecord]) -> None:
        async with self._client.transaction() as connection:
            await _write(connection, index, records)

    async def delete(self, index: str, where: Filter) -> int:
        async with self._client.transaction() as connection:
            return await _delete(connection, index, where)

    async def commit(self, index: str, records: Sequence[EncodedRecord], deleted: Filter) -> None:
        async with self._client.transaction() as connection:
            await _write(connection, index, records)
            await _delete(connection, index, deleted)

    async def count(self, index: str, where: Filter) -> int:
        sql = OwnStatement()
        return await self._client.count(identifier(index), sql.where(where), sql)

    async def select(self, index: str, where: Filter, fields: Sequence[str], limit: int) -> list[Fields]:
        sql = OwnStatement(expects_few=True)
        columns = ", ".join(map(_column, fields))
        # With the limit inside, the planner would scan the table in the hope of reaching it early.
        found = f"SELECT {columns} FROM {identifier(index)} WHERE {sql.where(where)}"
        query = f"WITH found AS MATERIALIZED ({found}) SELECT * FROM found LIMIT {limit:d}"
        return await self._client.fetch(query, *sql.parameters)

    async def page(self, index: str, where: Filter, after: str, limit: int) -> list[Fields]:
        sql = OwnStatement()
        condition = f"{sql.where(where)} AND key > {sql.bind(after, 'text')}"
        query = f"SELECT key, name FROM {identifier(index)} WHERE {condition} ORDER BY key LIMIT {limit:d}"
        return await self._client.fetch(query, *sql.parameters)

    async def tenants(self, index: str, where: Filter) -> list[str]:
        sql = OwnStatement()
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
        async with self._client.transaction(PLANNER_SETTINGS) as connection:
            return await KeywordSearch(connection, identifier(index), _tenant_of(where), where, terms).best(limit)

    async def search_vector(self, index: str, where: Filter, vector: Vector, limit: int) -> Matches:
        sql = OwnStatement()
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


def _column(field: str) -> str:
    return f"{VECTOR}::real[] AS {VECTOR}" if field == VECTOR else field


def _tenant_of(scope: Filter) -> str:
    [(tenant,)] = [leaf.values for leaf in leaves_of(scope) if isinstance(leaf, OneOf) and leaf.field == TENANT]
    return str(tenant)


async def _write(connection: Any, index: str, records: Sequence[EncodedRecord]) -> None:
    # In order of key, so that two batches cannot deadlock.
    rows = sorted((record.payload for record in records), key=lambda row: row[0])
    await connection.executemany(_WRITE.format(table=identifier(index)), rows)


async def _delete(connection: Any, index: str, where: Filter) -> int:
    sql = OwnStatement()
    statement = f"DELETE FROM {identifier(index)} WHERE {sql.where(where)}"
    return int((await connection.execute(statement, *sql.parameters)).removeprefix("DELETE "))
