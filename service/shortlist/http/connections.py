"""Accepts connections up to a cap, beyond which the one that has been idle longest is closed."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

_BACKLOG = 1_024
_RETRY_S = 0.1


def bind(host: str, port: int) -> list[socket.socket]:
    """A socket for each address of the host."""
    addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE | socket.AI_ADDRCONFIG)
    distinct = dict.fromkeys((family, address) for family, _, _, _, address in addresses)
    return [socket.create_server(address, family=family, backlog=_BACKLOG) for family, address in distinct]


class Connections:
    """They are counted as sockets, since one that never finishes a TLS handshake is nothing more."""

    def __init__(self, most: int) -> None:
        self._most = most
        # By descriptor, and idle for longest first. One that is closed stays until its number is used again.
        self._idle: dict[int, socket.socket] = {}
        self._busy = 0
        self._starting: set[asyncio.Task[None]] = set()

    async def accept(
        self, listener: socket.socket, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        """Runs until it is cancelled."""
        loop = asyncio.get_running_loop()

        async def start(connection: socket.socket) -> None:
            with suppress(OSError):
                await loop.connect_accepted_socket(serve, connection, ssl=tls)

        listener.setblocking(False)
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(_RETRY_S)
                continue
            self._idle.pop(connection.fileno(), None)
            self._idle[connection.fileno()] = connection
            self._close_surplus()
            self._starting.add(task := asyncio.create_task(start(connection)))
            task.add_done_callback(self._starting.discard)

    @contextmanager
    def in_use(self, descriptor: int) -> Iterator[None]:
        connection = self._idle.pop(descriptor, None)
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            if connection and connection.fileno() == descriptor:
                self._idle[descriptor] = connection

    async def wait_until_idle(self, seconds: float) -> None:
        give_up_at = monotonic() + seconds
        while self._busy and monotonic() < give_up_at:  # noqa: ASYNC110  (only at shutdown)
            await asyncio.sleep(_RETRY_S)

    def _close_surplus(self) -> None:
        if len(self._idle) + self._busy > self._most:
            self._idle = {number: it for number, it in self._idle.items() if it.fileno() == number}
        while self._idle and len(self._idle) + self._busy > self._most:
            # The event loop then finds it ended, and closes it.
            with suppress(OSError):
                self._idle.pop(next(iter(self._idle))).shutdown(socket.SHUT_RDWR)
