"""The one way in which the commands, `ingest` and `eval` call a server."""

from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import Any, NamedTuple

import grpc
from google.rpc import error_details_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_status import rpc_status

from shortlist.v1.document_pb2 import Document
from shortlist.v1.file_pb2 import ListFilesRequest, ListFilesResponse, PutFileRequest, PutFileResponse
from shortlist.v1.file_pb2_grpc import FileServiceStub
from shortlist.v1.index_pb2 import ListDocumentsRequest
from shortlist.v1.index_pb2_grpc import IndexServiceStub
from shortlist.v1.retrieval_pb2_grpc import RetrievalServiceStub
from shortlist.values import limits

OVERLOAD_WAIT_S = 600


class Client:
    """The services on one channel. The `key`, if any, goes with every call but health."""

    def __init__(self, channel: grpc.Channel, key: str = "") -> None:
        keyed = grpc.intercept_channel(channel, _Bearer(key)) if key else channel
        self.retrieval = RetrievalServiceStub(keyed)
        self.index = IndexServiceStub(keyed)
        self.files = FileServiceStub(keyed)
        # The same on the wire as a stream of one message, which would cost a thread of its own.
        self.put_whole_file: Callable[[PutFileRequest], PutFileResponse] = keyed.unary_unary(
            "/shortlist.v1.FileService/PutFile", PutFileRequest.SerializeToString, PutFileResponse.FromString
        )
        self.health = HealthStub(channel)
        # Whether the server runs in this process, and ends with this client.
        self.has_own_server = False

    def all_documents(self, request: ListDocumentsRequest) -> Iterator[Document]:
        request.page_size = limits.PAGE
        return (document for page in pages(self.index.ListDocuments, request) for document in page.documents)

    def pages_of_files(self, request: ListFilesRequest) -> Iterator[ListFilesResponse]:
        request.page_size = limits.PAGE
        return pages(lambda asked: patiently(lambda: self.files.ListFiles(asked)), request)


def pages(call: Callable[[Any], Any], request: Any) -> Iterator[Any]:
    """Each reply of a listing. The request's `page_token` is moved along."""
    while True:
        yield (page := call(request))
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


def error_reason(error: grpc.RpcError) -> str:
    status, info = rpc_status.from_call(error), error_details_pb2.ErrorInfo()
    return str(info.reason) if status and any(detail.Unpack(info) for detail in status.details) else ""


def patiently[T](call: Callable[[], T]) -> T:
    """Makes the call again while the server is too busy for it."""
    give_up_at = monotonic() + OVERLOAD_WAIT_S
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            if not (pause := overload_pause(error)) or monotonic() > give_up_at:
                raise
            sleep(pause)


def overload_pause(error: grpc.RpcError) -> float:
    """The seconds after which a server that was too busy asks to be tried again. 0 for any other error."""
    status, retry = rpc_status.from_call(error), error_details_pb2.RetryInfo()
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and status:
        any(detail.Unpack(retry) for detail in status.details)
    return float(retry.retry_delay.ToTimedelta().total_seconds())


class _Bearer(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamUnaryClientInterceptor):
    def __init__(self, key: str) -> None:
        self._metadata = [("authorization", f"Bearer {key}")]

    def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(client_call_details._replace(metadata=self._metadata), request)

    def intercept_stream_unary(self, continuation: Any, client_call_details: Any, request_iterator: Any) -> Any:
        return self.intercept_unary_unary(continuation, client_call_details, request_iterator)

    intercept_unary_stream = intercept_unary_unary
