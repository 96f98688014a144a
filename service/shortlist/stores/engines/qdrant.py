"""Qdrant: dense vectors, and BM25 as sparse vectors whose IDF the server keeps."""

import math
import ssl
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from shortlist.resilience.turns import in_turns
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
    connection_failure,
    http_failure,
    value_at,
)
from shortlist.stores.engines.qdrant_filters import ORDERED, ORDERED_FIELD, ordered_payload, translate
from shortlist.stores.engines.settings import NATIVE_ID, EngineSettings
from shortlist.stores.facets import FACETS, digest
from shortlist.stores.protocol import Matches
from shortlist.text.terms import MAX_QUERY_TERMS, query_terms
from shortlist.values import limits
from shortlist.values.errors import DependencyError
from shortlist.values.filters import Filter
from shortlist.values.steps import map_steps
from shortlist.values.vectors import Vector

# BM25's parameters. A weight is fixed when its document is written, so the usual length has to be assumed.
_K1, _B, _USUAL_TERMS = 1.2, 0.75, 256
_SEARCH = models.SearchParams(hnsw_ef=128)
_MAX_TENANTS = 1_000_000
_METRICS: dict[models.Distance, Metric] = {
    models.Distance.COSINE: "cosine",
    models.Distance.DOT: "dot",
    models.Distance.EUCLID: "l2",
}


