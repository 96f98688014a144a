"""A Qdrant collection that something else fills."""

from qdrant_client import models

from shortlist.stores.engines.protocol import Fields, IndexSchema, Metric, ScoredFields, named_bounds, value_at
from shortlist.stores.engines.qdrant.client import QdrantClient
from shortlist.stores.engines.qdrant.filters import translate
from shortlist.stores.engines.settings import NATIVE_ID, SourceSettings
from shortlist.values.errors import DependencyError, InvalidArgumentError, Reason
from shortlist.values.filters import Filter, Range
from shortlist.values.vectors import Vector

_METRICS: dict[models.Distance, Metric] = {
    models.Distance.COSINE: "cosine",
    models.Distance.DOT: "dot",
    models.Distance.EUCLID: "l2",
}


async def attach(client: QdrantClient, source: SourceSettings) -> AttachedCollection:
    params = await client.vector_params(source.index, source.vector or "")
    schema = IndexSchema(None, params.size, _METRICS.get(params.distance, "other")) if params else IndexSchema(None)
    return AttachedCollection(client, source, schema)


class AttachedCollection:
    def __init__(self, client: QdrantClient, source: SourceSettings, schema: IndexSchema) -> None:
        self.schema = schema
        self._client = client
        self._source = source
        self._payload = list({field.partition(".")[0] for field in source.fields if field != NATIVE_ID})

    async def count(self, where: Filter) -> int:
        return await self._client.count(self._source.index, _translate(where))

    async def select(self, where: Filter, limit: int) -> list[Fields]:
        points, _ = await self._client.api.scroll(
            self._source.index, _translate(where), limit, with_payload=self._payload or False
        )
        return list(map(self._fields, points))

    async def search_text(self, where: Filter, query: str, limit: int) -> ScoredFields:
        raise DependencyError(Reason.REJECTED, "it is not known how this collection's terms were made")

    async def search_vector(self, where: Filter, vector: Vector, limit: int) -> ScoredFields:
        points = await self._client.nearest(
            self._source.index, _translate(where), vector.tolist(), self._source.vector or "", self._payload, limit
        )
        return [(self._fields(point), self._cosine(point.score)) for point in points]

    def _cosine(self, score: float) -> float:
        """For the other measures the score is a distance, here between unit vectors."""
        return score if self.schema.metric in ("cosine", "dot") else 1 - score**2 / 2

    def _fields(self, point: models.Record | models.ScoredPoint) -> Fields:
        return {
            field: point.id if field == NATIVE_ID else value_at(point.payload, field) for field in self._source.fields
        }


def _translate(condition: Filter) -> models.Filter:
    return translate(condition, NATIVE_ID, _native_range)


def _native_range(condition: Range) -> models.Filter:
    bounds = named_bounds(condition)
    try:
        bounded = models.DatetimeRange(**bounds) if condition.kind == "text" else models.Range(**bounds)
    except ValueError:
        raise InvalidArgumentError("Qdrant can only order text that is a date or a time", field="filter") from None
    return models.Filter(must=[models.FieldCondition(key=condition.field, range=bounded)])
