"""What the two engines' clients have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar
from urllib.parse import quote

from shortlist.stores.engines.failures import http_failure
from shortlist.stores.engines.protocol import Metric
from shortlist.values.errors import DependencyError, Reason

Json = dict[str, Any]

MIN_KNN_CANDIDATES = 128
RESULT_WINDOW = 10_000

_CLAUSE_LIMIT_ERRORS = ("too_many_clauses", "too_many_nested_clauses")


class LuceneClient(ABC):
    """An `EngineClient` for the REST API that both engines share."""

    system: str
    index_settings: ClassVar[Json] = {}

    @abstractmethod
    async def request(self, method: str, path: str, body: Json | bytes | None = None, **params: str) -> Any:
        """Bytes are newline-delimited JSON."""

    @abstractmethod
    def status_of(self, error: Exception) -> int | None: ...

    @abstractmethod
    def vector_mapping(self, dimensions: int) -> Json: ...

    @abstractmethod
    def vector_schema(self, mapping: Json) -> tuple[int | None, Metric]: ...

    @abstractmethod
    def knn(self, field: str, vector: list[float], limit: int, where: Json) -> Json:
        """The part of a search's body that finds the nearest within `where`."""

    def cosine_script(self, field: str, vector: list[float]) -> Json | None:
        """A script that scores a document by its cosine plus one, for an engine whose kNN may refuse a filter."""
        return None

    @abstractmethod
    def failure(self, error: Exception) -> DependencyError | None: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def version(self) -> str:
        nodes = await self.request("GET", "/_cat/nodes", h="version", format="json")
        return f"version {nodes[0]['version']}"

    async def request_unless(
        self, statuses: Sequence[int], method: str, path: str, body: Json | None = None, **params: str
    ) -> Any:
        """None when the engine answers with one of these statuses."""
        try:
            return await self.request(method, path, body, **params)
        except Exception as error:
            if self.status_of(error) not in statuses:
                raise
            return None

    async def search(self, index: str, body: Json, **params: str) -> Any:
        body = {"track_total_hits": False} | body
        params["allow_partial_search_results"] = "false"
        return whole(await self.request("POST", path_of(index, "_search"), body, **params))

    async def hits(self, index: str, body: Json, **params: str) -> list[Json]:
        return list((await self.search(index, body, **params))["hits"]["hits"])

    async def count(self, index: str, query: Json) -> int:
        reply = await self.search(index, {"query": query, "size": 0, "track_total_hits": True})
        return int(reply["hits"]["total"]["value"])


def refusal(status: int, kind: str, body: object) -> DependencyError:
    """OpenSearch answers 500 to a query that is too large, which is still the caller's fault."""
    if any(f"'type': '{error}'" in str(body) for error in _CLAUSE_LIMIT_ERRORS):
        return DependencyError(Reason.REJECTED, "the query and its filter are over the engine's limit on clauses")
    return http_failure(status, kind)


def whole(reply: Any) -> Any:
    if reply["timed_out"] or reply["_shards"]["failed"]:
        raise DependencyError(Reason.UNAVAILABLE, "some of its shards did not answer")
    return reply


def path_of(index: str, endpoint: str) -> str:
    return f"/{quote(index, safe=',*')}/{endpoint}"


def cosine_of(score: float, metric: Metric) -> float:
    """Undoes the engine's mapping of each measure to positive scores, taking vectors to have unit length."""
    if metric == "l2":
        return 1 - (1 / score - 1) / 2
    if metric == "dot":
        return score - 1 if score >= 1 else 1 - 1 / score
    return 2 * score - 1
