"""Carries gRPC calls to a gate.

Every method is registered as if its request were a stream, which is the same on the wire. gRPC then reads nothing until
it is asked to, so the key is checked and memory is claimed first.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_status import rpc_status

from shortlist.gate.auth import Grant
from shortlist.gate.calls import Gate
from shortlist.resilience.memory import Claim
from shortlist.resilience.work import in_thread
from shortlist.values.checkpoints import QUICK_SIZE
from shortlist.values.errors import OverloadedError, SlowUploadError, TooLargeError
from shortlist.wire import encoding

RpcContext = grpc.aio.ServicerContext[Any, Any]

_UPLOAD_S = 60
_PAUSE_S = 0.008
_PAUSES = 3


def add_to_server(gate: Gate, server: grpc.aio.Server) -> None:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
    for method in gate.descriptor.methods:
        is_streamed = method.server_streaming
        kind = grpc.stream_stream_rpc_method_handler if is_streamed else grpc.stream_unary_rpc_method_handler
        handlers[method.name] = kind(_handler(gate, method))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(gate.descriptor.full_name, handlers)])


def _handler(gate: Gate, method: MethodDescriptor) -> Callable[[object, RpcContext], Awaitable[bytes | None]]:
    request_type = message_factory.GetMessageClass(method.input_type)

    async def handle(_: object, context: RpcContext) -> bytes | None:
        arrival, claim = _Arrival(method, request_type, context, gate.limits.message_bytes), Claim(gate.limits.memory)
        # gRPC sends the reply in this same task, after the handler has returned.
        asyncio.current_task().add_done_callback(lambda _: claim.release())  # type: ignore[union-attr]
        if failure := await gate.serve(arrival, claim):
            status = rpc_status.to_status(failure)
            context.set_code(status.code)
            context.set_details(status.details)
            context.set_trailing_metadata(status.trailing_metadata)
        return None if method.server_streaming else arrival.reply

    return handle


class _Arrival:
    system = "grpc"

    def __init__(self, method: MethodDescriptor, kind: type[Message], context: RpcContext, largest: int) -> None:
        self.method: str = method.name
        self.headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        self.reply = b""
        self._is_streamed = method.server_streaming
        self._kind = kind
        self._context = context
        self._largest = largest

    def peer(self) -> str | None:
        return self._context.peer()

    async def receive(self, claim: Claim) -> bytes:
        """gRPC does not tell a message's size before reading it, so room is claimed for the largest."""
        try:
            async with asyncio.timeout(_UPLOAD_S):
                has_room = await self._claim_room(claim)
                encoded = await (self._context.read() if has_room else self._read_if_it_is_here())
        except TimeoutError:
            raise SlowUploadError(f"the request took over {_UPLOAD_S} s to arrive") from None
        if not isinstance(encoded, bytes):
            # gRPC itself has then refused one that is too large, in words of its own.
            raise TooLargeError("the request is missing, or is over server.max_message_mib")
        return encoded

    def seconds_left(self) -> float | None:
        return self._context.time_remaining()

    def parsed_size(self, encoded: bytes) -> int:
        return encoding.parsed_size(encoded)

    def parse(self, encoded: bytes, grant: Grant) -> Message:
        return encoding.parse(self._kind, encoded)

    async def send(self, message: Message, size: int, claim: Claim) -> None:
        held = claim.size
        # Our bytes, and gRPC's copy of them.
        claim.grow(2 * size)
        self.reply = message.SerializeToString() if size <= QUICK_SIZE else await in_thread(message.SerializeToString)
        if self._is_streamed:
            await self._context.write(self.reply)
            claim.resize(held)

    async def _claim_room(self, claim: Claim) -> bool:
        for _ in range(_PAUSES):
            try:
                claim.resize(self._largest)
                return True
            except OverloadedError:
                await asyncio.sleep(_PAUSE_S)
        return False

    async def _read_if_it_is_here(self) -> object:
        """A small request comes with its headers. It gets several looks, since one may be lost to a busy loop."""
        reading = asyncio.ensure_future(self._context.read())
        try:
            for _ in range(_PAUSES):
                if (await asyncio.wait([reading], timeout=_PAUSE_S))[0]:
                    return reading.result()
        finally:
            reading.cancel()
        raise OverloadedError("too many large requests are arriving at once; retry shortly")
