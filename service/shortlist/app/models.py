"""Makes the configured embedders and rerankers, and keeps those that a reload has not changed."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass

from loky import cpu_count

from shortlist.config import Config
from shortlist.models.built_in import default_fusion
from shortlist.models.cache import Cache
from shortlist.models.guarded_embedder import GuardedEmbedder
from shortlist.models.guarded_reranker import GuardedReranker
from shortlist.models.local.embedder import LocalEmbedder
from shortlist.models.local.reranker import LocalReranker
from shortlist.models.local.workers import Workers
from shortlist.models.protocol import Embedder, Reranker, Score
from shortlist.models.remote.embedder import RemoteEmbedder
from shortlist.models.remote.reranker import RemoteReranker
from shortlist.models.settings import EmbedderSettings, RerankerSettings
from shortlist.values.vectors import Vector

Guarded = GuardedEmbedder | GuardedReranker

# Longer than any call that may still be using a replaced provider's connections.
_CLOSE_AFTER_S = 3_600


@dataclass(frozen=True, slots=True)
class Models:
    embedders: Mapping[str, GuardedEmbedder]
    rerankers: Mapping[str, GuardedReranker]

    @property
    def all(self) -> set[Guarded]:
        return {*self.embedders.values(), *self.rerankers.values()}


class ModelMaker:
    """Owns every model that it has made, and closes each in the end."""

    def __init__(self, config: Config, workers: Workers) -> None:
        self._workers = workers
        self._vectors = Cache[Vector]("query_vectors", config.cache.query_vectors * config.cache.enabled)
        self._scores = Cache[Score]("rerank_scores", config.cache.rerank_scores * config.cache.enabled)
        self._made_from: dict[Guarded, object] = {}
        self._closing: dict[Guarded, asyncio.Task[None]] = {}

    def make(self, config: Config, old: Models | None = None) -> Models:
        embedders, rerankers = dict(old.embedders if old else {}), dict(old.rerankers if old else {})
        for name, embedding in config.embedders.items():
            recipe = _recipe(embedding, config)
            if name not in embedders or self._made_from[embedders[name]] != recipe:
                embedder, fusion = make_embedder(name, config, self._workers), default_fusion(embedding.model)
                embedders[name] = GuardedEmbedder(name, embedder, embedding, fusion, self._vectors)
                self._made_from[embedders[name]] = recipe
        for name, reranking in config.rerankers.items():
            recipe = _recipe(reranking, config)
            if name not in rerankers or self._made_from[rerankers[name]] != recipe:
                rerankers[name] = GuardedReranker(
                    name, make_reranker(name, config, self._workers), reranking, self._scores
                )
                self._made_from[rerankers[name]] = recipe
        return Models(
            {name: embedders[name] for name in config.embedders}, {name: rerankers[name] for name in config.rerankers}
        )

    def retire_all_but(self, in_use: Models) -> None:
        for model in self._made_from.keys() - in_use.all:
            del self._made_from[model]
            model.retire()
            if model.settings.kind != "local":
                self._closing[model] = asyncio.create_task(self._close_later(model))

    async def close(self) -> None:
        for task in self._closing.values():
            task.cancel()
        for model in [*self._made_from, *self._closing]:
            await model.close()

    async def _close_later(self, model: Guarded) -> None:
        await asyncio.sleep(_CLOSE_AFTER_S)
        del self._closing[model]
        await model.close()


def _recipe(settings: EmbedderSettings | RerankerSettings, config: Config) -> object:
    key = None if settings.kind == "local" else settings.read_api_key()
    return settings, key, config.rerank.max_queue_wait_s


def start_workers(config: Config, stack: AsyncExitStack) -> Workers:
    # Unlike os.cpu_count, this respects a container's CPU limit.
    workers = Workers(config.local.threads or cpu_count())
    stack.callback(workers.close)
    return workers


def make_embedder(name: str, config: Config, workers: Workers) -> Embedder:
    settings = config.embedders[name]
    if settings.kind == "local":
        return LocalEmbedder(settings, workers, config.local.cache_dir)
    return RemoteEmbedder(name, settings, config.rerank.max_queue_wait_s)


def make_reranker(name: str, config: Config, workers: Workers) -> Reranker:
    settings = config.rerankers[name]
    if settings.kind == "local":
        return LocalReranker(settings, workers, config.local.cache_dir, config.rerank.max_queue_wait_s)
    return RemoteReranker(name, settings, config.rerank.max_queue_wait_s)
