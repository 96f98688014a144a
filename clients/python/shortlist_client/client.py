"""The sync and the async client."""

from collections.abc import Callable, Coroutine
from functools import wraps
from importlib.resources import files
from typing import Any, BinaryIO, Concatenate, Self

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from shortlist_client import calls, file_calls
from shortlist_client.splitting import joined, parts_of, renumbered, upload_of
from shortlist_client.v1.file_pb2_grpc import FileServiceStub
from shortlist_client.v1.index_pb2_grpc import IndexServiceStub
from shortlist_client.v1.retrieval_pb2_grpc import RetrievalServiceStub

_QUERIES = ("Retrieve", "Rerank")
_QUERY_TIMEOUT_S = 30.0
# A write may have thousands of passages to embed.
_OTHER_TIMEOUT_S = 3_600.0
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),
    ("grpc.service_config", (files("shortlist_client") / "v1" / "service_config.json").read_text()),
]


class ShortlistError(Exception):
    """`reason` is the server's stable name for the error, and `field` the request field at fault, if any."""

    def __init__(self, error: grpc.RpcError, written: int = 0) -> None:
        earlier = f" (the first {written:,} documents were written)" if written else ""
        super().__init__(f"{error.code().name}: {renumbered(error.details() or '', written)}{earlier}")
        self.code = error.code()
        info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
        trailers: Any = error.trailing_metadata() or ()
        for status in (
            status_pb2.Status.FromString(value) for key, value in trailers if key == "grpc-status-details-bin"
        ):
            for detail in status.details:
                _ = detail.Unpack(info) or detail.Unpack(bad_request)
        self.reason: str = info.reason
        self.field: str = renumbered(next((violation.field for violation in bad_request.field_violations), ""), written)


class _Connection:
    def __init__(
        self,
        transport: Any,
        address: str,
        api_key: str | None,
        tls: grpc.ChannelCredentials | bool,
        timeout: float | None,
    ) -> None:
        credentials = grpc.ssl_channel_credentials() if tls is True else tls
        self._channel = (
            transport.secure_channel(address, credentials, _OPTIONS)
            if credentials
            else transport.insecure_channel(address, _OPTIONS)
        )
        self._stubs = (
            RetrievalServiceStub(self._channel),
            IndexServiceStub(self._channel),
            FileServiceStub(self._channel),
        )
        self._query_timeout = timeout
        self._authorization = api_key and f"Bearer {api_key}"

    def _start(self, request: Message, timeout: float | None, traceparent: str | None, content: BinaryIO | None) -> Any:
        method = request.DESCRIPTOR.name.removesuffix("Request")
        stub = next(stub for stub in self._stubs if hasattr(stub, method))
        metadata = [pair for pair in (("authorization", self._authorization), ("traceparent", traceparent)) if pair[1]]
        if timeout is None and self._query_timeout is not None:
            timeout = self._query_timeout if method in _QUERIES else _OTHER_TIMEOUT_S
        return getattr(stub, method)(upload_of(request, content), timeout=timeout, metadata=metadata)


def _blocking[**P, T](build: Callable[P, calls.Call[T]]) -> Callable[Concatenate[Client, P], T]:
    @wraps(build)
    def method(client: Client, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        call = build(*arguments, **keywords)
        return call.read(
            client.send(call.request, timeout=call.timeout, traceparent=call.traceparent, content=call.content)
        )

    return method


def _awaiting[**P, T](
    build: Callable[P, calls.Call[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @wraps(build)
    async def method(client: AsyncClient, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        call = build(*arguments, **keywords)
        return call.read(
            await client.send(call.request, timeout=call.timeout, traceparent=call.traceparent, content=call.content)
        )

    return method


class Client(_Connection):
    """Safe to share between threads. `tls` is True for the system's certificates, or your own credentials.

    `timeout` is the deadline, in seconds, of a query that gives none. Other calls get an hour. None lifts both.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        api_key: str | None = None,
        tls: grpc.ChannelCredentials | bool = False,
        timeout: float | None = _QUERY_TIMEOUT_S,
    ) -> None:
        super().__init__(grpc, address, api_key, tls, timeout)

    retrieve = _blocking(calls.retrieve)
    rerank = _blocking(calls.rerank)
    create_collection = _blocking(calls.create_collection)
    list_collections = _blocking(calls.list_collections)
    get_collection = _blocking(calls.get_collection)
    update_collection = _blocking(calls.update_collection)
    reindex_collection = _blocking(calls.reindex_collection)
    cancel_reindex = _blocking(calls.cancel_reindex)
    server_version = _blocking(calls.server_version)
    delete_collection = _blocking(calls.delete_collection)
    upsert = _blocking(calls.upsert)
    get_documents = _blocking(calls.get_documents)
    delete_documents = _blocking(calls.delete_documents)
    put_file = _blocking(file_calls.put_file)
    update_file = _blocking(file_calls.update_file)
    delete_file = _blocking(file_calls.delete_file)
    get_file = _blocking(file_calls.get_file)
    list_files = _blocking(file_calls.list_files)

    def send(
        self,
        request: Message,
        *,
        timeout: float | None = None,
        traceparent: str | None = None,
        content: BinaryIO | None = None,
    ) -> Any:
        """Sends any request message of `shortlist_client.v1`, and returns the reply as it is."""
        reply = None
        for written, part in parts_of(request):
            try:
                reply = joined(reply, self._start(part, timeout, traceparent, content))
            except grpc.RpcError as error:
                raise ShortlistError(error, written) from None
        return reply

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """As `Client`, for asyncio. Make it inside the event loop that will use it."""

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        api_key: str | None = None,
        tls: grpc.ChannelCredentials | bool = False,
        timeout: float | None = _QUERY_TIMEOUT_S,
    ) -> None:
        super().__init__(grpc.aio, address, api_key, tls, timeout)

    retrieve = _awaiting(calls.retrieve)
    rerank = _awaiting(calls.rerank)
    create_collection = _awaiting(calls.create_collection)
    list_collections = _awaiting(calls.list_collections)
    get_collection = _awaiting(calls.get_collection)
    update_collection = _awaiting(calls.update_collection)
    reindex_collection = _awaiting(calls.reindex_collection)
    cancel_reindex = _awaiting(calls.cancel_reindex)
    server_version = _awaiting(calls.server_version)
    delete_collection = _awaiting(calls.delete_collection)
    upsert = _awaiting(calls.upsert)
    get_documents = _awaiting(calls.get_documents)
    delete_documents = _awaiting(calls.delete_documents)
    put_file = _awaiting(file_calls.put_file)
    update_file = _awaiting(file_calls.update_file)
    delete_file = _awaiting(file_calls.delete_file)
    get_file = _awaiting(file_calls.get_file)
    list_files = _awaiting(file_calls.list_files)

    async def send(
        self,
        request: Message,
        *,
        timeout: float | None = None,
        traceparent: str | None = None,
        content: BinaryIO | None = None,
    ) -> Any:
        """Sends any request message of `shortlist_client.v1` that has one reply, and returns that as it is."""
        reply = None
        for written, part in parts_of(request):
            try:
                reply = joined(reply, await self._start(part, timeout, traceparent, content))
            except grpc.RpcError as error:
                raise ShortlistError(error, written) from None
        return reply

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
