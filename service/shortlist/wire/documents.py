"""Documents and metadata, to and from protobuf."""

from collections.abc import Mapping, Sequence

from google.protobuf.internal.containers import MessageMap

from shortlist.v1 import document_pb2
from shortlist.values import limits
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.filters import Metadata, Scalar
from shortlist.values.locations import Location
from shortlist.wire import checks


def read_document(message: document_pb2.Document, field: str) -> Document:
    labels = {
        name: checks.max_length(getattr(message, name), limits.LABEL, f"{field}.{name}")
        for name in ("title", "source", "section", "origin")
    }
    principals = checks.names(message.allowed_principals, limits.PRINCIPALS, f"{field}.allowed_principals")
    metadata = read_metadata(message.metadata, f"{field}.metadata")
    checkpoint()
    return Document(
        id=checks.required(message.id, limits.ID, f"{field}.id"),
        text=checks.text(message.text, f"{field}.text"),
        metadata=metadata,
        allowed_principals=tuple(principals),
        vector=checks.vector(message.vector, f"{field}.vector"),
        aliases=tuple(checks.names(message.aliases, limits.ALIASES, f"{field}.aliases")),
        location=_read_location(message.location, f"{field}.location"),
        position=_not_negative(message.position, f"{field}.position") if message.HasField("position") else None,
        **labels,
    )


def location_message(location: Location) -> document_pb2.Location | None:
    return document_pb2.Location(page=location.page, line=location.line, anchor=location.anchor) if location else None


def read_scalar(message: document_pb2.Value, field: str) -> Scalar:
    kind = message.WhichOneof("kind")
    if kind in (None, "list_value"):
        raise InvalidArgumentError("must set a string, int, double or bool value", field=field)
    value: Scalar = getattr(message, str(kind))
    return checks.finite(value, field) if isinstance(value, float) else value


def read_scalars(messages: Sequence[document_pb2.Value], field: str) -> list[Scalar]:
    return [read_scalar(message, f"{field}[{at}]") for at, message in enumerate(checkpointed(messages))]


def document_message(document: Document) -> document_pb2.Document:
    message = document_pb2.Document(
        id=document.id,
        text=document.text,
        title=document.title,
        source=document.source,
        section=document.section,
        origin=document.origin,
        allowed_principals=document.allowed_principals,
        aliases=document.aliases,
        location=location_message(document.location),
        position=document.position,
        vector=None if document.vector is None else document.vector.tolist(),
    )
    write_metadata(document.metadata, message.metadata)
    checkpoint()
    return message


def write_metadata(metadata: Metadata, target: MessageMap[str, document_pb2.Value]) -> None:
    for key, value in metadata.items():
        write_value(value, target[key])


def write_value(value: Scalar | list[Scalar], target: document_pb2.Value) -> None:
    if isinstance(value, list):
        target.list_value.SetInParent()
        for item in checkpointed(value):
            write_value(item, target.list_value.values.add())
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    else:
        target.string_value = value


def _read_location(message: document_pb2.Location, field: str) -> Location:
    return Location(
        _not_negative(message.page, f"{field}.page"),
        _not_negative(message.line, f"{field}.line"),
        checks.max_length(message.anchor, limits.ID, f"{field}.anchor"),
    )


def _not_negative(number: int, field: str) -> int:
    if number < 0:
        raise InvalidArgumentError("must not be negative", field=field)
    return number


def read_metadata(messages: Mapping[str, document_pb2.Value], field: str) -> Metadata:
    checks.max_items(messages, limits.METADATA_KEYS, field)
    if sum(len(key) + message.ByteSize() for key, message in messages.items()) > limits.METADATA_BYTES:
        raise InvalidArgumentError("is over 256 KiB", field=field)
    metadata: dict[str, Scalar | list[Scalar]] = {}
    for key, message in messages.items():
        path = f"{field}[{quoted(key)}]"
        if not 1 <= len(key) <= limits.FIELD_NAME:
            raise InvalidArgumentError(f"a key must have 1 to {limits.FIELD_NAME} characters", field=path)
        if message.HasField("list_value"):
            metadata[key] = read_scalars(message.list_value.values, path)
        else:
            metadata[key] = read_scalar(message, path)
    return metadata
