"""The grpc.aio server: listening, TLS, health, reflection and graceful shutdown."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shortlist.gate.calls import Gate
from shortlist.gate.certificates import Certificates, Identity
from shortlist.gate.settings import ServerSettings
from shortlist.rpc.handlers import add_to_server
from shortlist.rpc.inbox import Inbox
from shortlist.values.addresses import READY
from shortlist.values.errors import SetupError

_LAST_REPLIES_S = 1.0
_OPTIONS = [
    # Otherwise a second server silently shares the port.
    ("grpc.so_reuseport", 0),
    # How much of a request may come before it is asked for. The probe would raise that to many megabytes.
    ("grpc.http2.lookahead_bytes", 64 * 1024),
    ("grpc.http2.bdp_probe", 0),
    # A connection keeps buffers as large as its frames have been.
    ("grpc.http2.max_frame_size", 16 * 1024),
    # A peer that has gone silent gives up its connection, and the replies that wait for it.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    # Lets clients keep idle connections alive.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]


@asynccontextmanager
async def listening(
    settings: ServerSettings, gates: Sequence[Gate], certificates: Certificates, ready: asyncio.Event
) -> AsyncIterator[str]:
    """Serves until the block ends, and yields the address, whose port is real even if 0 was asked for."""
    # A client looks its target up again only when a connection ends. Calls in progress are left to finish.
    connection_age = ("grpc.max_connection_age_ms", round(settings.max_connection_age_s * 1000))
    largest = ("grpc.max_receive_message_length", settings.message_bytes)
    connections = ("grpc.max_allowed_incoming_connections", settings.connections_per_front)
    server = grpc.aio.server(options=[*_OPTIONS, connection_age, largest, connections])
    names = [gate.descriptor.full_name for gate in gates]
    inbox = Inbox(settings.message_bytes)
    for gate in gates:
        add_to_server(gate, inbox, server)
    health_service = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    for name in names:
        await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    await health_service.set(READY, health_pb2.HealthCheckResponse.NOT_SERVING)
    services = (*names, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(services, server, _PoolWithMethods())
    port = _bind(server, settings.listen, certificates)
    await server.start()
    announcing = asyncio.create_task(_announce(ready, health_service))
    try:
        yield f"{settings.listen.rpartition(':')[0]}:{port}"
    finally:
        announcing.cancel()
        await health_service.enter_graceful_shutdown()
        stopping = asyncio.create_task(server.stop(settings.shutdown_grace_s))
        while not stopping.done() and not all(gate.admission.is_idle for gate in gates):
            await asyncio.wait([stopping], timeout=0.05)
        # What is left is replies on their way, and health watches, which would never end by themselves.
        await server.stop(_LAST_REPLIES_S)
        await stopping


async def _announce(ready: asyncio.Event, health_service: health.aio.HealthServicer) -> None:
    await ready.wait()
    await health_service.set(READY, health_pb2.HealthCheckResponse.SERVING)


class _PoolWithMethods:
    """The descriptor pool, but finding a file by a method's name too, which is how ghz asks and protobuf cannot."""

    def __getattr__(self, name: str) -> Any:
        return getattr(descriptor_pool.Default(), name)

    def FindFileContainingSymbol(self, symbol: str) -> Any:  # noqa: N802
        pool = descriptor_pool.Default()
        try:
            return pool.FindFileContainingSymbol(symbol)
        except KeyError:
            return pool.FindMethodByName(symbol).containing_service.file


def _bind(server: grpc.aio.Server, address: str, certificates: Certificates) -> int:
    try:
        if certificates.current is None:
            return server.add_insecure_port(address)
        return server.add_secure_port(address, _credentials(certificates, certificates.current))
    except RuntimeError:
        raise SetupError(f"cannot listen on {address}: the address is in use or not this machine's") from None


def _credentials(certificates: Certificates, in_use: Identity) -> grpc.ServerCredentials:
    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(in_use.key, in_use.certificate)], in_use.client_authority)

    def newer() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        if certificates.current is None or certificates.current is in_use:
            return None
        in_use = certificates.current
        return configuration()

    is_mutual = in_use.client_authority is not None
    # gRPC takes None for no change, though its stubs do not.
    return grpc.dynamic_ssl_server_credentials(configuration(), newer, is_mutual)  # type: ignore[arg-type]
