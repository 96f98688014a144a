"""Carries one HTTP request to a gate, whichever API it speaks."""

import asyncio
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson
from aiohttp import web
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from shortlist.gate.auth import Grant, Keyring
from shortlist.gate.calls import Gate
from shortlist.gate.settings import ServerSettings
from shortlist.resilience.memory import Claim
from shortlist.resilience.work import compute, in_thread
from shortlist.values.checkpoints import QUICK_SIZE
from shortlist.values.errors import InvalidArgumentError, SlowUploadError, TooLargeError
from shortlist.wire import encoding, proto_json
from shortlist.wire.status import TOO_LARGE, TOO_SLOW

JSON = "application/json"
PROTOBUF = "application/proto"
TIMEOUT_HEADER = "Connect-Timeout-Ms"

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
_HTTP_STATUSES_BY_REASON = {TOO_LARGE: 413, TOO_SLOW: 408}
# As dictionaries, a message of numbers takes many times its bytes.
_MEMORY_PER_REPLY_BYTE = 10


@dataclass(frozen=True, slots=True)
class Reply:
    body: bytes
    content_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)


class Translation(Protocol):
    """One request in some API, as one call of ours."""

    def request(self, body: bytes, grant: Grant) -> Message: ...

    def reply(self, message: Any) -> Reply: ...


Refusal = Callable[[status_pb2.Status], web.Response]


class Exchange:
    """Holds a call's memory until its reply is sent, and cuts off a caller who does not take that in time."""

    def __init__(self, settings: ServerSettings, keyring: Keyring) -> None:
        self._settings = settings
        self._keyring = keyring

    def grant_for(self, request: web.Request) -> Grant:
        return self._keyring.grant_for(_authorization(request))

    async def carry(
        self, request: web.Request, gate: Gate, method: str, api: Translation, refuse: Refusal, timeout_ms: int | None
    ) -> web.Response:
        claim = Claim(gate.limits.memory)
        try:
            try:
                async with asyncio.timeout(None) as cutoff:
                    arrival = _Arrival(request, method, api, self._settings, cutoff, timeout_ms)
                    failure = await gate.serve(arrival, claim)
            except TimeoutError:
                failure = status_pb2.Status(code=code_pb2.DEADLINE_EXCEEDED, message="the deadline passed")
            return refuse(failure) if failure else await self._deliver(request, arrival.reply)
        finally:
            claim.release()

    async def _deliver(self, request: web.Request, reply: Reply) -> web.Response:
        response = web.Response(body=reply.body, content_type=reply.content_type, headers=reply.headers)
        try:
            async with asyncio.timeout(self._settings.http_read_timeout_s):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError, ConnectionError:
            if request.transport:
                request.transport.abort()
        # aiohttp keeps the last response for as long as its connection lives.
        response.body = None
        return response


class _Arrival:
    system = "connectrpc"

    def __init__(
        self,
        request: web.Request,
        method: str,
        api: Translation,
        settings: ServerSettings,
        cutoff: asyncio.Timeout,
        default_timeout_ms: int | None,
    ) -> None:
        self.method = method
        self.headers = {name.lower(): value for name, value in request.headers.items()}
        self.headers["authorization"] = _authorization(request)
        self.reply = Reply(b"")
        self._request = request
        self._api = api
        self._settings = settings
        self._cutoff = cutoff
        self._default_timeout_ms = default_timeout_ms

    def peer(self) -> str | None:
        return self._request.remote

    async def receive(self, claim: Claim) -> bytes:
        now = asyncio.get_running_loop().time
        # The caller's own deadline includes sending the body. The default one is for the work alone.
        if asked_ms := _timeout_ms(self._request):
            self._cutoff.reschedule(now() - _seconds_waiting(self._request) + asked_ms / 1000)
        # An upload's body is its content, which comes later.
        body = b"" if self._request.method == "PUT" else await self._in_time(self._read_body(claim))
        if self._default_timeout_ms and not asked_ms:
            self._cutoff.reschedule(now() + self._default_timeout_ms / 1000)
        return body

    async def more_content(self, claim: Claim) -> bytes | None:
        return await self._in_time(self._request.content.readany()) or None

    def seconds_left(self) -> float | None:
        ends_at = self._cutoff.when()
        return None if ends_at is None else ends_at - asyncio.get_running_loop().time()

    def parsed_size(self, encoded: bytes) -> int:
        return (encoding.parsed_size if self._request.content_type == PROTOBUF else proto_json.parsed_size)(encoded)

    def parse(self, encoded: bytes, grant: Grant) -> Message:
        return self._api.request(encoded, grant)

    async def send(self, message: Message, size: int, claim: Claim) -> None:
        claim.at_least(_MEMORY_PER_REPLY_BYTE * size)
        self.reply = await (compute if size <= QUICK_SIZE else in_thread)(self._api.reply, message)
        claim.resize(min(claim.size, 2 * len(self.reply.body)))

    async def _in_time(self, reading: Awaitable[bytes]) -> bytes:
        try:
            async with asyncio.timeout(seconds := self._settings.http_read_timeout_s):
                return await reading
        except TimeoutError:
            raise SlowUploadError(f"the body took over {seconds:g} s") from None
        except web.RequestPayloadError, ConnectionError:
            raise InvalidArgumentError("the body is cut short, or cannot be decompressed") from None

    async def _read_body(self, claim: Claim) -> bytes:
        """A body that is chunked or compressed is larger than it declares."""
        chunks, size, declared = list[bytes](), 0, self._request.content_length or 0
        while (known := max(size, declared)) <= self._settings.message_bytes:
            claim.resize(2 * known)
            if not (chunk := await self._request.content.readany()):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
        raise TooLargeError(f"the body is over {self._settings.max_message_mib} MiB")


def error_response(status: status_pb2.Status, body: Mapping[str, Any], http_status: int | None = None) -> web.Response:
    retry = error_details_pb2.RetryInfo()
    has_retry = any(detail.Unpack(retry) for detail in status.details)
    headers = {"Retry-After": str(retry.retry_delay.seconds + bool(retry.retry_delay.nanos))} if has_retry else None
    info = error_details_pb2.ErrorInfo()
    any(detail.Unpack(info) for detail in status.details)
    http_status = http_status or _HTTP_STATUSES_BY_REASON.get(info.reason) or _HTTP_STATUSES.get(status.code, 500)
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
