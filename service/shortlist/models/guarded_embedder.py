"""A configured embedder behind its breakers and cache."""

from collections.abc import Sequence

from shortlist.models.cache import Cache, new_space
from shortlist.models.protocol import Embedder, Embeddings
from shortlist.models.settings import EmbedderSettings
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Guard, timed
from shortlist.telemetry import signals
from shortlist.values.collections import Collection, Fusion
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.results import Report
from shortlist.values.vectors import Matrix, Vector


class GuardedEmbedder:
    def __init__(
        self, name: str, embedder: Embedder, settings: EmbedderSettings, fusion: Fusion, cache: Cache[Vector]
    ) -> None:
        self.name = name
        self.embedder = embedder
        self.configured_dimensions = settings.dimensions
        self.default_fusion = fusion
        self._cache, self._cache_space = cache, new_space()
        self.settings = settings
        in_process = settings.kind == "local"
        self.guard = Guard("embed", name, settings.breaker, in_process=in_process)
        # A bulk write that exhausts a quota must not open the breaker that queries depend on.
        self._ingest_guard = Guard("ingest", name, settings.breaker, in_process=in_process)
        self._span_name = f"embeddings {embedder.model}"
        self._attributes = {
            signals.OPERATION: "embeddings",
            signals.OPENINFERENCE_KIND: "EMBEDDING",
            signals.PROVIDER: settings.kind,
            signals.MODEL: embedder.model,
        }

    def retire(self) -> None:
        self.guard.retire()
        self._ingest_guard.retire()

    async def close(self) -> None:
        await self.embedder.close()

    async def embed_query(self, collection: Collection, query: str, caller: Caller, report: Report) -> Vector:
        keys = self._cache.keys((caller.tenant, self._cache_space, str(collection.dimensions)), [query])
        [vector] = self._cache.get(keys, caller) or [None]
        attributes: signals.Attributes = {**self._attributes, signals.CACHE_HITS: int(vector is not None)}
        with (
            timed(report, "embed"),
            self.guard.attempt(
                self._span_name, attributes, None, caller.deadline, cached=vector is not None
            ) as attempt,
        ):
            if vector is None:
                if caller.is_hurried:
                    raise DependencyError(Reason.OVERLOADED, "the server is too busy to embed the query")
                embeddings = await self.embedder.embed_query(query, caller)
                _check_dimensions(collection, embeddings)
                self.guard.count_tokens(attempt, embeddings.tokens)
                report.embed_tokens += embeddings.tokens
                vector = embeddings.vectors[0]
                if keys:
                    self._cache.put(keys[0], vector)
        return vector

    async def embed_passages(self, collection: Collection, texts: Sequence[str], caller: Caller) -> Matrix:
        with self._ingest_guard.attempt(self._span_name, self._attributes, None, caller.deadline) as attempt:
            embeddings = await self.embedder.embed_passages(texts, caller)
            _check_dimensions(collection, embeddings)
            self._ingest_guard.count_tokens(attempt, embeddings.tokens)
        return embeddings.vectors


def _check_dimensions(collection: Collection, embeddings: Embeddings) -> None:
    if collection.dimensions not in (0, made := embeddings.vectors.shape[1]):
        raise DependencyError(Reason.BAD_REPLY, f"its vectors have {made} dimensions, not {collection.dimensions}")
