"""Every unary call of the proto, in the Connect protocol's form: JSON or protobuf in a POST."""

import base64
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from shortlist.gate.auth import Grant
from shortlist.gate.calls import Call
from shortlist.http.exchange import Reply, error_response
from shortlist.values.steps import Steps
from shortlist.wire.encoding import parse, serialize
from shortlist.wire.proto_json import parse_json, to_json

PROTOBUF = "application/proto"

_QUICK_REPLY_BYTES = 32 * 1024


@dataclass(frozen=True, slots=True)
class ConnectCall:
    method: MethodDescriptor
    is_binary: bool

    def request(self, body: bytes, grant: Grant) -> Steps[Message]:
        message = message_factory.GetMessageClass(self.method.input_type)()
        return parse(message, body) if self.is_binary else parse_json(message, body or b"{}")

    def reply(self, message: Any, call: Call) -> Steps[Reply]:
        if self.is_binary:
            return Reply(
                (yield from serialize(message)) if call.cost.is_high else message.SerializeToString(), PROTOBUF
            )
        return Reply((yield from to_json(message, slow=call.cost.is_high or message.ByteSize() > _QUICK_REPLY_BYTES)))


def refuse(status: status_pb2.Status) -> web.Response:
    details = [
        {"type": detail.TypeName(), "value": base64.b64encode(detail.value).decode().rstrip("=")}
        for detail in status.details
    ]
    code = code_pb2.Code.Name(status.code).lower()
    return error_response(status, {"code": code, "message": status.message, "details": details})
