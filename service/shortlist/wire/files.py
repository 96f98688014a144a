"""Files and their records, to and from protobuf."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from google.protobuf import json_format

from shortlist.v1 import document_pb2
from shortlist.v1 import file_pb2 as pb
from shortlist.values import limits
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.files import FileRecord, Marks, Principals, Problem, Readers, ReadOptions, Terms, principals_of
from shortlist.values.filters import Metadata
from shortlist.values.instants import instant_of
from shortlist.wire import checks
from shortlist.wire.documents import read_metadata, write_metadata

_COLUMN_ROLES = ("id", "text", "title", "tenant", "principals")
_PASSAGE_TOKENS = (32, 100_000)
_LONGEST_PROBLEM = 1_000
_TERM_FLAGS = [field.name for field in fields(Terms) if field.name in pb.FileTerms.DESCRIPTOR.fields_by_name]
_NESTED = ("metadata", "problems", "options", "given_readers", "marks")
_PLAIN_FIELDS = [field.name for field in fields(FileRecord) if field.name not in _NESTED]


def read_path(path: str, field: str = "path") -> str:
    checks.required(path, limits.PATH, field)
    if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise InvalidArgumentError("must be a name such as hr/leave.pdf, with no empty, '.' or '..' part", field=field)
    return path


def read_terms(request: pb.PutFileRequest | pb.UpdateFileRequest, require_tenant: Callable[[str], None]) -> Terms:
    principals = _principals(request.principals, "principals")
    if principals and request.public:
        raise InvalidArgumentError("cannot be given together with principals", field="public")
    readers = Readers(principals, request.terms.readers_are_default) if principals or request.public else None
    return Terms(readers, require_tenant, **{name: getattr(request.terms, name) for name in _TERM_FLAGS})


def read_file_metadata(messages: Mapping[str, document_pb2.Value]) -> Metadata:
    checks.max_items(messages, limits.FILE_METADATA_KEYS, "metadata")
    if sum(len(key) + message.ByteSize() for key, message in messages.items()) > limits.FILE_METADATA_BYTES:
        raise InvalidArgumentError("is over 16 KiB", field="metadata")
    return read_metadata(messages, "metadata")


def read_time(text: str) -> str:
    if text and instant_of(text) is None:
        raise InvalidArgumentError("must be a time such as 2027-01-31T09:00:00Z", field="modified")
    return text


def read_options(message: pb.ReadOptions) -> ReadOptions:
    for role, name in message.columns.items():
        if role not in _COLUMN_ROLES:
            raise InvalidArgumentError(
                f"{quoted(role)} is not one of {', '.join(_COLUMN_ROLES)}", field="options.columns"
            )
        checks.required(name, limits.FIELD_NAME, "options.columns")
    if message.passage_tokens:
        checks.between(message.passage_tokens, *_PASSAGE_TOKENS, "options.passage_tokens")
    try:
        "".encode(message.encoding or "utf-8")
    except LookupError, ValueError:
        raise InvalidArgumentError(f"{quoted(message.encoding)} is not an encoding", field="options.encoding") from None
    return ReadOptions(
        dict(message.columns),
        tuple(checks.names(message.plain_columns, limits.METADATA_KEYS, "options.plain_columns")),
        tuple(checks.names(message.number_columns, limits.METADATA_KEYS, "options.number_columns")),
        checks.max_length(message.id_prefix, limits.ID, "options.id_prefix"),
        message.passage_tokens,
        message.split_rows,
        checks.max_length(message.encoding, limits.ID, "options.encoding"),
        checks.max_length(message.vector_space, limits.LABEL, "options.vector_space"),
    )


def read_marks(message: pb.FileMarks) -> Marks:
    etag = checks.max_length(message.etag, limits.ID, "marks.etag")
    return Marks(etag, _principals(message.kept_principals, "marks.kept_principals"))


def read_problem(message: pb.FileProblem) -> Problem:
    return Problem(message.line, message.message[:_LONGEST_PROBLEM])


def read_record(message: pb.File, tenant: str) -> FileRecord:
    read_path(message.path, "files.path")
    if message.ByteSize() > limits.PAGE_BYTES:
        raise InvalidArgumentError("has a record of over 3 MiB", field="files")
    values = ((name, getattr(message, name)) for name in _PLAIN_FIELDS)
    plain: dict[str, Any] = {name: value if isinstance(value, str | int) else tuple(value) for name, value in values}
    given, plain["tenant"] = message.given_readers, tenant
    return FileRecord(
        **plain,
        metadata=read_file_metadata(message.metadata),
        problems=tuple(map(read_problem, message.problems)),
        options=read_options(message.options),
        given_readers=Readers(principals_of(given.principals), given.is_default)
        if message.HasField("given_readers")
        else None,
        marks=read_marks(message.marks),
    )


def file_message(file: FileRecord) -> pb.File:
    given = file.given_readers
    message = pb.File(
        **{name: value for name in _PLAIN_FIELDS if (value := getattr(file, name))},
        problems=[pb.FileProblem(line=problem.line, message=problem.message) for problem in file.problems],
        options=None if file.options == ReadOptions() else options_message(file.options),
        given_readers=pb.Readers(principals=given.principals, is_default=given.is_default) if given else None,
        marks=pb.FileMarks(etag=file.marks.etag, kept_principals=file.marks.kept_principals),
    )
    write_metadata(file.metadata, message.metadata)
    return message


def options_message(options: ReadOptions) -> pb.ReadOptions:
    return pb.ReadOptions(**{field.name: getattr(options, field.name) for field in fields(options)})


def folder_to_json(message: pb.Folder) -> str:
    if message.ByteSize() > limits.PAGE_BYTES:
        raise InvalidArgumentError("has a record of over 3 MiB", field="folders")
    return json_format.MessageToJson(message, preserving_proto_field_name=True, indent=None, sort_keys=True)


def folder_from_json(record: str, tenant: str) -> pb.Folder:
    folder = json_format.Parse(record, pb.Folder())
    folder.tenant = tenant
    return folder


def _principals(names: Any, field: str) -> Principals:
    return principals_of(checks.names(names, limits.PRINCIPALS, field))
