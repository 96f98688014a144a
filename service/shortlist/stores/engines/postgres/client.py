"""A pool of connections that keeps no state in a session, and so also works through PgBouncer in transaction mode."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from shortlist.stores.engines.failures import connection_failure
from shortlist.stores.engines.postgres.sql import Statement
from shortlist.stores.engines.settings import WRITERS, EngineSettings
from shortlist.values.errors import DependencyError, Reason

# The second stops a query whose caller has gone.
_SETTINGS = "SET LOCAL jit = off; SET LOCAL client_connection_check_interval = '1s';"
# An iterative scan goes on through the index until enough rows pass the filter.
_ITERATIVE_SCANS = "SET LOCAL hnsw.iterative_scan = relaxed_order; SET LOCAL ivfflat.iterative_scan = relaxed_order;"
_EF_SEARCH = 128
# By the first two characters of SQLSTATE. A missing table or a bad value is not the server's fault.
_REASONS = {"28": Reason.UNAUTHORIZED, "22": Reason.REJECTED, "42": Reason.REJECTED, "54": Reason.REJECTED}


class PostgresClient:
    system = "postgresql"

    def __init__(self, settings: EngineSettings) -> None:
        self._opening = asyncio.Lock()
        self._is_open = False
        # With no connection to begin with, so that the server starts while the database is down.
        self._pool = asyncpg.create_pool(
            settings.url,
            user=settings.username,
            password=settings.password,
            ssl=ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else None,
            min_size=0,
            max_size=settings.max_concurrency + WRITERS,
            server_settings={"application_name": "shortlist"},
            # A prepared statement belongs to a session. The best plan also depends on the tenant and the filter.
            statement_cache_size=0,
            reset=_keep_session,
        )

    def failure(self, error: Exception) -> DependencyError | None:
        if isinstance(error, asyncpg.InsufficientPrivilegeError):
            needed = "SELECT on attached tables, and CREATE on the schema for collections of its own"
            return DependencyError(Reason.REJECTED, f"its user lacks a privilege; it needs {needed}")
        if isinstance(error, asyncpg.PostgresError):
            reason = _REASONS.get(error.sqlstate[:2], Reason.UNAVAILABLE)
            return DependencyError(reason, f"it answered {type(error).__name__}")
        return connection_failure(error) if isinstance(error, OSError | asyncpg.InterfaceError) else None

    async def version(self) -> str:
        [(server, pgvector)] = await self.fetch(
            "SELECT current_setting('server_version'), "
            "(SELECT coalesce(installed_version, default_version) FROM pg_available_extensions WHERE name = 'vector')"
        )
        return f"version {server}, pgvector {pgvector or 'missing'}"

    async def close(self) -> None:
        if self._is_open:
            self._pool.terminate()

    async def fetch(self, query: str, *parameters: Any) -> list[Any]:
        async with self.transaction() as connection:
            return list(await connection.fetch(query, *parameters))

    async def count(self, table: str, condition: str, sql: Statement) -> int:
        [(count,)] = await self.fetch(f"SELECT count(*) FROM {table} WHERE {condition}", *sql.parameters)
        return int(count)

    async def nearest(self, select: str, by_index: str, sql: Statement, limit: int, probes: int = 1) -> list[Any]:
        """The rows of `select` with the highest `cosine`, found by the distance `by_index` that an index serves."""
        settings = _ITERATIVE_SCANS + _at_least("hnsw.ef_search", _EF_SEARCH) + _at_least("ivfflat.probes", probes)
        async with self.transaction(settings) as connection:
            rows = await connection.fetch(f"{select} ORDER BY {by_index} LIMIT {limit:d}", *sql.parameters)
            # Even an iterative scan gives up in the end. When it comes back short, few rows pass, and a scan is cheap.
            if len(rows) < limit:
                rows = await connection.fetch(f"{select} ORDER BY cosine DESC LIMIT {limit:d}", *sql.parameters)
            return list(rows)

    @asynccontextmanager
    async def transaction(self, settings: str = "") -> AsyncIterator[Any]:
        async with self._opening:
            if not self._is_open:
                await self._pool
                self._is_open = True
        async with self._pool.acquire() as connection:
            try:
                await connection.execute(f"BEGIN; {_SETTINGS} {settings}")
                yield connection
                await connection.execute("COMMIT")
            except asyncio.CancelledError, GeneratorExit:
                # Otherwise the pool waits for the server to confirm the cancellation, which a hung one never does.
                connection.terminate()
                raise
            except asyncpg.PostgresError:
                # The first error is the one to report, also when it cost the connection.
                with suppress(asyncpg.PostgresError, asyncpg.InterfaceError, OSError):
                    await connection.execute("ROLLBACK")
                raise


def _at_least(setting: str, value: int) -> str:
    """For this transaction, unless the database's owner has set it higher."""
    current = f"nullif(current_setting('{setting}', true), '')::int"
    return f"SELECT set_config('{setting}', greatest({current}, {value:d})::text, true);"


async def _keep_session(connection: object) -> None:
    """Nothing here outlives a transaction, so the pool's reset would be a wasted round trip."""
