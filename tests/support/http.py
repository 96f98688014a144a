"""The service's calls over its HTTP front, as JSON, behind the same stubs as gRPC's."""

import base64

import grpc
import httpx
from google.protobuf import descriptor_pool, json_format, message_factory
from google.rpc import code_pb2, status_pb2

WITH_HTTP = {"http_listen": "127.0.0.1:0"}


class HttpError(grpc.RpcError):
    """As much of a failed gRPC call as the tests look at."""

    def __init__(self, body):
        self._status = status_pb2.Status(code=code_pb2.Code.Value(body["code"].upper()), message=body["message"])
        for detail in body["details"]:
            self._status.details.add(type_url=f"/{detail['type']}", value=base64.b64decode(detail["value"] + "=="))

    def code(self):
        return grpc.StatusCode[code_pb2.Code.Name(self._status.code)]

    def details(self):
        return self._status.message

    def trailing_metadata(self):
        return [("grpc-status-details-bin", self._status.SerializeToString())]


class HttpChannel:
    """Streamed calls, which HTTP does not offer, go by the gRPC channel."""

    def __init__(self, server):
        self._http = httpx.Client(base_url=server.url, trust_env=False, timeout=60)
        self._grpc = server.channel
        self.unary_stream, self.stream_unary = self._grpc.unary_stream, self._grpc.stream_unary

    def unary_unary(self, path, **_):
        def call(request, timeout=None, metadata=()):
            headers = dict(metadata) | timeout_header(timeout)
            reply = self._http.post(path, json=json_format.MessageToDict(request), headers=headers)
            return read_reply(path, reply.status_code, reply.json())

        return call

    def close(self):
        self._http.close()
        self._grpc.close()


def timeout_header(seconds):
    return {"Connect-Timeout-Ms": str(round(seconds * 1000))} if seconds else {}


def read_reply(path, status, body):
    if status != 200:
        raise HttpError(body)
    method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
    return json_format.ParseDict(body, message_factory.GetMessageClass(method.output_type)())
