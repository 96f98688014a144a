"""The requests on files. Each returns the server's record as its protobuf message."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, BinaryIO

from shortlist_client.calls import Call, several
from shortlist_client.v1 import file_pb2
from shortlist_client.values import to_value


def put_file(
    collection: str,
    path: str,
    content: bytes | BinaryIO,
    *,
    tenant: str = "",
    principals: Sequence[str] = (),
    public: bool = False,
    url: str = "",
    metadata: Mapping[str, Any] | None = None,
    modified: str = "",
    options: Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Call[file_pb2.File]:
    """An open file is streamed. `options` are the fields of the proto's `ReadOptions`."""
    request = file_pb2.PutFileRequest(
        collection=collection,
        path=path,
        tenant=tenant,
        principals=several(principals),
        public=public,
        url=url,
        metadata={key: to_value(value) for key, value in (metadata or {}).items()},
        modified=modified,
        options=file_pb2.ReadOptions(**options or {}),
    )
    return Call(
        request, lambda reply: reply.file, timeout, content=BytesIO(content) if isinstance(content, bytes) else content
    )


def update_file(
    collection: str,
    path: str,
    *,
    tenant: str = "",
    principals: Sequence[str] = (),
    public: bool = False,
    move_to: str = "",
    url: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Call[file_pb2.File]:
    """What is left out stays as it is."""
    request = file_pb2.UpdateFileRequest(
        collection=collection,
        path=path,
        tenant=tenant,
        principals=several(principals),
        public=public,
        move_to=move_to,
        url=url,
        metadata={key: to_value(value) for key, value in (metadata or {}).items()},
    )
    return Call(request, lambda reply: reply.file, timeout)


def delete_file(collection: str, path: str, *, tenant: str = "", timeout: float | None = None) -> Call[int]:
    """Returns how many passages it had."""
    request = file_pb2.DeleteFileRequest(collection=collection, path=path, tenant=tenant)
    return Call(request, lambda reply: reply.removed, timeout)


def get_file(
    collection: str,
    path: str,
    *,
    tenant: str = "",
    principals: Sequence[str] = (),
    all: bool = False,  # noqa: A002
    timeout: float | None = None,
) -> Call[file_pb2.File]:
    request = file_pb2.GetFileRequest(
        collection=collection, path=path, tenant=tenant, principals=several(principals), all=all
    )
    return Call(request, lambda reply: reply.file, timeout)


def list_files(
    collection: str,
    *,
    prefix: str = "",
    tenant: str = "",
    principals: Sequence[str] = (),
    all: bool = False,  # noqa: A002
    page_size: int = 0,
    page_token: str = "",
    timeout: float | None = None,
) -> Call[file_pb2.ListFilesResponse]:
    """One page, with its `files` and `next_page_token`."""
    request = file_pb2.ListFilesRequest(
        collection=collection,
        prefix=prefix,
        tenant=tenant,
        principals=several(principals),
        all=all,
        page_size=page_size,
        page_token=page_token,
    )
    return Call(request, lambda reply: reply, timeout)
