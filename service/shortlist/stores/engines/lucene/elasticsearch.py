"""Elasticsearch 8 and later."""

import logging
from functools import partial
from typing import Any

import elasticsearch

from shortlist.stores.engines.failures import connection_failure
from shortlist.stores.engines.lucene.attached import attach
from shortlist.stores.engines.lucene.client import MIN_KNN_CANDIDATES, Json, LuceneClient, refusal
from shortlist.stores.engines.lucene.owned import OwnedLuceneIndexes
from shortlist.stores.engines.protocol import Engine, Metric
from shortlist.stores.engines.settings import EngineSettings
from shortlist.values.errors import DependencyError

# `dot_product` takes only unit vectors, and is scored as cosine is.
_METRICS: dict[str, Metric] = {"cosine": "cosine", "dot_product": "cosine", "max_inner_product": "dot", "l2_norm": "l2"}


def open_engine(settings: EngineSettings) -> Engine:
    client = ElasticsearchClient(settings)
    return Engine(client, OwnedLuceneIndexes(client, settings.prefix), partial(attach, client))


class ElasticsearchClient(LuceneClient):
    system = "elasticsearch"

    def __init__(self, settings: EngineSettings) -> None:
        logging.getLogger("elastic_transport").setLevel(logging.CRITICAL)
        options: Json = {"api_key": settings.api_key, "ca_certs": settings.ca_file and str(settings.ca_file)}
        if settings.username:
            options["basic_auth"] = (settings.username, settings.password)
        self._client = elasticsearch.AsyncElasticsearch(
            settings.url,
            request_timeout=settings.write_timeout_ms / 1000,
            max_retries=0,
            meta_header=False,
            connections_per_node=2 * settings.max_concurrency,
            **{name: value for name, value in options.items() if value},
        )
        # Shortlist makes its own span for each call; the client's can be set to hold the query's text.
        self._client._otel.enabled = False

    async def request(self, method: str, path: str, body: Json | bytes | None = None, **params: str) -> Any:
        headers = {"accept": "application/json"}
        if body is not None:
            headers["content-type"] = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        return (await self._client.perform_request(method, path, params=params, headers=headers, body=body)).body

    async def close(self) -> None:
        await self._client.close()

    def status_of(self, error: Exception) -> int | None:
        return error.status_code if isinstance(error, elasticsearch.ApiError) else None

    def failure(self, error: Exception) -> DependencyError | None:
        if isinstance(error, elasticsearch.ApiError):
            return refusal(error.status_code, error.error, error.body)
        return connection_failure(error) if isinstance(error, elasticsearch.TransportError) else None

    def vector_mapping(self, dimensions: int) -> Json:
        # Unquantised, or scores would not be cosines.
        return {"type": "dense_vector", "dims": dimensions, "similarity": "cosine", "index_options": {"type": "hnsw"}}

    def vector_schema(self, mapping: Json) -> tuple[int | None, Metric]:
        return mapping.get("dims"), _METRICS.get(mapping.get("similarity", "cosine"), "other")

    def knn(self, field: str, vector: list[float], limit: int, where: Json) -> Json:
        candidates = max(limit, MIN_KNN_CANDIDATES)
        return {
            "knn": {"field": field, "query_vector": vector, "k": limit, "num_candidates": candidates, "filter": where}
        }
