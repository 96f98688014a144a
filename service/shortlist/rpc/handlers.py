"""Carries gRPC calls to a gate.

Every method is registered as if its request were a stream, which is the same on the wire. gRPC then reads nothing until
it is asked to, so the key is checked and memory is claimed first.
"""

import asyncio
from collections.abc import Awaitable, Callable

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_status import rpc_status

from shortlist.gate.auth import Grant
from shortlist.gate.calls import Gate
from shortlist.resilience.memory import Claim
from shortlist.resilience.work import in_thread
from shortlist.rpc.inbox import Inbox, RpcContext
from shortlist.v1.file_pb2 import FilePart
from shortlist.values.checkpoints import QUICK_SIZE
from shortlist.values.errors import TooLargeError
from shortlist.wire import encoding


def add_to_server(gate: Gate, inbox: Inbox, server: grpc.aio.Server) -> None:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
    for method in gate.descriptor.methods:
        is_streamed = method.server_streaming
        kind = grpc.stream_stream_rpc_method_handler if is_streamed else grpc.stream_unary_rpc_method_handler
        handlers[method.name] = kind(_handler(gate, inbox, method))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(gate.descriptor.full_name, handlers)])


def _handler(
    gate: Gate, inbox: Inbox, method: MethodDescriptor
) -> Callable[[object, RpcContext], Awaitable[bytes | None]]:
    request_type = message_factory.GetMessageClass(method.input_type)

    async def handle(_: object, context: RpcContext) -> bytes | None:
        arrival, claim = _Arrival(method, request_type, context, inbox), Claim(gate.limits.memory)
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

    def __init__(self, method: MethodDescriptor, kind: type[Message], context: RpcContext, inbox: Inbox) -> None:
        self.method: str = method.name
        self.headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        self.reply = b""
        self._is_streamed = method.server_streaming
        self._kind = kind
        self._context = context
        self._inbox = inbox

    def peer(self) -> str | None:
        return self._context.peer()

    async def receive(self, claim: Claim) -> bytes:
        if (encoded := await self._inbox.read(self._context, self.method, claim)) is None:
            # gRPC itself has then refused one that is too large, in words of its own.
            raise TooLargeError("the request is missing, or is over server.max_message_mib")
        return encoded

    async def more_content(self, claim: Claim) -> bytes | None:
        held = claim.size
        encoded = await self._inbox.read(self._context, self.method, claim)
        claim.resize(held)
        # Any other field is left as bytes, and so takes no memory of its own.
        return None if encoded is None else encoding.parse(FilePart, encoded).content

    def seconds_left(self) -> float | None:
        return self._context.time_remaining()

    def parsed_size(self, encoded: bytes) -> int:
        return encoding.parsed_size(encoded)

    def parse(self, encoded: bytes, grant: Grant) -> Message:
        return encoding.parse(self._kind, encoded)

    async def send(self, message: Message, size: int, claim: Claim) -> None:
        held = claim.size
        # As objects, as a message, as bytes, and gRPC's copy of those.
        claim.at_least(4 * size)
        self.reply = message.SerializeToString() if size <= QUICK_SIZE else await in_thread(message.SerializeToString)
        if self._is_streamed:
            await self._context.write(self.reply)
            claim.resize(held)
