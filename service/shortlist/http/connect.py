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
from shortlist.http.exchange import PROTOBUF, Reply, error_response
from shortlist.wire.encoding import parse
from shortlist.wire.proto_json import parse_json, to_json


@dataclass(frozen=True, slots=True)
class ConnectCall:
    method: MethodDescriptor
    is_binary: bool

    def request(self, body: bytes, grant: Grant) -> Message:
        kind = message_factory.GetMessageClass(self.method.input_type)
        return parse(kind, body) if self.is_binary else parse_json(kind(), body or b"{}")

    def reply(self, message: Any) -> Reply:
        return Reply(message.SerializeToString(), PROTOBUF) if self.is_binary else Reply(to_json(message))


def refuse(status: status_pb2.Status) -> web.Response:
    details = [
        {"type": detail.TypeName(), "value": base64.b64encode(detail.value).decode().rstrip("=")}
        for detail in status.details
    ]
    code = code_pb2.Code.Name(status.code).lower()
    return error_response(status, {"code": code, "message": status.message, "details": details})
