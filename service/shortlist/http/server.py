"""The aiohttp server: listening, TLS and graceful shutdown."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shortlist.gate.auth import Keyring
from shortlist.gate.calls import Gate
from shortlist.gate.certificates import Certificates
from shortlist.gate.settings import ServerSettings
from shortlist.http.connections import Connections, bind
from shortlist.http.routes import make_application
from shortlist.values.addresses import split_address
from shortlist.values.errors import SetupError

log = logging.getLogger(__name__)
# aiohttp would log a malformed request with a part of it, which may be a key or a document.
log.addFilter(
    lambda record: (
        not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
    )
)

_LAST_REPLIES_S = 0.1


@asynccontextmanager
async def serving_http(
    settings: ServerSettings,
    gates: Sequence[Gate],
    keyring: Keyring,
    certificates: Certificates,
    rerankers: Callable[[], Iterable[str]],
    ready: asyncio.Event,
) -> AsyncIterator[str]:
    """Serves until the block ends, and yields the address, whose port is real even if 0 was asked for."""
    try:
        listeners = bind(*split_address(settings.http_listen))
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.http_listen}: {error.strerror}") from None
    connections = Connections(settings.connections_per_front)
    runner = web.AppRunner(
        make_application(settings, gates, keyring, rerankers, ready, connections),
        logger=log,
        access_log=None,
        # A caller who hangs up stops the work.
        handler_cancellation=True,
        # This also bounds how long a request's headers may take.
        keepalive_timeout=settings.http_read_timeout_s,
        # aiohttp waits this long twice over, so the period of grace is kept below instead.
        shutdown_timeout=_LAST_REPLIES_S,
        read_bufsize=16 * 1024,
    )
    await runner.setup()
    assert runner.server is not None
    accepting = [asyncio.create_task(connections.accept(it, runner.server, _tls(certificates))) for it in listeners]
    try:
        yield f"{settings.http_listen.rpartition(':')[0]}:{listeners[0].getsockname()[1]}"
    finally:
        for task in accepting:
            task.cancel()
        await asyncio.wait(accepting)
        for listener in listeners:
            listener.close()
        runner.server.pre_shutdown()
        await connections.wait_until_idle(settings.shutdown_grace_s)
        await runner.cleanup()


def _tls(certificates: Certificates) -> ssl.SSLContext | None:
    def use_current(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert certificates.current is not None
        connection.context = certificates.current.context

    if certificates.current is None:
        return None
    # It is called for every handshake, whether or not the client names a server.
    certificates.current.context.sni_callback = use_current
    return certificates.current.context
