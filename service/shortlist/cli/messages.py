"""Protobuf messages as people type and read them."""

import json
import re
from contextlib import suppress
from typing import TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from shortlist.rpc.documents import write_value
from shortlist.v1.document_pb2 import Value
from shortlist.v1.filter_pb2 import Filter, OneOf
from shortlist.values.errors import InvalidArgumentError

M = TypeVar("M", bound=Message)

_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def parse_json(text: str, message: M, option: str) -> M:
    try:
        return json_format.Parse(text, message)
    except json_format.ParseError as error:
        raise InvalidArgumentError(str(error).splitlines()[0], field=option) from None


def parse_filter(text: str | None) -> Filter | None:
    if text is None:
        return None
    if text.lstrip().startswith("{"):
        return parse_json(text, Filter(), "--filter")
    field, equals, value = text.partition("=")
    if not equals or field.endswith(("<", ">", "!")):
        raise InvalidArgumentError("must be FIELD=VALUE, or a Filter as JSON", field="--filter")
    # `year=2024` should find the number and the text alike.
    condition = Filter(one_of=OneOf(field=field, values=[Value(string_value=value)]))
    with suppress(ValueError):
        if isinstance(parsed := json.loads(value), int | float) and abs(parsed) < 2**63:
            write_value(parsed, condition.one_of.values.add())
    return condition


def to_json(message: Message, indent: int | None = None) -> str:
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return json.dumps(fields, ensure_ascii=False, indent=indent)


def one_line(text: str, limit: int) -> str:
    """Safe for a terminal: a document's escape sequences are not passed on."""
    line = _CONTROL.sub(" ", text[: limit * 4]).strip()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plain_lines(text: str) -> str:
    return "\n".join(_CONTROL.sub(" ", line) for line in text.splitlines())