class Qdrant:
    system = "qdrant"
    writes_atomically = False

    def __init__(self, settings: EngineSettings) -> None:
        self._directory = f"{settings.prefix}_collections"
        self._metrics: dict[tuple[str, str], Metric] = {}
        self._is_local = settings.url.startswith("file:")
        if self._is_local:
            self._client = AsyncQdrantClient(path=unquote(urlsplit(settings.url).path))
            return
        self._client = AsyncQdrantClient(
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
        if isinstance(error, UnexpectedResponse | ResourceExhaustedResponse):
            return http_failure(getattr(error, "status_code", None) or 429)
        return connection_failure(error.source) if isinstance(error, ResponseHandlingException) else None

    async def version(self) -> str:
        return (
            f"local mode of qdrant-client {version('qdrant-client')}"
            if self._is_local
            else f"version {(await self._client.info()).version}"
        )

    async def close(self) -> None:
        await self._client.close()

    async def shape(self, index: Index) -> Shape:
        vectors = (await self._client.get_collection(index.name)).config.params.vectors
        found = (vectors if isinstance(vectors, dict) else {"": vectors}).get(index.vector_field)
        return Shape(None, found.size, _METRICS.get(found.distance, "other")) if found else Shape(None)

    async def count(self, index: Index, where: Filter) -> int:
        return (await self._client.count(index.name, translate(index, where), exact=True)).count

    async def select(self, index: Index, where: Filter, fields: Sequence[str], limit: int) -> list[Row]:
        return await self._scroll(index, translate(index, where), fields, limit, "")

    async def search_text(self, index: Index, where: Filter, query: str, limit: int) -> Matches:
        terms = dict(query_terms(query).most_common(MAX_QUERY_TERMS))
        return await self._nearest(index, where, _sparse(terms), WORDS, limit) if terms else []

    async def search_vector(self, index: Index, where: Filter, vector: Vector, limit: int) -> Matches:
        key = (index.name, index.vector_field)
        if key not in self._metrics:
            self._metrics[key] = (await self.shape(index)).metric
        found = await self._nearest(index, where, vector.tolist(), index.vector_field, limit)
        # For the other measures the score is a distance.
        return found if self._metrics[key] in ("cosine", "dot") else [(id_, 1 - far**2 / 2) for id_, far in found]

    async def saved_collections(self) -> dict[str, str]:
        if not await self._client.collection_exists(self._directory):
            return {}
        rows = await self._scroll(Index(self._directory), None, [NAME, BODY], limits.COLLECTIONS, "")
        return {row[NAME]: row[BODY] for row in rows}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        """The write is conditional, and only reading it back tells whether it took."""
        point = str(UUID(digest(name)))
        unchanged: list[Any] = [models.HasIdCondition(has_id=[point])]
        unchanged.append(models.FieldCondition(key=BODY, match=models.MatchValue(value=old or "")))
        if not await self._client.collection_exists(self._directory):
            await self._create(self._directory)
        if new is None:
            await self._client.delete(self._directory, models.Filter(must=unchanged))
        else:
            record = models.PointStruct(id=point, vector={}, payload={NAME: name, BODY: new})
            await self._client.upsert(self._directory, [record], update_filter=models.Filter(must=unchanged))
        return (await self.saved_collections()).get(name) == new

    async def create_index(self, index: Index) -> None:
        await self._create(
            index.name, sparse_vectors_config={WORDS: models.SparseVectorParams(modifier=models.Modifier.IDF)}
        )
        if self._is_local:
            return
        keyword, by_tenant = (
            models.PayloadSchemaType.KEYWORD,
            models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
        )
        await self._client.create_payload_index(index.name, TENANT, by_tenant)
        for field in (FACETS, f"{ORDERED}[].{ORDERED_FIELD}"):
            await self._client.create_payload_index(index.name, field, keyword)

    async def add_vectors(self, index: Index, dimensions: int) -> None:
        if (await self.shape(index)).dimensions is None:
            dense = models.DenseVectorConfig(size=dimensions, distance=models.Distance.DOT)
            await self._client.create_vector_name(index.name, VECTOR, models.DenseVectorNameConfig(dense=dense))

    async def drop_index(self, index: Index) -> None:
        await self._client.delete_collection(index.name)

    async def write(self, index: Index, records: Sequence[Record]) -> None:
        points = await in_turns(map_steps(_point, records), records[0].tenant)
        await self._client.upsert(index.name, points, wait=True)

    async def delete(self, index: Index, where: Filter) -> int:
        """Qdrant does not say how many it deleted, so they are counted first."""
        count = await self.count(index, where)
        await self._client.delete(index.name, translate(index, where), wait=True)
        return count

    async def page(self, index: Index, where: Filter, after: str, limit: int) -> list[Row]:
        return await self._scroll(index, translate(index, where), [KEY, NAME], limit, after)

    async def tenants(self, index: Index, where: Filter) -> list[str]:
        facet = await self._client.facet(index.name, TENANT, translate(index, where), limit=_MAX_TENANTS, exact=True)
        return [str(hit.value) for hit in facet.hits if hit.count]

    async def snapshot(self, index: Index) -> AsyncIterator[list[Row]]:
        """Not of one moment: a scroll sees the writes made while it runs."""
        after = ""
        while rows := await self._scroll(index, None, [KEY, NAME, TENANT, BODY, VECTOR], 100, after):
            yield rows
            after = rows[-1][KEY]

    async def _create(self, name: str, **settings: Any) -> None:
        # Strict mode, on by default in Qdrant Cloud, refuses filters on fields that have no index.
        relaxed = models.StrictModeConfig(enabled=False)
        await self._client.create_collection(name, vectors_config={}, strict_mode_config=relaxed, **settings)

    async def _scroll(
        self, index: Index, where: models.Filter | None, fields: Sequence[str], limit: int, after: str
    ) -> list[Row]:
        points, _ = await self._client.scroll(
            index.name,
            where,
            limit,
            # An offset is inclusive.
            offset=str(UUID(int=min(int(after, 16) + 1, 2**128 - 1))) if after else None,
            with_payload=_payload_fields(fields),
            with_vectors=not index.mapping and VECTOR in fields,
        )
        return [{field: _field(index, point, field) for field in fields} for point in points]

    async def _nearest(self, index: Index, where: Filter, query: Any, using: str, limit: int) -> Matches:
        reply = await self._client.query_points(
            index.name,
            query,
            using or None,
            query_filter=translate(index, where),
            search_params=None if self._is_local else _SEARCH,
            limit=limit,
            with_payload=_payload_fields([index.id_field]),
        )
        return [(str(_field(index, point, index.id_field)), point.score) for point in reply.points]


def _payload_fields(fields: Sequence[str]) -> list[str] | bool:
    return list({field.partition(".")[0] for field in fields if field != NATIVE_ID}) or False


def _field(index: Index, point: models.Record | models.ScoredPoint, field: str) -> Any:
    if field == NATIVE_ID:
        return point.id
    if not index.mapping and field == KEY:
        return UUID(str(point.id)).hex
    if not index.mapping and field == VECTOR:
        return point.vector.get(VECTOR) if isinstance(point.vector, dict) else None
    return value_at(point.payload, field)


def _point(record: Record) -> models.PointStruct:
    damping = _K1 * (1 - _B + _B * len(record.words) / _USUAL_TERMS)
    weights = {word: count * (_K1 + 1) / (count + damping) for word, count in Counter(record.words).items()}
    vectors: dict[str, Any] = {WORDS: _sparse(weights)} | (
        {} if record.vector is None else {VECTOR: record.vector.tolist()}
    )
    payload = {NAME: record.name, TENANT: record.tenant, BODY: record.body, FACETS: record.facets}
    return models.PointStruct(
        id=str(UUID(record.key)), vector=vectors, payload=payload | {ORDERED: ordered_payload(record.facets)}
    )


def _sparse(weights: Mapping[str, float]) -> models.SparseVector:
    """Indices are 32 bits, and must be distinct."""
    hashed = {zlib.crc32(term.encode()): weight for term, weight in weights.items()}
    return models.SparseVector(indices=list(hashed), values=list(hashed.values()))
