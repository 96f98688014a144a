"""Carries one HTTP request to a gate, whichever API it speaks."""

import asyncio
import socket
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol

import orjson
from aiohttp import web
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from shortlist.gate.auth import Grant, Keyring
from shortlist.gate.calls import Arrival, Call, Gate
from shortlist.gate.settings import ServerSettings
from shortlist.values import limits
from shortlist.values.errors import InvalidArgumentError, OverloadedError, ShortlistError, UnauthenticatedError
from shortlist.values.steps import Steps
from shortlist.wire.status import status_of

JSON = "application/json"
TIMEOUT_HEADER = "Connect-Timeout-Ms"

# Bodies that are still arriving hold no place at the gate, so they have a bound of their own.
_MAX_ARRIVING_BYTES = 32 * limits.HTTP_BODY_BYTES
# tcpi_last_data_recv, in struct tcp_info.
_LAST_DATA_RECEIVED = struct.Struct("52xI")
# As the Connect protocol maps them.
_HTTP_STATUSES = {
    code_pb2.INVALID_ARGUMENT: 400,
    code_pb2.FAILED_PRECONDITION: 400,
    code_pb2.UNAUTHENTICATED: 401,
    code_pb2.PERMISSION_DENIED: 403,
    code_pb2.NOT_FOUND: 404,
    code_pb2.ALREADY_EXISTS: 409,
    code_pb2.RESOURCE_EXHAUSTED: 429,
    code_pb2.UNAVAILABLE: 503,
    code_pb2.DEADLINE_EXCEEDED: 504,
}


@dataclass(frozen=True, slots=True)
class Reply:
    body: bytes
    content_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)


class Translation(Protocol):
    """One request in some API, as one call of ours."""

    def request(self, body: bytes, grant: Grant) -> Steps[Message]: ...

    def reply(self, message: Any, call: Call) -> Steps[Reply]: ...


Refusal = Callable[[status_pb2.Status], web.Response]


class Exchange:
    """Reads the key before the body, and the body within its limits."""

    def __init__(self, settings: ServerSettings, keyring: Keyring) -> None:
        self._read_timeout = settings.http_read_timeout_s
        self._keyring = keyring
        self._arriving_bytes = 0

    def grant_for(self, request: web.Request) -> Grant:
        return self._keyring.grant_for(_authorization(request))

    async def carry(
        self, request: web.Request, gate: Gate, method: str, api: Translation, refuse: Refusal, timeout_ms: int | None
    ) -> web.Response:
        replies = list[Reply]()

        async def send(message: Message, call: Call) -> None:
            replies.append(await call.run(api.reply(message, call)))

        try:
            started, asked_ms = monotonic() - _seconds_waiting(request), _timeout_ms(request)
            grant = self.grant_for(request)
            body = await self._read(request)
        except UnauthenticatedError:
            # The gate refuses it in turn, and counts and traces that.
            grant, body = Grant(), b""
        except ShortlistError as error:
            return refuse(status_of(error))
        headers = {name.lower(): value for name, value in request.headers.items()}
        headers["authorization"] = _authorization(request)
        # The caller's own deadline includes sending the body. The default one is for the work alone.
        seconds_left = asked_ms / 1000 - (monotonic() - started) if asked_ms else timeout_ms and timeout_ms / 1000
        arrival = Arrival(
            "connectrpc",
            method,
            headers,
            seconds_left,
            len(body),
            api.request(body, grant),
            send,
            lambda: request.remote,
        )
        try:
            async with asyncio.timeout(seconds_left):
                failure = await gate.serve(arrival)
        except TimeoutError:
            failure = status_pb2.Status(code=code_pb2.DEADLINE_EXCEEDED, message="the deadline passed")
        if failure:
            return refuse(failure)
        return web.Response(body=replies[0].body, content_type=replies[0].content_type, headers=replies[0].headers)

    async def _read(self, request: web.Request) -> bytes:
        chunks, size = list[bytes](), 0
        try:
            async with asyncio.timeout(self._read_timeout):
                while (request.content_length or 0) <= limits.HTTP_BODY_BYTES >= size:
                    if not (chunk := await request.content.readany()):
                        return b"".join(chunks)
                    chunks.append(chunk)
                    size += len(chunk)
                    self._arriving_bytes += len(chunk)
                    if self._arriving_bytes > _MAX_ARRIVING_BYTES:
                        raise OverloadedError("too many large requests are arriving at once")
        except TimeoutError:
            raise plain_error(web.HTTPRequestTimeout, f"the body took over {self._read_timeout:g} s") from None
        except web.RequestPayloadError:
            raise InvalidArgumentError("the body is cut short, or cannot be decompressed") from None
        finally:
            self._arriving_bytes -= size
        raise plain_error(web.HTTPRequestEntityTooLarge, "the body is over 16 MiB", max_size=limits.HTTP_BODY_BYTES)


def error_response(status: status_pb2.Status, body: Mapping[str, Any], http_status: int | None = None) -> web.Response:
    retry = error_details_pb2.RetryInfo()
    has_retry = any(detail.Unpack(retry) for detail in status.details)
    headers = {"Retry-After": str(retry.retry_delay.seconds + bool(retry.retry_delay.nanos))} if has_retry else None
    http_status = http_status or _HTTP_STATUSES.get(status.code, 500)
    return web.Response(status=http_status, body=orjson.dumps(body), content_type=JSON, headers=headers)


def plain_error(kind: Callable[..., web.HTTPException], message: str, **arguments: Any) -> web.HTTPException:
    """For a request that is refused before any API reads it. Connect's clients take the code from the status."""
    return kind(
        text=orjson.dumps(dict.fromkeys(("message", "error_msg"), message)).decode(), content_type=JSON, **arguments
    )


def _authorization(request: web.Request) -> str:
    """Some clients send the bare key."""
    given = request.headers.get("Authorization", "").encode(errors="replace").decode()
    return given if not given or given.lower().startswith("bearer ") else f"Bearer {given}"


def _seconds_waiting(request: web.Request) -> float:
    """Since its bytes arrived, as Linux tells. In a burst, the event loop comes to the last request much later."""
    connection = request.get_extra_info("socket")
    if connection is None or not hasattr(socket, "TCP_INFO"):
        return 0
    [milliseconds] = _LAST_DATA_RECEIVED.unpack(
        connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
    )
    return float(milliseconds) / 1000


def _timeout_ms(request: web.Request) -> int | None:
    given = request.headers.get(TIMEOUT_HEADER)
    if given is not None and not (given.isascii() and given.isdecimal() and len(given) <= 10 and int(given)):
        raise InvalidArgumentError("must be a positive number of milliseconds", field=TIMEOUT_HEADER)
    return int(given) if given else None
