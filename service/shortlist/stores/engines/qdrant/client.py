"""The calls that owned and attached collections share."""

import math
import re
import ssl
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit

from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from shortlist.stores.engines.failures import connection_failure, http_failure
from shortlist.stores.engines.settings import EngineSettings
from shortlist.values.errors import DependencyError, Reason

_SEARCH = models.SearchParams(hnsw_ef=128)
_MISSING_INDEX = re.compile(rb'Index required but not found for \\?"([\w.\[\]-]{1,100})')
_OTHER_STRICT_MODE_ERRORS = (b"Limit exceeded", b"Exact search disabled", b"limit reached")


class QdrantClient:
    """`api` is the library's own client. `is_local` when that keeps the data itself, in a folder."""

    system = "qdrant"

    def __init__(self, settings: EngineSettings) -> None:
        self.is_local = settings.url.startswith("file:")
        if self.is_local:
            self.api = AsyncQdrantClient(path=unquote(urlsplit(settings.url).path))
            return
        self.api = AsyncQdrantClient(
            url=settings.url,
            port=None,
            api_key=settings.api_key,
            timeout=math.ceil(settings.write_timeout_ms / 1000),
            check_compatibility=False,
            # More than calls can ever use: httpx's pool leaks connections when waiting requests are cancelled.
            pool_size=4 * settings.max_concurrency,
            verify=ssl.create_default_context(cafile=settings.ca_file),
        )

    def failure(self, error: Exception) -> DependencyError | None:
        if isinstance(error, ResourceExhaustedResponse):
            return http_failure(429)
        if isinstance(error, UnexpectedResponse):
            return _strict_mode_failure(error.content) or http_failure(error.status_code or 500)
        return connection_failure(error.source) if isinstance(error, ResponseHandlingException) else None

    async def version(self) -> str:
        if self.is_local:
            return f"local mode of qdrant-client {version('qdrant-client')}"
        return f"version {(await self.api.info()).version}"

    async def close(self) -> None:
        await self.api.close()

    async def vector_params(self, collection: str, name: str) -> models.VectorParams | None:
        """The unnamed vector's name is empty."""
        vectors = (await self.api.get_collection(collection)).config.params.vectors
        return (vectors if isinstance(vectors, dict) else {"": vectors}).get(name)

    async def count(self, collection: str, where: models.Filter) -> int:
        return (await self.api.count(collection, where, exact=True)).count

    async def nearest(
        self, collection: str, where: models.Filter, query: Any, using: str, payload: list[str], limit: int
    ) -> list[models.ScoredPoint]:
        reply = await self.api.query_points(
            collection,
            query,
            using or None,
            query_filter=where,
            search_params=None if self.is_local else _SEARCH,
            limit=limit,
            with_payload=payload or False,
        )
        return reply.points


def _strict_mode_failure(content: bytes) -> DependencyError | None:
    if missing := _MISSING_INDEX.search(content):
        return DependencyError(Reason.REJECTED, f"its strict mode needs a payload index on {missing[1].decode()!r}")
    if any(phrase in content for phrase in _OTHER_STRICT_MODE_ERRORS):
        return DependencyError(Reason.REJECTED, "the request is over a limit in the collection's strict_mode_config")
    return None
