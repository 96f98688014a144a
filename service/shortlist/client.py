"""The one way in which the commands, `ingest` and `eval` call a server."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import grpc
from google.rpc import error_details_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_status import rpc_status

from shortlist.v1.document_pb2 import Document
from shortlist.v1.index_pb2 import ListDocumentsRequest
from shortlist.v1.index_pb2_grpc import IndexServiceStub
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from shortlist.values import limits


class Client:
    """The services on one channel. The `key`, if any, goes with every call but health."""

    def __init__(self, channel: grpc.Channel, key: str = "") -> None:
        keyed = grpc.intercept_channel(channel, _Bearer(key)) if key else channel
        self.retrieval = RetrievalServiceStub(keyed)
        self.index = IndexServiceStub(keyed)
        self.health = HealthStub(channel)
        # Whether the server runs in this process, and ends with this client.
        self.has_own_server = False

    def all_documents(self, request: ListDocumentsRequest) -> Iterator[Document]:
        request.page_size = limits.PAGE
        while True:
            page = self.index.ListDocuments(request)
            yield from page.documents
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


class FieldViolation(NamedTuple):
    field: str
    description: str


def field_violation(error: grpc.RpcError) -> FieldViolation:
    """The request's field at fault, from the error's details. Both parts are empty when it names none."""
    status = rpc_status.from_call(error)
    bad_request = error_details_pb2.BadRequest()
    if status and any(detail.Unpack(bad_request) for detail in status.details):
        violation = bad_request.field_violations[0]
        return FieldViolation(violation.field, violation.description)
    return FieldViolation("", "")


def overload_pause(error: grpc.RpcError) -> float:
    """The seconds after which a server that was too busy asks to be tried again. 0 for any other error."""
    status, retry = rpc_status.from_call(error), error_details_pb2.RetryInfo()
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and status:
        any(detail.Unpack(retry) for detail in status.details)
    return float(retry.retry_delay.ToTimedelta().total_seconds())


class _Bearer(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
    def __init__(self, key: str) -> None:
        self._metadata = [("authorization", f"Bearer {key}")]

    def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(client_call_details._replace(metadata=self._metadata), request)

    intercept_unary_stream = intercept_unary_unary
