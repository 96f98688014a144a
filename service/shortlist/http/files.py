"""Files as resources: /v1/collections/NAME/files/PATH, with the call's other fields in the query."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web
from google.protobuf.message import Message

from shortlist.gate.auth import Grant
from shortlist.http.exchange import Reply
from shortlist.reading.rows.records import as_written
from shortlist.reading.statements import AccessFields
from shortlist.v1 import file_pb2 as pb
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.wire.documents import write_metadata
from shortlist.wire.proto_json import to_json

LISTING = "/v1/collections/{collection}/files"
FILE = LISTING + "/{path:(?s:.+)}"
CALLS = {
    ("PUT", FILE): "PutFile",
    ("PATCH", FILE): "UpdateFile",
    ("DELETE", FILE): "DeleteFile",
    ("GET", FILE): "GetFile",
    ("GET", LISTING): "ListFiles",
}

_LISTS = {"principal": "principals", "plain_column": "plain_columns", "number_column": "number_columns"}
_NOT_PARAMETERS = ("collection", "path", "content", "size")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True, slots=True)
class FileCall:
    method: str
    http: web.Request

    def request(self, body: bytes, grant: Grant) -> Message:
        """An unknown parameter is refused, since a misspelt `principal` must not publish a file."""
        if body:
            raise InvalidArgumentError("this call takes no body; put its parameters in the query")
        message = getattr(pb, f"{self.method}Request")(**self.http.match_info)
        for name in dict.fromkeys(self.http.query):
            _set(message, name, self.http.query.getall(name))
        if self.method == "PutFile" and self.http.content_type.startswith("multipart/"):
            raise InvalidArgumentError("send the file's bytes as the body, as `curl -T` does, and not in a form")
        if (
            self.method == "PutFile"
            and self.http.content_length is not None
            and "Content-Encoding" not in self.http.headers
        ):
            message.size = self.http.content_length
        request: Message = message
        return request

    def reply(self, message: Any) -> Reply:
        return Reply(to_json(message))


def _set(request: Any, name: str, values: list[str]) -> None:
    fields = request.DESCRIPTOR.fields_by_name
    if name == "public" and _TRUTHS.get(values[0].lower()) is False:
        raise InvalidArgumentError("can only be true; to restrict a file, give each `principal`", field=name)
    if name.startswith("metadata.") and "metadata" in fields:
        if AccessFields({}).is_access(name.removeprefix("metadata.")):
            raise InvalidArgumentError("restricts nothing; use `principal` or `tenant`", field=name)
        given = list(map(as_written, values))
        write_metadata({name.removeprefix("metadata."): given if given[1:] else given[0]}, request.metadata)
        return
    if values[1:] and name not in _LISTS:
        raise InvalidArgumentError("is given more than once", field=name)
    if name.endswith("_column") and name not in _LISTS and "options" in fields:
        request.options.columns[name.removesuffix("_column")] = values[0]
        return
    for holder in (request, *(getattr(request, part) for part in ("options", "terms") if part in fields)):
        field = holder.DESCRIPTOR.fields_by_name.get(_LISTS.get(name, name))
        if field and name in _LISTS:
            getattr(holder, field.name).extend(values)
            return
        if field and not (field.is_repeated or field.message_type or name in _NOT_PARAMETERS):
            try:
                kind = type(field.default_value)
                setattr(holder, name, _TRUTHS[values[0].lower()] if kind is bool else kind(values[0]))
            except KeyError, ValueError:
                raise InvalidArgumentError(
                    f"must be {'true or false' if kind is bool else 'a number'}", field=name
                ) from None
            return
    raise InvalidArgumentError(f"this call has no parameter named {quoted(name)}")
