"""Puts a server together, from its stores and models to its fronts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from shortlist import data_folder
from shortlist.app.models import ModelMaker, Models, start_workers
from shortlist.app.reloading import Reloader
from shortlist.app.warming import warm_up
from shortlist.catalog import Catalog
from shortlist.config import Config
from shortlist.gate.auth import Keyring
from shortlist.gate.calls import Gate, Limits
from shortlist.gate.certificates import Certificates, read_identity
from shortlist.gate.file_service import FileService
from shortlist.gate.index_service import IndexService
from shortlist.gate.retrieval_service import RetrievalService
from shortlist.gate.settings import refuse_open_access
from shortlist.gate.uploads import Uploads
from shortlist.indexing.documents import Indexer
from shortlist.indexing.files.files import Files
from shortlist.indexing.migrations import migrate
from shortlist.indexing.reindex.reindexer import Reindexer
from shortlist.indexing.reindex.runner import Runner
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.pipeline.retrieve import Retriever
from shortlist.pipeline.thesauri import Thesauri
from shortlist.reading.pool import SandboxPool
from shortlist.resilience.admission import Admission
from shortlist.resilience.breaker import BreakerSettings
from shortlist.rpc.server import listening
from shortlist.stores.attached.store import AttachedStore
from shortlist.stores.embedded.store import EmbeddedStore
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.store import EngineStore
from shortlist.stores.guarded import GuardedStore
from shortlist.values.collections import EMBEDDED_STORE
from shortlist.values.limits import MIB


@dataclass(frozen=True, slots=True)
class Running:
    address: str
    http_address: str
    reloader: Reloader
    private_key: str

    async def reload(self, config: Config) -> None:
        await self.reloader.reload(config)
        self.post_notice()

    def post_notice(self) -> None:
        config = self.reloader.config
        certificate = str(config.server.tls_cert.absolute()) if config.server.tls_cert else ""
        notice = data_folder.Notice(self.address, self.private_key, certificate, self.http_address)
        with suppress(OSError):  # A full disk must not stop the server from answering queries.
            data_folder.post_notice(self.reloader.started_with.data_dir, notice)


@asynccontextmanager
async def running(config: Config, *, private_key: str = "") -> AsyncIterator[Running]:
    """Serves until the block ends.

    With a `private_key`, it is one command's own server: that key alone opens it, and no model is loaded unasked.
    """
    keyring = Keyring({}, private_key) if private_key else Keyring(config.keys)
    refuse_open_access(config.server, keyring)
    certificates = Certificates(read_identity(config.server))
    async with AsyncExitStack() as stack:
        maker = ModelMaker(config, start_workers(config, stack))
        stack.push_async_callback(maker.close)
        models = maker.make(config)
        stack.enter_context(data_folder.owning(config.data_dir))
        stores, attached = await _open_stores(config, models, stack)
        catalog, chain = Catalog(stores), RerankChain({}, [])
        reloader = Reloader(config, maker, models, keyring, certificates, catalog, chain, attached)
        queries = Admission(config.server.max_in_flight)
        runner = Runner(catalog, queries, resume=not private_key)
        stack.push_async_callback(_stop, asyncio.create_task(runner.watch()))
        thesauri, reindexer, shared, ready = (
            Thesauri(),
            Reindexer(catalog, runner),
            Limits(config.server),
            asyncio.Event(),
        )
        retrieval = RetrievalService(Retriever(catalog, chain, thesauri), chain, trace_text=config.telemetry.trace_text)
        indexer, sandboxes = Indexer(catalog, shared.message_bytes), SandboxPool()
        stack.callback(sandboxes.close_idle)
        files, uploads = (
            Files(catalog, indexer),
            Uploads(config.data_dir / "uploads.tmp", config.server.max_file_mib * MIB),
        )
        others = (
            IndexService(catalog, indexer, files, reindexer, chain, thesauri),
            FileService(catalog, files, uploads, sandboxes),
        )
        gates = [
            Gate(retrieval, keyring, queries, shared),
            *(Gate(service, keyring, Admission(config.server.max_in_flight), shared) for service in others),
        ]
        addresses = await stack.enter_async_context(_fronts(config, gates, keyring, certificates, chain, ready))
        server = Running(*addresses, reloader, private_key)
        server.post_notice()
        if not private_key:
            stack.push_async_callback(_stop, asyncio.create_task(warm_up(config, catalog, chain, thesauri, ready)))
            stack.push_async_callback(_stop, asyncio.create_task(migrate(catalog, reindexer)))
        yield server


@asynccontextmanager
async def _fronts(
    config: Config,
    gates: Sequence[Gate],
    keyring: Keyring,
    certificates: Certificates,
    chain: RerankChain,
    ready: asyncio.Event,
) -> AsyncIterator[tuple[str, str]]:
    """The gRPC address, and the HTTP one if there is any. Both stop together, so they share one period of grace."""
    grpc_front, http_front = AsyncExitStack(), AsyncExitStack()
    try:
        address, http_address = (
            await grpc_front.enter_async_context(listening(config.server, gates, certificates, ready)),
            "",
        )
        if config.server.http_listen:
            from shortlist.http.server import serving_http

            front = serving_http(config.server, gates, keyring, certificates, chain.names, ready)
            http_address = await http_front.enter_async_context(front)
        yield address, http_address
    finally:
        await asyncio.gather(grpc_front.aclose(), http_front.aclose())


async def _open_stores(
    config: Config, models: Models, stack: AsyncExitStack
) -> tuple[dict[str, GuardedStore], dict[str, AttachedStore]]:
    """All of them, and the attached ones by their collections' names."""
    embedded = await asyncio.to_thread(EmbeddedStore, config.data_dir, config.rerank.chain)
    stack.push_async_callback(embedded.close)
    stores = {EMBEDDED_STORE: GuardedStore(EMBEDDED_STORE, embedded, BreakerSettings())}
    connections = {name: EngineConnection(name, settings) for name, settings in config.stores.items()}
    for connection in connections.values():
        stack.push_async_callback(connection.client.close)
    embedders, attached_stores = models.embedders, {}
    for name, attached in config.attached.items():
        space = embedders[attached.embedder].embedder.vector_space if attached.embedder in embedders else ""
        attached_stores[name] = store = AttachedStore(name, attached, connections, space)
        stores[store.name] = GuardedStore(store.name, store, config.stores[attached.sources[0].store].breaker)
    for name, connection in connections.items():
        stores[name] = GuardedStore(
            name, EngineStore(name, connection, config.rerank.chain), config.stores[name].breaker
        )
    return stores, attached_stores


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
