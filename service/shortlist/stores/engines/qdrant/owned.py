"""The collections that Shortlist makes: dense vectors, and BM25 as sparse vectors whose IDF the server keeps."""

import re
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any
from uuid import UUID

from qdrant_client import models

from shortlist.stores.engines.protocol import (
    BM25_B,
    BM25_K1,
    BODY,
    KEY,
    NAME,
    TENANT,
    VECTOR,
    WORDS,
    EncodedRecord,
    Fields,
    Record,
)
from shortlist.stores.engines.qdrant.client import QdrantClient
from shortlist.stores.engines.qdrant.filters import translate
from shortlist.stores.engines.qdrant.term_ranges import FIRST_CHUNK, ORDERED, ORDERED_FIELD, ordered_payload, term_range
from shortlist.stores.facets import FACETS, digest
from shortlist.stores.protocol import Matches
from shortlist.values import limits
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.filters import Filter
from shortlist.values.vectors import Vector

# A BM25 weight is fixed when its document is written, so the usual length has to be assumed.
_USUAL_TERMS = 256
_MAX_TENANTS = 1_000_000
# The first that can add a named vector to a collection.
_MIN_VERSION = (1, 18)
_PAYLOAD_INDEXES: dict[str, Any] = {
    TENANT: models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
    FACETS: models.PayloadSchemaType.KEYWORD,
    f"{ORDERED}[].{ORDERED_FIELD}": models.PayloadSchemaType.KEYWORD,
    f"{ORDERED}[].{FIRST_CHUNK}": models.IntegerIndexParams(
        type=models.IntegerIndexType.INTEGER, lookup=False, range=True
    ),
}


