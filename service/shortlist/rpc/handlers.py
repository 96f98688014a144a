"""Carries gRPC calls to a gate. Messages cross as bytes, so that large ones are parsed in turns, and after the key."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_status import rpc_status

from shortlist.gate.calls import Arrival, Call, Gate
from shortlist.wire.encoding import parse, serialize

RpcContext = grpc.aio.ServicerContext[Any, Any]


def add_to_server(gate: Gate, server: grpc.aio.Server) -> None:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
    for method in gate.descriptor.methods:
        kind = grpc.unary_stream_rpc_method_handler if method.server_streaming else grpc.unary_unary_rpc_method_handler
        handlers[method.name] = kind(_handler(gate, method))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(gate.descriptor.full_name, handlers)])


def _handler(gate: Gate, method: MethodDescriptor) -> Callable[[bytes, RpcContext], Awaitable[bytes | None]]:
    request_type = message_factory.GetMessageClass(method.input_type)

    async def handle(encoded: bytes, context: RpcContext) -> bytes | None:
        reply = b""

        async def send(message: Message, call: Call) -> None:
            nonlocal reply
            reply = await call.run(serialize(message)) if call.cost.is_high else message.SerializeToString()
            if method.server_streaming:
                await context.write(reply)

        headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        request = parse(request_type(), encoded)
        arrival = Arrival(
            "grpc", method.name, headers, context.time_remaining(), len(encoded), request, send, context.peer
        )
        if failure := await gate.serve(arrival):
            status = rpc_status.to_status(failure)
            context.set_code(status.code)
            context.set_details(status.details)
            context.set_trailing_metadata(status.trailing_metadata)
        return None if method.server_streaming else reply

    return handle
