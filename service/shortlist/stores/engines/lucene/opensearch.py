"""OpenSearch, with the Lucene engine of its k-NN plugin."""

import logging
from functools import partial
from typing import Any, ClassVar

import opensearchpy

from shortlist.stores.engines.failures import connection_failure
from shortlist.stores.engines.lucene.attached import attach
from shortlist.stores.engines.lucene.client import MIN_KNN_CANDIDATES, Json, LuceneClient, refusal
from shortlist.stores.engines.lucene.owned import OwnedLuceneIndexes
from shortlist.stores.engines.protocol import Engine, Metric
from shortlist.stores.engines.settings import EngineSettings
from shortlist.values.errors import DependencyError

_METRICS: dict[str, Metric] = {"cosinesimil": "cosine", "innerproduct": "dot", "l2": "l2"}


def open_engine(settings: EngineSettings) -> Engine:
    client = OpenSearchClient(settings)
    return Engine(client, OwnedLuceneIndexes(client, settings.prefix), partial(attach, client))


class OpenSearchClient(LuceneClient):
    system = "opensearch"
    index_settings: ClassVar[Json] = {"index.knn": True}

    def __init__(self, settings: EngineSettings) -> None:
        # The client logs each failed request, with its body.
        for logger in ("opensearch", "opensearchpy.trace"):
            logging.getLogger(logger).disabled = True
        self._client = opensearchpy.AsyncOpenSearch(
            [settings.url],
            http_auth=(settings.username, settings.password) if settings.username else None,
            headers={"authorization": f"Bearer {settings.api_key}"} if settings.api_key else None,
            ca_certs=str(settings.ca_file) if settings.ca_file else None,
            timeout=settings.write_timeout_ms / 1000,
            max_retries=0,
            maxsize=2 * settings.max_concurrency,
        )

    async def request(self, method: str, path: str, body: Json | bytes | None = None, **params: str) -> Any:
        return await self._client.transport.perform_request(method, path, params=params, body=body)

    async def close(self) -> None:
        await self._client.close()

    def status_of(self, error: Exception) -> int | None:
        status = error.status_code if isinstance(error, opensearchpy.TransportError) else None
        return status if isinstance(status, int) else None

    def failure(self, error: Exception) -> DependencyError | None:
        if not isinstance(error, opensearchpy.OpenSearchException):
            return None
        status = self.status_of(error)
        return refusal(status, str(error.args[1]), error.args[2:]) if status else connection_failure(error)

    def vector_mapping(self, dimensions: int) -> Json:
        method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
        return {"type": "knn_vector", "dimension": dimensions, "method": method}

    def vector_schema(self, mapping: Json) -> tuple[int | None, Metric]:
        space = mapping.get("space_type") or mapping.get("method", {}).get("space_type", "l2")
        return mapping.get("dimension"), _METRICS.get(space, "other")

    def knn(self, field: str, vector: list[float], limit: int, where: Json) -> Json:
        return {"query": {"knn": {field: {"vector": vector, "k": max(limit, MIN_KNN_CANDIDATES), "filter": where}}}}

    def cosine_script(self, field: str, vector: list[float]) -> Json:
        source = "1.0 + cosineSimilarity(params.vector, doc[params.field])"
        return {"source": source, "params": {"vector": vector, "field": field}}