class OwnedCollections:
    def __init__(self, client: QdrantClient, prefix: str) -> None:
        self._client = client
        self._api = client.api
        self._registry = f"{prefix}_collections"

    async def saved_collections(self) -> dict[str, str]:
        if not await self._api.collection_exists(self._registry):
            return {}
        rows = await self._scroll(self._registry, None, [NAME, BODY], limits.COLLECTIONS)
        return {row[NAME]: row[BODY] for row in rows}

    async def swap_collection(self, name: str, old: str | None, new: str | None) -> bool:
        """The write is conditional, and only reading it back tells whether it took."""
        id_ = str(UUID(digest(name)))
        has_old_settings = models.FieldCondition(key=BODY, match=models.MatchValue(value=old or ""))
        unchanged = models.Filter(must=[models.HasIdCondition(has_id=[id_]), has_old_settings])
        point = models.PointStruct(id=id_, vector={}, payload={NAME: name, BODY: new})
        if not await self._api.collection_exists(self._registry):
            await self._create(self._registry)
        if new is None:
            await self._api.delete(self._registry, unchanged)
        elif old is None:
            await self._api.upsert(self._registry, [point], update_mode=models.UpdateMode.INSERT_ONLY)
        else:
            # A filter alone would let a point that was deleted meanwhile be inserted again.
            mode = models.UpdateMode.UPDATE_ONLY
            await self._api.upsert(self._registry, [point], update_filter=unchanged, update_mode=mode)
        return (await self.saved_collections()).get(name) == new

    async def create_index(self, index: str) -> None:
        await self._require_recent_server()
        await self._create(
            index, sparse_vectors_config={WORDS: models.SparseVectorParams(modifier=models.Modifier.IDF)}
        )
        if not self._client.is_local:
            for field, schema in _PAYLOAD_INDEXES.items():
                await self._api.create_payload_index(index, field, schema)

    async def add_vectors(self, index: str, dimensions: int) -> None:
        if await self._client.vector_params(index, VECTOR) is None:
            await self._require_recent_server()
            dense = models.DenseVectorConfig(size=dimensions, distance=models.Distance.DOT)
            await self._api.create_vector_name(index, VECTOR, models.DenseVectorNameConfig(dense=dense))

    async def drop_index(self, index: str) -> None:
        await self._api.delete_collection(index)

    def encode(self, record: Record) -> EncodedRecord:
        damping = BM25_K1 * (1 - BM25_B + BM25_B * len(record.words) / _USUAL_TERMS)
        weights = {word: count * (BM25_K1 + 1) / (count + damping) for word, count in Counter(record.words).items()}
        vectors: dict[str, Any] = {WORDS: _sparse(weights)}
        if record.vector is not None:
            vectors[VECTOR] = record.vector.tolist()
        payload = {NAME: record.name, TENANT: record.tenant, BODY: record.body, FACETS: record.facets}
        point = models.PointStruct(
            id=str(UUID(record.key)), vector=vectors, payload=payload | {ORDERED: ordered_payload(record.facets)}
        )
        return EncodedRecord(point, len(point.model_dump_json().encode()))

    async def write(self, index: str, records: Sequence[EncodedRecord]) -> None:
        await self._api.upsert(index, [record.payload for record in records], wait=True)

    async def delete(self, index: str, where: Filter) -> int:
        """Qdrant does not say how many it deleted, so they are counted first."""
        count = await self.count(index, where)
        await self._api.delete(index, _translate(where), wait=True)
        return count

    async def count(self, index: str, where: Filter) -> int:
        return await self._client.count(index, _translate(where))

    async def select(self, index: str, where: Filter, fields: Sequence[str], limit: int) -> list[Fields]:
        return await self._scroll(index, _translate(where), fields, limit)

    async def page(self, index: str, where: Filter, after: str, limit: int) -> list[Fields]:
        return await self._scroll(index, _translate(where), [NAME], limit, after)

    async def tenants(self, index: str, where: Filter) -> list[str]:
        facet = await self._api.facet(index, TENANT, _translate(where), limit=_MAX_TENANTS, exact=True)
        return [str(hit.value) for hit in facet.hits if hit.count]

    async def snapshot(self, index: str) -> AsyncIterator[list[Fields]]:
        """Not of one moment: a scroll sees the writes made while it runs."""
        after = ""
        while rows := await self._scroll(index, None, [NAME, TENANT, BODY, VECTOR], 100, after):
            yield rows
            after = rows[-1][KEY]

    async def search_terms(self, index: str, where: Filter, terms: Mapping[str, int], limit: int) -> Matches:
        return await self._nearest(index, where, _sparse(terms), WORDS, limit)

    async def search_vector(self, index: str, where: Filter, vector: Vector, limit: int) -> Matches:
        return await self._nearest(index, where, vector.tolist(), VECTOR, limit)

    async def _require_recent_server(self) -> None:
        if self._client.is_local:
            return
        version = (await self._api.info()).version
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_VERSION:
            raise DependencyError(Reason.REJECTED, f"it is Qdrant {version}, and collections need 1.18 or later")

    async def _create(self, name: str, **settings: Any) -> None:
        # Strict mode, on by default in Qdrant Cloud, refuses filters on fields that have no index.
        relaxed = models.StrictModeConfig(enabled=False)
        await self._api.create_collection(name, vectors_config={}, strict_mode_config=relaxed, **settings)

    async def _scroll(
        self, index: str, where: models.Filter | None, fields: Sequence[str], limit: int, after: str = ""
    ) -> list[Fields]:
        """Each row has its KEY as well."""
        # An offset is inclusive.
        offset = str(UUID(int=min(int(after, 16) + 1, 2**128 - 1))) if after else None
        points, _ = await self._api.scroll(
            index, where, limit, offset=offset, with_payload=list(fields), with_vectors=VECTOR in fields
        )
        return list(map(_fields, points))

    async def _nearest(self, index: str, where: Filter, query: Any, using: str, limit: int) -> Matches:
        points = await self._client.nearest(index, _translate(where), query, using, [NAME], limit)
        return [((point.payload or {})[NAME], point.score) for point in points]


def _translate(condition: Filter) -> models.Filter:
    return translate(condition, KEY, term_range)


def _fields(point: models.Record) -> Fields:
    vector = point.vector.get(VECTOR) if isinstance(point.vector, dict) else None
    return {**(point.payload or {}), KEY: UUID(str(point.id)).hex, VECTOR: vector}


def _sparse(weights: Mapping[str, float]) -> models.SparseVector:
    """Indices are 32 bits, and must be distinct."""
    hashed = {zlib.crc32(term.encode()): weight for term, weight in weights.items()}
    return models.SparseVector(indices=list(hashed), values=list(hashed.values()))
