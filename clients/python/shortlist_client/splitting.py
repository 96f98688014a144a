"""Sends a write that is too large for one message as several."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from google.protobuf.message import Message

from shortlist_client.v1.file_pb2 import PutFileRequest
from shortlist_client.v1.index_pb2 import UpsertDocumentsRequest, UpsertDocumentsResponse

# Leaves room in the server's 16 MiB for the other fields.
_BYTES = 15 * 1024 * 1024
_DOCUMENTS = 10_000
_PART_BYTES = 512 * 1024
# A small item takes far more of the server's memory than of the message.
_BYTES_PER_ITEM = 32


def parts_of(request: Message) -> Iterator[tuple[int, Message]]:
    """Each with the index of its first document."""
    if not isinstance(request, UpsertDocumentsRequest):
        yield 0, request
        return
    start = size = 0
    for at, document in enumerate(request.documents):
        weight = document.ByteSize() + _BYTES_PER_ITEM * (len(document.metadata) + len(document.allowed_principals))
        if at > start and (size + weight > _BYTES or at - start == _DOCUMENTS):
            yield start, _part(request, start, at)
            start, size = at, 0
        size += weight
    yield start, _part(request, start, len(request.documents)) if start else request


def joined(earlier: Message | None, reply: Message) -> Message:
    if isinstance(earlier, UpsertDocumentsResponse) and isinstance(reply, UpsertDocumentsResponse):
        reply.upserted += earlier.upserted
        reply.embedded += earlier.embedded
    return reply


def renumbered(text: str, start: int) -> str:
    """An error of one part, with its document's index in the whole."""
    return re.sub(r"(?<=^documents\[)\d+", lambda index: str(int(index[0]) + start), text)


def _part(request: UpsertDocumentsRequest, start: int, stop: int) -> UpsertDocumentsRequest:
    fields = {field.name: value for field, value in request.ListFields() if field.name != "documents"}
    return UpsertDocumentsRequest(documents=request.documents[start:stop], **fields)


def upload_of(request: Message, content: BinaryIO | None) -> Message | Iterator[PutFileRequest]:
    """A `PutFile` is a stream, in which the `content` follows its request."""
    if not isinstance(request, PutFileRequest):
        return request
    parts = iter(lambda: content.read(_PART_BYTES), b"") if content else ()
    return chain([request], (PutFileRequest(content=part) for part in parts))
