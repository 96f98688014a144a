"""The one place where everything is wired together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from loky import cpu_count

from shortlist import data_folder
from shortlist.config import Config
from shortlist.gate.auth import Keyring
from shortlist.gate.calls import Gate, Service
from shortlist.gate.index_service import IndexService
from shortlist.gate.retrieval_service import RetrievalService
from shortlist.gate.settings import refuse_open_access
from shortlist.models.built_in import default_fusion
from shortlist.models.local.embedder import LocalEmbedder
from shortlist.models.local.reranker import LocalReranker
from shortlist.models.local.workers import Workers
from shortlist.models.protocol import Embedder, Reranker, Score
from shortlist.models.remote.embedder import RemoteEmbedder
from shortlist.models.remote.reranker import RemoteReranker
from shortlist.pipeline.cache import Cache
from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.embedding import GuardedEmbedder
from shortlist.pipeline.indexing import Indexer
from shortlist.pipeline.rerank_chain import GuardedReranker, RerankChain
from shortlist.pipeline.retrieve import Retriever
from shortlist.pipeline.storage import GuardedStore
from shortlist.resilience.admission import Admission
from shortlist.resilience.breaker import BreakerSettings
from shortlist.rpc.server import listening
from shortlist.stores.attached.store import AttachedStore
from shortlist.stores.embedded.store import EmbeddedStore
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.store import EngineStore
from shortlist.values.collections import EMBEDDED_STORE, NO_EMBEDDER
from shortlist.values.errors import EmbedderMismatchError
from shortlist.values.vectors import Vector

log = logging.getLogger(__name__)


@asynccontextmanager
async def running(config: Config, *, private_key: str = "") -> AsyncIterator[data_folder.Notice]:
    """Serves until the block ends, and yields where.

    With a `private_key`, it is one command's own server: that key alone opens it, and no model is loaded unasked.
    """
    keyring = Keyring({}, private_key) if private_key else Keyring(config.keys)
    refuse_open_access(config.server, keyring)
    async with AsyncExitStack() as stack:
        workers = start_workers(config, stack)
        embedders, rerankers = _guarded_embedders(config, workers, stack), _guarded_rerankers(config, workers, stack)
        stack.enter_context(data_folder.owning(config.data_dir))
        catalog = Catalog(
            await _guarded_stores(config, embedders, stack), embedders, config.defaults.store, config.defaults.embedder
        )
        chain = RerankChain(rerankers, config.rerank.chain)
        services: list[Service] = [
            RetrievalService(Retriever(catalog, chain), chain, trace_text=config.telemetry.trace_text),
            IndexService(catalog, Indexer(catalog), chain),
        ]
        gates = [Gate(service, keyring, Admission(config.server.max_in_flight)) for service in services]
        address, http_address = await stack.enter_async_context(_fronts(config, gates, keyring))
        certificate = str(config.server.tls_cert.absolute()) if config.server.tls_cert else ""
        notice = data_folder.Notice(address, private_key, certificate, http_address)
        with suppress(OSError):  # A full disk must not stop the server from answering queries.
            data_folder.post_notice(config.data_dir, notice)
        if not private_key:
            stack.callback(asyncio.create_task(_warm_up(config, catalog, chain)).cancel)
        yield notice


@asynccontextmanager
async def _fronts(config: Config, gates: Sequence[Gate], keyring: Keyring) -> AsyncIterator[tuple[str, str]]:
    """The gRPC address, and the HTTP one if there is any. Both stop together, so they share one period of grace."""
    grpc_front, http_front = AsyncExitStack(), AsyncExitStack()
    try:
        address, http_address = await grpc_front.enter_async_context(listening(config.server, gates)), ""
        if config.server.http_listen:
            from shortlist.http.server import serving_http

            front = serving_http(config.server, gates, keyring, list(config.rerankers))
            http_address = await http_front.enter_async_context(front)
        yield address, http_address
    finally:
        await asyncio.gather(grpc_front.aclose(), http_front.aclose())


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


def _guarded_embedders(config: Config, workers: Workers, stack: AsyncExitStack) -> dict[str, GuardedEmbedder]:
    cache = Cache[Vector]("query_vectors", config.cache.query_vectors * config.cache.enabled)
    guarded = {}
    for name, settings in config.embedders.items():
        embedder = make_embedder(name, config, workers)
        stack.push_async_callback(embedder.close)
        guarded[name] = GuardedEmbedder(name, embedder, settings, default_fusion(settings.model), cache)
    return guarded


def _guarded_rerankers(config: Config, workers: Workers, stack: AsyncExitStack) -> dict[str, GuardedReranker]:
    cache = Cache[Score]("rerank_scores", config.cache.rerank_scores * config.cache.enabled)
    guarded = {}
    for name, settings in config.rerankers.items():
        reranker = make_reranker(name, config, workers)
        stack.push_async_callback(reranker.close)
        guarded[name] = GuardedReranker(name, reranker, settings, cache)
    return guarded


async def _guarded_stores(
    config: Config, embedders: dict[str, GuardedEmbedder], stack: AsyncExitStack
) -> dict[str, GuardedStore]:
    embedded = await asyncio.to_thread(EmbeddedStore, config.data_dir)
    stack.push_async_callback(embedded.close)
    stores = {EMBEDDED_STORE: GuardedStore(EMBEDDED_STORE, embedded, BreakerSettings())}
    connections = {name: EngineConnection(name, settings) for name, settings in config.stores.items()}
    for connection in connections.values():
        stack.push_async_callback(connection.client.close)
    for name, attached in config.attached.items():
        space = embedders[attached.embedder].embedder.vector_space if attached.embedder in embedders else ""
        store = AttachedStore(name, attached, connections, space)
        stores[store.name] = GuardedStore(store.name, store, config.stores[attached.sources[0].store].breaker)
    for name, connection in connections.items():
        stores[name] = GuardedStore(name, EngineStore(name, connection), config.stores[name].breaker)
    return stores


async def _warm_up(config: Config, catalog: Catalog, chain: RerankChain) -> None:
    """Starts loading the models that the configured chain and the existing collections need."""
    rerankers = chain.select("") if config.rerank.chain else []
    for collection in (await catalog.collections()).collections:
        rerankers += chain.select("", collection.language)
        try:
            if collection.embedder != NO_EMBEDDER:
                catalog.embedder_of(collection).embedder.warm_up()
        except EmbedderMismatchError as error:
            log.error("%s", error, extra={"topic": collection.name})
    for guarded in rerankers:
        guarded.reranker.warm_up()
